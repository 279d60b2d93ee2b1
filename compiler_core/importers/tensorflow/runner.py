"""Runs the screened part of a source in a TensorFlow session, as the reference."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from compiler_core.errors import excerpt
from compiler_core.importers.tensorflow.flatten import INLINED, function_names
from compiler_core.importers.tensorflow.nodes import Ref, TfNode
from compiler_core.importers.tensorflow.program import Program
from compiler_core.importers.tensorflow.screening import PLACEHOLDERS, VARIABLES, may_run
from compiler_core.ir import Array
from compiler_core.running import CannotRun, Kernels, Run, Tensors

v1 = tf.compat.v1


@dataclass
class Plan:
    """One entry, once screened."""

    inputs: dict[str, Ref]
    outputs: dict[str, Ref]
    live: list[TfNode]
    reachable: list[TfNode]


class TensorFlowRunner:
    """A `Runner`.

    Outputs come from the graph as it was uploaded, with its function calls, so that our inlining
    is checked too. Inner tensors, and graphs that were cut, need the flat graph.
    """

    name = f"TensorFlow {tf.__version__}"
    follows_kernels = False

    def __init__(self, program: Program, plans: Mapping[str, Plan]) -> None:
        self._program, self._plans = program, plans
        self._flat = cache(self._flat_session)
        self._whole = cache(self._uploaded_session)

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        plan = self._plans[signature]
        inner = {Ref.parse(key): array for key, array in (overrides or {}).items()}
        tapped = {tap: Ref.parse(tap) for tap in taps}
        runs = []
        try:
            whole = None if inner else self._whole(signature)
            for inputs in calls:
                feeds = {plan.inputs[name]: array for name, array in inputs.items()} | inner
                types = tuple((ref, array.dtype) for ref, array in feeds.items())
                if whole is None:
                    runs.append(Run(*self._flat(signature, types).run(feeds, plan.outputs, tapped)))
                else:
                    (read,) = self._flat(signature, types).run(feeds, tapped) if taps else [{}]
                    runs.append(Run(whole.run(feeds, plan.outputs)[0], read))
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError from error
        except (tf.errors.OpError, ValueError, TypeError) as error:
            raise CannotRun(excerpt(error)) from error
        return runs

    def _flat_session(self, signature: str, fed: tuple[tuple[Ref, Any], ...]) -> "_Session":
        """Consumers of what is `fed` read placeholders. Its producers, if live, still run."""
        plan, flat = self._plans[signature], self._program.graph
        graph_def = v1.GraphDef(versions=self._versions())
        stand_ins = {ref: Ref(f"graphkiln_feed_{index}") for index, (ref, _) in enumerate(fed)}
        for ref, dtype in fed:
            placeholder = graph_def.node.add(name=stand_ins[ref].node, op="Placeholder")
            placeholder.attr["dtype"].type = tf.as_dtype(dtype).as_datatype_enum
        inputs = {ref: stand_ins[ref] for ref in plan.inputs.values()}

        def locate(ref: Ref, replaced: Mapping[Ref, Ref]) -> Ref:
            resolved = flat.resolve(ref, inputs)
            return replaced.get(resolved, resolved)

        for node in plan.live:
            names = [str(locate(ref, stand_ins)) for ref in node.inputs]
            _add_node(graph_def, node.name, node.op, names, node.attributes)
        return _Session(self._program, graph_def, plan.live, stand_ins, lambda r: locate(r, inputs))

    def _uploaded_session(self, signature: str) -> "_Session | None":
        plan = self._plans[signature]
        flat, reached = self._program.graph, {node.name for node in plan.reachable}
        fed = {ref.node for ref in plan.inputs.values()}
        usable = (
            any(node.op == INLINED for node in plan.reachable)
            and all(may_run(node) for node in plan.reachable)
            and all(flat.nodes[name].op in PLACEHOLDERS for name in fed)
            and {ref.node for ref in plan.outputs.values()} <= set(flat.top_level)
            and {n.name for n in plan.reachable if n.op in PLACEHOLDERS} <= fed
            and {n for n in plan.reachable if n.op in VARIABLES} <= set(plan.live)
        )
        if not usable:
            return None
        graph_def = v1.GraphDef(versions=self._versions())
        for proto in flat.graph_def.node:
            if proto.name in reached or proto.name in fed:
                _add_node(graph_def, proto.name, proto.op, proto.input, proto.attr)
        for name in _called_functions(graph_def.node, flat.functions):
            function = graph_def.library.function.add()
            function.CopyFrom(flat.functions[name])
            for proto in function.node_def:
                proto.ClearField("device")
        return _Session(self._program, graph_def, plan.live, {}, lambda ref: ref)

    def _versions(self) -> Any:
        return {"producer": self._program.graph.graph_def.versions.producer}


def _tensor(ref: Ref) -> str:
    return f"{ref.node}:{ref.port}"


def _add_node(graph_def: Any, name: str, op: str, inputs: Iterable[str], attributes: Any) -> None:
    """Without its device or private attributes, which may refer to what was pruned."""
    proto = graph_def.node.add(name=name, op=op, input=inputs)
    for key, value in attributes.items():
        if not key.startswith("_"):
            proto.attr[key].CopyFrom(value)
    if op == "VarHandleOp":
        proto.attr["shared_name"].s = name.encode()


def _called_functions(protos: Iterable[Any], functions: Mapping[str, Any]) -> list[str]:
    pending = list(protos)
    found: dict[str, None] = {}
    while pending:
        proto = pending.pop()
        for name in [proto.op, *function_names(proto.attr)]:
            if name in functions and name not in found:
                found[name] = None
                pending += functions[name].node_def
    return list(found)


class _Session:
    def __init__(
        self,
        program: Program,
        graph_def: Any,
        live: list[TfNode],
        stand_ins: Mapping[Ref, Ref],
        locate: Callable[[Ref], Ref],
    ) -> None:
        self._stand_ins, self._locate = stand_ins, locate
        graph, assignments, contents = tf.Graph(), [], {}
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
            for node in (node for node in live if node.op in VARIABLES):
                variable, array = (
                    graph.get_tensor_by_name(f"{node.name}:0"),
                    program.read_variable(node),
                )
                contents[source := v1.placeholder(array.dtype)] = array
                if node.op == "VarHandleOp":
                    assignments.append(tf.raw_ops.AssignVariableOp(resource=variable, value=source))
                else:
                    assignments.append(
                        tf.raw_ops.Assign(ref=variable, value=source, validate_shape=False).op
                    )
        # The reference is the model as written, not as TensorFlow's own optimizer would have it.
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        self._session = v1.Session(graph=graph, config=config)
        self._session.run(assignments, contents)

    def run(self, feeds: Mapping[Ref, Array], *groups: Mapping[str, Ref]) -> list[Tensors]:
        fetches = [{name: _tensor(self._locate(ref)) for name, ref in g.items()} for g in groups]
        fed = {_tensor(self._stand_ins.get(ref, ref)): array for ref, array in feeds.items()}
        results = self._session.run(fetches, fed)
        return [{name: np.asarray(array) for name, array in group.items()} for group in results]

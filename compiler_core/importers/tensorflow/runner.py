"""Runs the screened part of a source in a TensorFlow session, as the reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import tensorflow as tf

from compiler_core.errors import excerpt, listed
from compiler_core.importers.tensorflow.flatten import INLINED
from compiler_core.importers.tensorflow.nodes import Ref
from compiler_core.importers.tensorflow.plans import Plan
from compiler_core.importers.tensorflow.program import Program
from compiler_core.importers.tensorflow.screening import PLACEHOLDERS, VARIABLES, may_run
from compiler_core.importers.tensorflow.sessions import Session, add_functions, add_node
from compiler_core.ir import Array
from compiler_core.verify.running import CannotRun, Kernels, Run, Tensors

v1 = tf.compat.v1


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
        inner = {plan.tensor(key): array for key, array in (overrides or {}).items()}
        with _as_cannot_run():
            return self._run(signature, calls, taps, inner, self._first_state())

    def run_after(
        self,
        prelude: Sequence[tuple[str, Tensors]],
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
    ) -> list[Run]:
        """As `run`, but from the state that calls of these signatures leave behind."""
        with _as_cannot_run():
            state = self._first_state()
            for key, inputs in prelude:
                plan = self._plans[key]
                feeds = {plan.inputs[name]: array for name, array in inputs.items()}
                session = self._whole(key) or self._flat(key, _types(feeds))
                session.load(state)
                session.run(feeds, plan.outputs)
                state |= session.read(plan.written)
            return self._run(signature, calls, taps, {}, state)

    @cached_property
    def _variables(self) -> Mapping[str, Array]:
        live = (node for plan in self._plans.values() for node in plan.live)
        names = {node.name for node in live if node.op in VARIABLES}
        values = self._program.restore(names) if names else {}
        if missing := sorted(names - values.keys()):
            raise CannotRun(f"it does not restore the variables {listed(missing, 3)}")
        return values

    def _first_state(self) -> Tensors:
        names = {name for plan in self._plans.values() for name in plan.written}
        return {name: self._variables[name] for name in names}

    def _run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        taps: Sequence[str],
        overrides: dict[Ref, Array],
        state: Tensors,
    ) -> list[Run]:
        plan = self._plans[signature]
        tapped = {tap: plan.tensor(tap) for tap in taps}
        feeds = [{plan.inputs[name]: x for name, x in call.items()} | overrides for call in calls]

        def run_in(session: Session, *groups: Mapping[str, Ref]) -> list[list[Tensors]]:
            session.load(state)
            return [session.run(each, *groups) for each in feeds]

        whole = None if overrides else self._whole(signature)
        if whole is None:
            flat = self._flat(signature, _types(feeds[0]))
            return [Run(*both) for both in run_in(flat, plan.outputs, tapped)]
        runs = [Run(outputs, {}) for (outputs,) in run_in(whole, plan.outputs)]
        if taps:
            flat = self._flat(signature, _types(feeds[0]))
            for run, (read,) in zip(runs, run_in(flat, tapped), strict=True):
                run.taps = read
        return runs

    def _flat_session(self, signature: str, fed: tuple[tuple[Ref, Any], ...]) -> Session:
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
            names += [f"^{name}" for name in plan.controls.get(node.name, ())]
            add_node(graph_def, node.name, node.op, names, node.attributes)
        return self._session(plan, graph_def, stand_ins, lambda r: locate(r, inputs), plan.effects)

    def _uploaded_session(self, signature: str) -> Session | None:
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
                add_node(graph_def, proto.name, proto.op, proto.input, proto.attr)
        return self._session(plan, graph_def, {}, lambda ref: ref, ())

    def _session(
        self,
        plan: Plan,
        graph_def: Any,
        stand_ins: Mapping[Ref, Ref],
        locate: Callable[[Ref], Ref],
        effects: Sequence[str],
    ) -> Session:
        add_functions(graph_def, self._program.graph.functions)
        variables = [node for node in plan.live if node.op in VARIABLES]
        session = Session(graph_def, variables, stand_ins, locate, effects)
        session.load({node.name: self._variables[node.name] for node in variables})
        return session

    def _versions(self) -> Any:
        return {"producer": self._program.graph.graph_def.versions.producer}


def _types(feeds: Mapping[Ref, Array]) -> tuple[tuple[Ref, Any], ...]:
    return tuple((ref, array.dtype) for ref, array in feeds.items())


@contextmanager
def _as_cannot_run() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError from error
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise CannotRun(excerpt(error)) from error

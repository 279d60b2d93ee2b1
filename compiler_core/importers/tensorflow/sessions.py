"""A TensorFlow session on screened nodes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from compiler_core.importers.tensorflow.cpu_kernels import adapt_to_cpu
from compiler_core.importers.tensorflow.flatten import function_names, postorder
from compiler_core.importers.tensorflow.nodes import CALLS, Ref, TfNode, op_def
from compiler_core.importers.tensorflow.postprocessing_reference import spell_out_postprocessing
from compiler_core.importers.tensorflow.screening import may_run
from compiler_core.ir import Array
from compiler_core.ir.storage import stored
from compiler_core.verify.running import Tensors

v1 = tf.compat.v1


def add_node(graph_def: Any, name: str, op: str, inputs: Iterable[str], attributes: Any) -> None:
    """Without its device or private attributes, which may refer to what was pruned."""
    proto = graph_def.node.add(name=name, op=op, input=inputs)
    for key, value in attributes.items():
        if not key.startswith("_"):
            proto.attr[key].CopyFrom(value)
    if op == "VarHandleOp":
        proto.attr["shared_name"].s = name.encode()


def add_functions(graph_def: Any, functions: Mapping[str, Any]) -> None:
    """Those that the graph calls at any depth, each without what may not run."""
    pending, added = list(graph_def.node), set()
    while pending:
        proto = pending.pop()
        for name in [proto.op, *function_names(proto.attr)]:
            if name in functions and name not in added:
                added.add(name)
                function = graph_def.library.function.add()
                function.CopyFrom(functions[name])
                _strip(function, functions)
                pending += function.node_def


def _strip(function: Any, functions: Collection[str]) -> None:
    """Screening has shown that no result needs what goes, such as a print in a loop."""
    readers = defaultdict(list)
    gone = []
    for proto in function.node_def:
        proto.ClearField("device")
        for text in proto.input:
            readers[text.partition(":")[0]].append(proto.name)
        is_call = proto.op in CALLS or (proto.op in functions and op_def(proto.op) is None)
        if not (is_call or may_run(TfNode(proto.name, proto.op, [], [], proto.attr))):
            gone.append(proto.name)
    dropped = set(postorder(gone, readers.__getitem__))
    if not dropped:
        return
    for position in reversed(range(len(function.node_def))):
        proto = function.node_def[position]
        proto.input[:] = [text for text in proto.input if text.removeprefix("^") not in dropped]
        if proto.name in dropped:
            del function.node_def[position]
    for key in [key for key, name in function.control_ret.items() if name in dropped]:
        del function.control_ret[key]
        function.signature.control_output.remove(key)


class Session:
    def __init__(
        self,
        graph_def: Any,
        variables: Sequence[TfNode],
        stand_ins: Mapping[Ref, Ref],
        locate: Callable[[Ref], Ref],
        effects: Sequence[str] = (),
    ) -> None:
        """`effects` are nodes to run on every call, whatever is fetched."""
        self._stand_ins, self._locate, self._effects = stand_ins, locate, list(effects)
        self._variables = {node.name: node for node in variables}
        for node in variables:
            _add_loader(graph_def, node)
        spell_out_postprocessing(graph_def)
        adapt_to_cpu(graph_def)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        # The reference is the model as written, not as TensorFlow's own optimizer would have it.
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        self._session = v1.Session(graph=graph, config=config)

    def load(self, contents: Mapping[str, Array]) -> None:
        """Assign those of the variables that this graph has."""
        if names := [name for name in contents if name in self._variables]:
            feeds = {f"{name}/graphkiln_value:0": contents[name] for name in names}
            self._session.run([f"{name}/graphkiln_load" for name in names], feeds)

    def read(self, names: Iterable[str]) -> Tensors:
        def value(node: TfNode) -> Any:
            tensor = self._session.graph.get_tensor_by_name(f"{node.name}:0")
            if node.op != "VarHandleOp":
                return tensor
            with self._session.graph.as_default():
                return tf.raw_ops.ReadVariableOp(resource=tensor, dtype=node["dtype"])

        arrays = self._session.run({name: value(self._variables[name]) for name in names})
        # Sessions that load a mapped array share it, where they would each copy one in memory.
        return {name: stored(np.array(arrays.pop(name))) for name in list(arrays)}

    def close(self) -> None:
        self._session.close()

    def run(self, feeds: Mapping[Ref, Array], *groups: Mapping[str, Ref]) -> list[Tensors]:
        fetches = [{name: _tensor(self._locate(ref)) for name, ref in g.items()} for g in groups]
        fed = {_tensor(self._stand_ins.get(ref, ref)): array for ref, array in feeds.items()}
        results, _ = self._session.run([fetches, self._effects], fed)
        return [{name: np.asarray(array) for name, array in group.items()} for group in results]


def _tensor(ref: Ref) -> str:
    return f"{ref.node}:{ref.port}"


def _add_loader(graph_def: Any, variable: TfNode) -> None:
    value = graph_def.node.add(name=f"{variable.name}/graphkiln_value", op="Placeholder")
    value.attr["dtype"].type = variable["dtype"]
    value.attr["shape"].shape.unknown_rank = True
    load = graph_def.node.add(name=f"{variable.name}/graphkiln_load")
    load.input[:] = variable.name, value.name
    if variable.op == "VarHandleOp":
        load.op, load.attr["dtype"].type = "AssignVariableOp", variable["dtype"]
    else:
        load.op, load.attr["T"].type = "Assign", variable["dtype"]
        load.attr["validate_shape"].b = False

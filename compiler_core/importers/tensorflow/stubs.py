"""Functions tagged with `experimental_implements`, whose bodies may be mere placeholders.

The tag tells TensorFlow's converter to put an operator in the function's place. Some bodies compute
what that operator does, and are inlined like any other. A placeholder's body is replaced by one
node: the detection operator, or one that screening refuses if an output needs it.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from compiler_core.importers.tensorflow.nodes import CALLS, DETECTION

# Stands for a placeholder's body. Its attribute `implements` holds the tag.
STUB = "_Stub"
# TensorFlow's own libraries tag these, and give them whole bodies that may leave arguments unread.
_COMPUTED = frozenset({"LSTMCellSimple", "LayerNormalizedLstmCellSimple"})
_READS_SHAPE_ONLY = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_COPIES = frozenset({"Identity", "IdentityN", "StopGradient", "Snapshot", "NoOp", "Const"})


def expose_stubs(functions: Mapping[str, Any]) -> None:
    """Rewrites the FunctionDefs in place."""
    reads = _Reads(functions)
    for function in functions.values():
        if "_implements" not in function.attr:
            continue
        tag = function.attr["_implements"]
        name = tag.func.name or tag.s.decode(errors="replace")
        if name == DETECTION:
            node = _replace_body(function, DETECTION)
            for key, value in tag.func.attr.items():
                node.attr[key].CopyFrom(value)
        elif name not in _COMPUTED and _is_placeholder(function, reads):
            _replace_body(function, STUB).attr["implements"].s = name.encode()


def _is_placeholder(function: Any, reads: "_Reads") -> bool:
    only_copies = all(proto.op in _COPIES for proto in function.node_def)
    has_fixed_result = not all(reads.of(function))
    used = {text for proto in function.node_def for text in proto.input} | {*function.ret.values()}
    ignores_argument = any(argument.name not in used for argument in function.signature.input_arg)
    return only_copies or has_fixed_result or ignores_argument


def _replace_body(function: Any, op: str) -> Any:
    signature = function.signature
    for field in ("node_def", "control_ret", "attr"):
        function.ClearField(field)
    signature.ClearField("control_output")
    arguments = [argument.name for argument in signature.input_arg]
    for index, result in enumerate(signature.output_arg):
        function.ret[result.name] = f"operator:output:{index}"
    return function.node_def.add(name="operator", op=op, input=arguments)


class _Reads:
    """For each result of a function, the positions of the arguments whose elements reach it."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self._functions = functions
        self._found: dict[str, list[set[int]]] = {}

    def of(self, function: Any) -> list[set[int]]:
        signature = function.signature
        if signature.name not in self._found:
            self._found[signature.name] = []  # Ends a recursion, which inlining refuses later.
            results = (function.ret.get(result.name, "") for result in signature.output_arg)
            self._found[signature.name] = [self._behind(function, text) for text in results]
        return self._found[signature.name]

    def _behind(self, function: Any, result: str) -> set[int]:
        nodes = {proto.name: proto for proto in function.node_def}
        pending, seen = [result], {result}
        while pending:
            producer, *output = pending.pop().split(":")
            if output and producer in nodes:
                fresh = set(self._sources(nodes[producer], output[-1], nodes)) - seen
                seen |= fresh
                pending += fresh
        arguments = function.signature.input_arg
        return {position for position, argument in enumerate(arguments) if argument.name in seen}

    def _sources(self, proto: Any, port: str, nodes: Mapping[str, Any]) -> list[str]:
        """The inputs whose elements can change this output of the node."""
        inputs = [text for text in proto.input if not text.startswith("^")]
        if proto.op in _READS_SHAPE_ONLY:
            return []
        if proto.op == "Mul" and any(_is_zero(nodes.get(x.partition(":")[0])) for x in inputs):
            return []
        if proto.op in CALLS and (callee := self._functions.get(proto.attr["f"].func.name)):
            by_port = {str(index): read for index, read in enumerate(self.of(callee))}
            return [text for index, text in enumerate(inputs) if index in by_port.get(port, ())]
        return inputs


def _is_zero(proto: Any) -> bool:
    if proto is None or proto.op != "Const":
        return proto is not None and proto.op == "ZerosLike"
    return not tf.make_ndarray(proto.attr["value"].tensor).any()

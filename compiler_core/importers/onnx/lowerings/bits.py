"""Bitwise operators."""

from collections.abc import Callable

from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import bits

_OPERATORS: dict[str, Callable[..., Value]] = {
    "BitwiseAnd": bits.bitwise_and,
    "BitwiseNot": bits.bitwise_not,
    "BitwiseOr": bits.bitwise_or,
    "BitwiseXor": bits.bitwise_xor,
}


@lowers(*_OPERATORS)
def bitwise(build: Builder, node: OnnxNode, *inputs: Value) -> Value:
    return _OPERATORS[node.op](build, *inputs)

"""Bitwise operators. TFLite has XOR alone, up to 32 bits, and the rest follow from it."""

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import Unsupported
from compiler_core.ir import DType, Value
from compiler_core.ops.compose import cast


def _and(build: Build, a: Value, b: Value) -> Value:
    """x + y = (x xor y) + 2 · (x and y). On the halves of a and b, that cannot overflow."""
    x, y = (build(ops.RightShift(), whole, 1) for whole in (a, b))
    upper = build(ops.Sub(), build(ops.Add(), x, y), build(ops.BitwiseXor(), x, y))
    lowest = build(ops.Mul(), build(ops.FloorMod(), a, 2), build(ops.FloorMod(), b, 2))
    return build(ops.Add(), upper, lowest)


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
def bitwise(build: Build, node: OnnxNode, *inputs: Value) -> Value:
    dtype = inputs[0].dtype
    if dtype.numpy.itemsize > 4:
        raise Unsupported(f"the type {dtype}")
    a, b, *_ = (*(cast(build, x, DType.INT32) for x in inputs), build.ints(-1))
    result = _and(build, a, b) if node.op == "BitwiseAnd" else build(ops.BitwiseXor(), a, b)
    if node.op == "BitwiseOr":
        result = build(ops.BitwiseXor(), result, _and(build, a, b))
    return cast(build, result, dtype)

"""Operators on the bits of numbers. Keras reads a float's sign with them."""

from compiler_core import ops
from compiler_core.importers.registry import Unsupported
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value


@lowers("Bitcast")
def bitcast(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.Bitcast(node.dtype("type")), x)


@lowers("BitwiseAnd", "BitwiseOr")
def mask_bits(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    """Each run of ones in the mask is a difference of two remainders."""
    x, y = (y, x) if y.known is None or y.rank else (x, y)
    if y.known is None or y.rank or x.dtype not in (DType.INT32, DType.INT64):
        raise Unsupported("other than int32 or int64 and one constant mask")
    mask, width = int(y.known), 8 * x.dtype.numpy.itemsize
    kept = b(ops.Mul(), x, b.like(x, 0))
    for bit in range(width, 0, -1):
        lower, upper = mask >> (bit - 1) & 1, bit < width and mask >> bit & 1
        if lower != upper:
            kept = b(ops.Add() if lower else ops.Sub(), kept, _low_bits(b, x, bit, width))
    return kept if node.op == "BitwiseAnd" else b(ops.Add(), b(ops.Sub(), x, kept), y)


def _low_bits(b: Builder, x: Value, count: int, width: int) -> Value:
    if count == width:
        return x
    if count < width - 1:
        return b(ops.FloorMod(), x, b.like(x, 1 << count))
    sign = b(ops.Select(), b(ops.Less(), x, b.like(x, 0)), b.like(x, -1 << count), b.like(x, 0))
    return b(ops.Sub(), x, sign)

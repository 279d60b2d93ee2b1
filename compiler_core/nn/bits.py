"""Bitwise operators. TFLite has XOR alone, up to 32 bits, and the rest follow from it."""

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops.compose import cast


def bitwise_xor(build: Builder, a: Value, b: Value) -> Value:
    return cast(build, build(ops.BitwiseXor(), _int32(build, a), _int32(build, b)), a.dtype)


def bitwise_not(build: Builder, x: Value) -> Value:
    return cast(build, build(ops.BitwiseXor(), _int32(build, x), -1), x.dtype)


def bitwise_and(build: Builder, a: Value, b: Value) -> Value:
    return cast(build, _and(build, _int32(build, a), _int32(build, b)), a.dtype)


def bitwise_or(build: Builder, a: Value, b: Value) -> Value:
    x, y = _int32(build, a), _int32(build, b)
    in_just_one = build(ops.BitwiseXor(), x, y)
    return cast(build, build(ops.BitwiseXor(), in_just_one, _and(build, x, y)), a.dtype)


def _int32(build: Builder, x: Value) -> Value:
    if x.dtype.numpy.itemsize > 4:
        raise Unsupported(f"the type {x.dtype}")
    return cast(build, x, DType.INT32)


def _and(build: Builder, a: Value, b: Value) -> Value:
    """x + y = (x xor y) + 2 · (x and y). On the halves of a and b, that cannot overflow."""
    x, y = (build(ops.RightShift(), whole, 1) for whole in (a, b))
    upper = build(ops.Sub(), build(ops.Add(), x, y), build(ops.BitwiseXor(), x, y))
    lowest = build(ops.Mul(), build(ops.FloorMod(), a, 2), build(ops.FloorMod(), b, 2))
    return build(ops.Add(), upper, lowest)

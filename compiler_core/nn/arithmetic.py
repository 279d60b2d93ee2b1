"""Arithmetic that is more than one operator."""

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.ops.compose import cast


def power(build: Builder, x: Value, exponent: Value) -> Value:
    """The exponent may have another type. The result has that of x."""
    is_single = exponent.known is not None and exponent.known.size == 1 and exponent.rank <= x.rank
    if is_single and exponent.known == 2:
        return build(ops.Mul(), x, x)
    if is_single and exponent.known == 3:
        return build(ops.Mul(), build(ops.Mul(), x, x), x)
    dtype = DType.FLOAT32 if exponent.dtype.is_float else x.dtype
    result = build(ops.Pow(), cast(build, x, dtype), cast(build, exponent, dtype))
    return cast(build, result, x.dtype)


def truncated_quotient(build: Builder, x: Value, y: Value) -> Value:
    """x / y, rounded towards 0."""
    ratio = build(ops.Div(), x, y)
    if not x.dtype.is_float:
        return ratio
    return build(ops.Mul(), build(ops.Sign(), ratio), build(ops.Floor(), build(ops.Abs(), ratio)))


def truncated_remainder(build: Builder, x: Value, y: Value) -> Value:
    """C's `fmod`: it has the sign of x."""
    if not x.dtype.is_float:  # The lowest integer has no absolute value.
        floored = build(ops.FloorMod(), x, y)
        are_opposed = build(ops.NotEqual(), build(ops.Less(), x, 0), build(ops.Less(), y, 0))
        overshot = build(ops.LogicalAnd(), are_opposed, build(ops.NotEqual(), floored, 0))
        return build(ops.Select(), overshot, build(ops.Sub(), floored, y), floored)
    rest = build(ops.FloorMod(), build(ops.Abs(), x), build(ops.Abs(), y))
    return build(ops.Select(), build(ops.Less(), x, 0), build(ops.Neg(), rest), rest)

"""float64 arithmetic on sizes and other integers, to the last bit, from LiteRT's int64 kernels.

`tf.shape(x)[1] / 2` and `tf.image.central_crop` compute in float64, for which LiteRT has casts but
no arithmetic. float32 would put some results on the other side of a whole number.

Each operation works out at least 55 leading bits as an integer, with the lowest bit set if any were
lost after them. The cast from int64 to float64 then rounds as IEEE 754 does, and adding to the bits
of its exponent puts the point in place. Beyond float32's range, results are infinite or zero.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Op, Value

# The lowest bit of the exponent, and the bits of 1.0.
_UNIT = 2**52
_ONE = 1023 * _UNIT
_LARGEST = float(np.finfo(np.float32).max)


def apply_exactly(build: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """None unless the inputs are float64 numbers that were computed from integers."""
    if any(x.dtype is not DType.FLOAT64 for x in inputs) or not _come_from_integers(inputs):
        return None
    if all(x.known is not None for x in inputs):
        return None
    if isinstance(op, ops.Comparison):
        return build(op, *(_ordinal(build, x) for x in inputs))
    operation = _OPERATIONS.get(type(op))
    return operation(build, *inputs) if operation else None


def _come_from_integers(values: Sequence[Value]) -> bool:
    pending, seen = list(values), set(values)
    while pending:
        value = pending.pop()
        if value.known is not None or value.dtype.is_integer or value.dtype is DType.BOOL:
            continue
        if value.producer is None or value.dtype is not DType.FLOAT64:
            return False
        pending += [x for x in value.producer.inputs if x not in seen]
        seen.update(value.producer.inputs)
    return True


def _bits(build: Builder, x: Value) -> Value:
    return build(ops.Bitcast(DType.INT64), x)


def _number(build: Builder, bits: Value) -> Value:
    return build(ops.Bitcast(DType.FLOAT64), bits)


def _truncated(build: Builder, bits: Value) -> Value:
    return build(ops.Cast(DType.INT64), _number(build, bits))


def _rounded(build: Builder, whole: Value) -> Value:
    """The bits of the float64 nearest to an integer."""
    return _bits(build, build(ops.Cast(DType.FLOAT64), whole))


def _single(build: Builder, x: Value) -> Value:
    return build(ops.Cast(DType.FLOAT32), x)


def _sign_and_size(build: Builder, x: Value) -> tuple[Value, Value]:
    """±1, and the bits of |x|."""
    bits = _bits(build, x)
    is_negative = build(ops.Less(), bits, 0)
    sign = build(ops.Select(), is_negative, build.like(bits, -1), 1)
    sign_bit = build(ops.Select(), is_negative, build.like(bits, -(2**63)), 0)
    return sign, build(ops.Sub(), bits, sign_bit)


def _ordinal(build: Builder, x: Value) -> Value:
    """An integer that compares as x does."""
    return build(ops.Mul(), *_sign_and_size(build, x))


def _unpacked(build: Builder, x: Value) -> tuple[Value, Value]:
    """The bits of the sign and the exponent, and the 53 leading bits as an integer."""
    bits = _bits(build, x)
    fraction = build(ops.FloorMod(), bits, _UNIT)
    return build(ops.Sub(), bits, fraction), build(ops.Add(), fraction, _UNIT)


def _split(build: Builder, whole: Value, places: int) -> tuple[Value, Value]:
    """divmod(whole, 2^places), for a quotient that is not negative and has at most 53 bits."""
    low = build(ops.FloorMod(), whole, 2**places)
    bits = build(ops.Sub(), _rounded(build, build(ops.Sub(), whole, low)), places * _UNIT)
    return _truncated(build, build(ops.Maximum(), bits, 0)), low


def _with_lost_bit(build: Builder, whole: Value, lost: Value) -> Value:
    """One more bit, which says whether `lost` is above 0."""
    return build(ops.Add(), build(ops.Add(), whole, whole), build(ops.Minimum(), lost, 1))


def _or_special(build: Builder, bits: Value, op: Op, x: Value, y: Value) -> Value:
    """The number, unless float32 gives an infinity, NaN, or a product or quotient of zero."""
    rough = build(op, _single(build, x), _single(build, y))
    size = build(ops.Abs(), rough)
    is_usual = build(ops.Less(), size, _LARGEST)
    if not isinstance(op, ops.Add):
        is_usual = build(ops.LogicalAnd(), is_usual, build(ops.Greater(), size, 0))
    special = _bits(build, build(ops.Cast(DType.FLOAT64), rough))
    return _number(build, build(ops.Select(), is_usual, bits, special))


def _add(build: Builder, x: Value, y: Value) -> Value:
    parts = [_sign_and_size(build, term) for term in (x, y)]
    larger = build(ops.Maximum(), build(ops.Maximum(), parts[0][1], parts[1][1]), 64 * _UNIT)
    exponent = build(ops.Sub(), larger, build(ops.FloorMod(), larger, _UNIT))
    # Both terms are scaled so that the larger has 59 bits before the point.
    shift = build(ops.Sub(), exponent, _ONE + 58 * _UNIT)
    terms = []
    for sign, size in parts:
        scaled = build(ops.Maximum(), build(ops.Sub(), size, shift), 0)
        whole = _truncated(build, scaled)
        lost = build(ops.Minimum(), build(ops.Sub(), scaled, _rounded(build, whole)), size)
        terms.append(build(ops.Mul(), sign, _with_lost_bit(build, whole, lost)))
    total = build(ops.Add(), *terms)
    bits = build(ops.Add(), _rounded(build, total), build(ops.Sub(), shift, _UNIT))
    bits = build(ops.Select(), build(ops.Equal(), total, 0), total, bits)
    return _or_special(build, bits, ops.Add(), x, y)


def _is_power_of_two(x: Value) -> bool:
    return x.known is not None and all(math.frexp(n)[0] == 0.5 for n in x.known.flat)


def _multiply(build: Builder, x: Value, y: Value) -> Value:
    if _is_power_of_two(y):
        bits = build(ops.Add(), _bits(build, x), build(ops.Sub(), _bits(build, y), _ONE))
        return _or_special(build, bits, ops.Mul(), x, y)
    (x_exponent, x_digits), (y_exponent, y_digits) = _unpacked(build, x), _unpacked(build, y)
    (x_high, x_low), (y_high, y_low) = _split(build, x_digits, 26), _split(build, y_digits, 26)
    carry, lowest = _split(build, build(ops.Mul(), x_low, y_low), 26)
    crossed = build(ops.Add(), build(ops.Mul(), x_high, y_low), build(ops.Mul(), x_low, y_high))
    middle, lower = _split(build, build(ops.Add(), crossed, carry), 22)
    # The product of the digits, without its last 48 bits.
    whole = build(ops.Add(), build(ops.Mul(), build(ops.Mul(), x_high, y_high), 16), middle)
    digits = _rounded(build, _with_lost_bit(build, whole, build(ops.Add(), lower, lowest)))
    exponent = build(ops.Add(), build(ops.Sub(), x_exponent, _ONE), y_exponent)
    bits = build(ops.Add(), build(ops.Sub(), digits, _ONE + 57 * _UNIT), exponent)
    return _or_special(build, bits, ops.Mul(), x, y)


def _divide(build: Builder, x: Value, y: Value) -> Value:
    """Long division, in which a float32 division guesses each 19 bits."""
    if y.known is not None and _is_power_of_two(y):
        return _multiply(build, x, build.constant(1 / y.known))
    (x_exponent, rest), (y_exponent, divisor) = _unpacked(build, x), _unpacked(build, y)

    def guess(dividend: Value, factor: int) -> Value:
        ratio = build(ops.Div(), _single(build, dividend), _single(build, divisor))
        return build(ops.Cast(DType.INT64), build(ops.Round(), build(ops.Mul(), ratio, factor)))

    whole = build.like(rest, 0)
    for _ in range(3):
        part = guess(rest, 2**19)
        whole = build(ops.Add(), build(ops.Mul(), whole, 2**19), part)
        # Both products wrap around, but their difference is smaller than the divisor.
        rest = build(ops.Sub(), build(ops.Mul(), rest, 2**19), build(ops.Mul(), part, divisor))
    overshot = build(ops.Cast(DType.INT64), build(ops.Less(), rest, 0))
    lost = build(ops.FloorMod(), rest, divisor)
    digits = _rounded(build, _with_lost_bit(build, build(ops.Sub(), whole, overshot), lost))
    exponent = build(ops.Sub(), x_exponent, y_exponent)
    bits = build(ops.Add(), build(ops.Sub(), digits, 58 * _UNIT), exponent)
    return _or_special(build, bits, ops.Div(), x, y)


def _negate(build: Builder, x: Value) -> Value:
    return _number(build, build(ops.Add(), _bits(build, x), -(2**63)))


def _floor(build: Builder, x: Value) -> Value:
    sign, size = _sign_and_size(build, x)
    whole = _truncated(build, size)
    has_fraction = build(ops.Less(), _rounded(build, whole), size)
    goes_down = build(ops.LogicalAnd(), has_fraction, build(ops.Less(), sign, 0))
    whole = build(ops.Sub(), build(ops.Mul(), sign, whole), build(ops.Cast(DType.INT64), goes_down))
    is_whole = build(ops.GreaterEqual(), size, _ONE + 52 * _UNIT)
    return _number(build, build(ops.Select(), is_whole, _bits(build, x), _rounded(build, whole)))


def _round(build: Builder, x: Value) -> Value:
    """Adding 2^52 leaves no bits for a fraction, and rounds ties to even."""
    sign, size = _sign_and_size(build, x)
    raised = _add(build, _number(build, size), build.like(x, _UNIT))
    whole = build(ops.Mul(), sign, build(ops.Sub(), _bits(build, raised), _ONE + 52 * _UNIT))
    is_whole = build(ops.GreaterEqual(), size, _ONE + 52 * _UNIT)
    return _number(build, build(ops.Select(), is_whole, _bits(build, x), _rounded(build, whole)))


def _chosen_by(wins: Op) -> Callable[[Builder, Value, Value], Value]:
    def choose(build: Builder, x: Value, y: Value) -> Value:
        x_wins = build(wins, _ordinal(build, x), _ordinal(build, y))
        return _number(build, build(ops.Select(), x_wins, _bits(build, x), _bits(build, y)))

    return choose


_OPERATIONS: dict[type[Op], Callable[..., Value]] = {
    ops.Add: _add,
    ops.Sub: lambda build, x, y: _add(build, x, _negate(build, y)),
    ops.Mul: _multiply,
    ops.Div: _divide,
    ops.FloorDiv: lambda build, x, y: _floor(build, _divide(build, x, y)),
    ops.Neg: _negate,
    ops.Abs: lambda build, x: _number(build, _sign_and_size(build, x)[1]),
    ops.Floor: _floor,
    ops.Ceil: lambda build, x: _negate(build, _floor(build, _negate(build, x))),
    ops.Round: _round,
    ops.Maximum: _chosen_by(ops.Greater()),
    ops.Minimum: _chosen_by(ops.Less()),
}

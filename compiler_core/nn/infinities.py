"""Tests for infinity and NaN that hold in LiteRT.

Its builtin arithmetic stores an infinite result as the largest float, which the next operator takes
for a number: 1/0 · 0.5 is 1.7e38, and 1/0 · 0 is 0. So a test computes the last few steps before it
anew, and puts the infinities back after each. The tensors that the model goes on with stay as they
are.
"""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Node, Op, Trait, Value

_LARGEST = np.finfo(np.float32).max
# How many operators a test looks back.
_REACH = 6

# These may store an infinity as the largest float. A reciprocal root may be emitted as a division.
_CLAMPING = (
    *(ops.Arithmetic, ops.Pow, ops.Rsqrt, ops.Clamp, ops.Pool2D),
    *(ops.BatchMatMul, ops.FullyConnected, ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv),
)
# With one set of kernels or the other, these turn NaN into a number.
_HIDING_NAN = (ops.Exp, ops.Clamp, ops.Maximum, ops.Minimum)


def is_infinite(build: Builder, x: Value, positive: bool = True, negative: bool = True) -> Value:
    if not (positive or negative):
        return build(ops.Less(), x, x)
    gauge, limit = _gauge(build, _Unclamped(build).recomputed(x, _REACH))
    if positive and negative:
        gauge = build(ops.Abs(), gauge)
    if positive:
        return build(ops.GreaterEqual(), gauge, build.like(x, limit))
    return build(ops.LessEqual(), gauge, build.like(x, -limit))


def is_finite(build: Builder, x: Value) -> Value:
    exact = _Unclamped(build).recomputed(x, _REACH)
    gauge, limit = _gauge(build, exact)
    is_small = build(ops.Less(), build(ops.Abs(), gauge), build.like(x, limit))
    if gauge is exact:
        return is_small
    # At a smaller scale, both infinities of ∞ - ∞ are clamped, and cancel.
    return build(ops.LogicalAnd(), is_small, build(ops.Equal(), exact, exact))


def is_nan(build: Builder, x: Value) -> Value:
    exact = _Unclamped(build).recomputed(x, _REACH)
    return build(ops.NotEqual(), exact, exact)


def compare(build: Builder, op: Op, a: Value, b: Value) -> Value:
    """Any comparison. One with an infinite constant is a test for infinity too."""
    if any(x.known is not None and x.dtype.is_float and np.isinf(x.known).any() for x in (a, b)):
        a, b = (_Unclamped(build).restored(x, _REACH) for x in (a, b))
    return build(op, a, b)


class _Unclamped:
    def __init__(self, build: Builder) -> None:
        self._build = build
        self._restored: dict[Value, Value] = {}

    def recomputed(self, x: Value, reach: int) -> Value:
        """x from operands that have their infinities. Its own may still be clamped."""
        if x.producer is None or not _hands_on_infinities(x.producer) or not reach:
            return x
        operands = [self.restored(operand, reach - 1) for operand in x.producer.inputs]
        build, op = self._build, x.producer.op
        result = x if operands == x.producer.inputs else build(op, *operands)
        if isinstance(op, _HIDING_NAN) and x.dtype is DType.FLOAT32:
            if isinstance(op, ops.Clamp):
                result = self._with_infinities(result)
            for a in (operand for operand in operands if operand.known is None):
                result = build(ops.Select(), build(ops.NotEqual(), a, a), a, result)
        return result

    def _with_infinities(self, x: Value) -> Value:
        build, (gauge, limit) = self._build, _gauge(self._build, x)
        if limit == np.inf:
            return x
        for beyond, sign in ((ops.GreaterEqual(), 1), (ops.LessEqual(), -1)):
            is_beyond = build(beyond, gauge, build.like(x, sign * limit))
            x = build(ops.Select(), is_beyond, build.like(x, sign * np.inf), x)
        return x

    def restored(self, x: Value, reach: int) -> Value:
        """x with its infinities."""
        if x.dtype is not DType.FLOAT32 or x.known is not None:
            return x
        if x not in self._restored:
            self._restored[x] = self._with_infinities(self.recomputed(x, reach))
        return self._restored[x]


def _hands_on_infinities(node: Node) -> bool:
    is_plain = node.op.has(Trait.ELEMENTWISE | Trait.MOVES_DATA) or isinstance(node.op, ops.Reduce)
    return is_plain and len(node.outputs) == 1


def _gauge(build: Builder, x: Value) -> tuple[Value, float]:
    """A tensor, and the size that it reaches just where x is infinite.

    Masks hold the lowest float as a number. Where that is a likely result, the operator runs at a
    quarter of the scale, at which only an overflow or an infinity passes a quarter of it.
    """
    if x.producer is None or x.dtype is not DType.FLOAT32 or not isinstance(x.op, _CLAMPING):
        return x, np.inf
    operands = x.producer.inputs
    if isinstance(x.op, ops.Add | ops.Sub):
        scaled = operands
    elif isinstance(x.op, ops.Mul) and any(map(_holds_largest, operands)):
        scaled = [next(filter(_holds_largest, operands))]
    else:
        return x, float(_LARGEST)
    smaller = [build(ops.Mul(), a, build.like(x, 0.25)) if a in scaled else a for a in operands]
    return build(x.producer.op, *smaller), float(np.nextafter(_LARGEST / 4, _LARGEST))


def _holds_largest(x: Value) -> bool:
    return x.known is not None and bool((np.abs(x.known) == _LARGEST).any())

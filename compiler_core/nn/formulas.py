"""Functions that TFLite lacks, from those that it has, in forms that stay accurate near 0."""

import math
from collections.abc import Callable

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.ops.compose import log1p

# From here on, x² + 1 is x² in float32.
_LARGE = 2.0**13


def _tan(build: Builder, x: Value) -> Value:
    return build(ops.Div(), build(ops.Sin(), x), build(ops.Cos(), x))


def _other_leg(build: Builder, x: Value) -> Value:
    """√(1 - x²)"""
    return build(ops.Sqrt(), build(ops.Mul(), build(ops.Sub(), 1, x), build(ops.Add(), x, 1)))


def _cosh(build: Builder, x: Value) -> Value:
    half = build(ops.Exp(), build(ops.Sub(), build(ops.Abs(), x), math.log(2)))
    return build(ops.Add(), half, build(ops.Div(), 0.25, half))


def _expm1(build: Builder, x: Value) -> Value:
    ratio = build(ops.Tanh(), build(ops.Mul(), x, 0.5))
    return build(ops.Mul(), ratio, build(ops.Add(), build(ops.Exp(), x), 1))


def _or_log_of_twice(build: Builder, x: Value, below_large: Value) -> Value:
    large = build(ops.Add(), build(ops.Log(), x), math.log(2))
    return build(ops.Select(), build(ops.Greater(), x, _LARGE), large, below_large)


def _asinh(build: Builder, x: Value) -> Value:
    size, square = build(ops.Abs(), x), build(ops.Mul(), x, x)
    root = build(ops.Sqrt(), build(ops.Add(), square, 1))
    excess = build(ops.Add(), size, build(ops.Div(), square, build(ops.Add(), root, 1)))
    return build(
        ops.Mul(), build(ops.Sign(), x), _or_log_of_twice(build, size, log1p(build, excess))
    )


def _acosh(build: Builder, x: Value) -> Value:
    above = build(ops.Sub(), x, 1)
    root = build(ops.Sqrt(), build(ops.Mul(), above, build(ops.Add(), x, 1)))
    return _or_log_of_twice(build, x, log1p(build, build(ops.Add(), above, root)))


def _atanh(build: Builder, x: Value) -> Value:
    """Each half by itself: half of a clamped infinity would be an ordinary number."""
    halves = (build(ops.Mul(), log1p(build, side), 0.5) for side in (x, build(ops.Neg(), x)))
    return build(ops.Sub(), *halves)


def _log1p(build: Builder, x: Value) -> Value:
    """LiteRT clamps ∞ + 1 to the largest float, whose logarithm is 88.7."""
    return build(ops.Select(), build(ops.Equal(), x, math.inf), x, log1p(build, x))


FORMULAS: dict[str, Callable[[Builder, Value], Value]] = {
    "Acos": lambda build, x: build(ops.Atan2(), _other_leg(build, x), x),
    "Acosh": _acosh,
    "Asin": lambda build, x: build(ops.Atan2(), x, _other_leg(build, x)),
    "Asinh": _asinh,
    "Atan": lambda build, x: build(ops.Atan2(), x, 1),
    "Atanh": _atanh,
    "Cosh": _cosh,
    "Expm1": _expm1,
    "Log1p": _log1p,
    "Sinh": lambda build, x: build(ops.Mul(), build(ops.Tanh(), x), _cosh(build, x)),
    "Tan": _tan,
}

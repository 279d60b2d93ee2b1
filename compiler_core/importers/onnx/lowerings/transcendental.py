"""Functions that TFLite lacks, from those that it has, in forms that stay accurate near 0."""

import math
from collections.abc import Callable

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Value
from compiler_core.ops.compose import log1p

# From here on, x² + 1 is x² in float32.
_LARGE = 2.0**13


def _tan(build: Build, x: Value) -> Value:
    return build(ops.Div(), build(ops.Sin(), x), build(ops.Cos(), x))


def _other_leg(build: Build, x: Value) -> Value:
    """√(1 - x²)"""
    return build(ops.Sqrt(), build(ops.Mul(), build(ops.Sub(), 1, x), build(ops.Add(), x, 1)))


def _cosh(build: Build, x: Value) -> Value:
    half = build(ops.Exp(), build(ops.Sub(), build(ops.Abs(), x), math.log(2)))
    return build(ops.Add(), half, build(ops.Div(), 0.25, half))


def _expm1(build: Build, x: Value) -> Value:
    ratio = build(ops.Tanh(), build(ops.Mul(), x, 0.5))
    return build(ops.Mul(), ratio, build(ops.Add(), build(ops.Exp(), x), 1))


def _or_log_of_twice(build: Build, x: Value, below_large: Value) -> Value:
    large = build(ops.Add(), build(ops.Log(), x), math.log(2))
    return build(ops.Select(), build(ops.Greater(), x, _LARGE), large, below_large)


def _asinh(build: Build, x: Value) -> Value:
    size, square = build(ops.Abs(), x), build(ops.Mul(), x, x)
    root = build(ops.Sqrt(), build(ops.Add(), square, 1))
    excess = build(ops.Add(), size, build(ops.Div(), square, build(ops.Add(), root, 1)))
    return build(
        ops.Mul(), build(ops.Sign(), x), _or_log_of_twice(build, size, log1p(build, excess))
    )


def _acosh(build: Build, x: Value) -> Value:
    above = build(ops.Sub(), x, 1)
    root = build(ops.Sqrt(), build(ops.Mul(), above, build(ops.Add(), x, 1)))
    return _or_log_of_twice(build, x, log1p(build, build(ops.Add(), above, root)))


def _atanh(build: Build, x: Value) -> Value:
    both = build(ops.Sub(), log1p(build, x), log1p(build, build(ops.Neg(), x)))
    return build(ops.Mul(), both, 0.5)


_FORMULAS: dict[str, Callable[[Build, Value], Value]] = {
    "Acos": lambda build, x: build(ops.Atan2(), _other_leg(build, x), x),
    "Acosh": _acosh,
    "Asin": lambda build, x: build(ops.Atan2(), x, _other_leg(build, x)),
    "Asinh": _asinh,
    "Atan": lambda build, x: build(ops.Atan2(), x, 1),
    "Atanh": _atanh,
    "Cosh": _cosh,
    "Expm1": _expm1,
    "Log1p": log1p,
    "Sinh": lambda build, x: build(ops.Mul(), build(ops.Tanh(), x), _cosh(build, x)),
    "Tan": _tan,
}


@lowers(*_FORMULAS)
def by_formula(build: Build, node: OnnxNode, x: Value) -> Value:
    return _FORMULAS[node.op](build, x)

"""Activations that are more than one operator."""

import math
from collections.abc import Callable

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar
from compiler_core.ops import compose

_CLAMPS: dict[tuple[float | None, float | None], type[ops.Clamp]] = {
    op.bounds: op for op in (ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1)
}
# Exporters spell "no bound" as the largest float.
_UNBOUNDED = 3.4e38
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def scaled(build: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build(ops.Mul(), x, factor)


def relu(build: Builder, x: Value) -> Value:
    """Of integers too."""
    return build(ops.Relu(), x) if x.dtype.is_float else build(ops.Maximum(), x, 0)


def prelu(build: Builder, x: Value, slope: Value) -> Value:
    """The slope broadcasts against x."""
    if x.dtype.is_float and x.rank <= 4:
        return build(ops.Prelu(), x, slope)
    return build(ops.Select(), build(ops.Less(), x, 0), build(ops.Mul(), x, slope), x)


def scaled_elu(build: Builder, x: Value, alpha: float) -> Value:
    """x above 0, and alpha · (eˣ - 1) below."""
    if alpha == 1:
        return build(ops.Elu(), x)
    below = build(ops.Elu(), build(ops.Minimum(), x, 0))
    return build(ops.Add(), build(ops.Relu(), x), scaled(build, below, alpha))


def selu(build: Builder, x: Value, alpha: float = _SELU_ALPHA, scale: float = _SELU_SCALE) -> Value:
    return scaled(build, scaled_elu(build, x, alpha), scale)


def celu(build: Builder, x: Value, alpha: float) -> Value:
    if alpha <= 0:
        raise Unsupported("an alpha that is not positive")
    return scaled(build, build(ops.Elu(), scaled(build, x, 1 / alpha)), alpha)


def clipped_line(build: Builder, x: Value, alpha: float, beta: float) -> Value:
    """clip(alpha · x + beta, 0, 1), by way of RELU6, which fuses and which every runtime has."""
    slope = 1 if math.isclose(alpha, 1 / 6, rel_tol=1e-7) else 6 * alpha
    line = build(ops.Add(), scaled(build, x, slope), 6 * beta)
    return build(ops.Mul(), build(ops.Relu6(), line), 1 / 6)


def swish(build: Builder, x: Value, alpha: float = 1) -> Value:
    return build(ops.Mul(), x, build(ops.Logistic(), scaled(build, x, alpha)))


def mish(build: Builder, x: Value) -> Value:
    """x · tanh(softplus(x)) = x · n / (n + 2), with n = eˣ(eˣ + 2). From 20 on, that is x."""
    power = build(ops.Exp(), build(ops.Minimum(), x, 20))
    n = build(ops.Mul(), power, build(ops.Add(), power, 2))
    return build(ops.Mul(), x, build(ops.Div(), n, build(ops.Add(), n, 2)))


def softsign(build: Builder, x: Value) -> Value:
    return build(ops.Div(), x, build(ops.Add(), build(ops.Abs(), x), 1))


def clip(build: Builder, x: Value, low: Value | None, high: Value | None) -> Value:
    """Each bound is a single number, or absent. Where they cross, `high` wins."""
    floor = -math.inf if low is None else _known_bound(low)
    ceiling = math.inf if high is None else _known_bound(high)
    if x.dtype.is_float and (floor, ceiling) in _CLAMPS:
        return build(_CLAMPS[floor, ceiling](), x)
    if low is not None and floor != -math.inf:
        x = build(ops.Maximum(), x, as_scalar(build, low))
    if high is not None and ceiling != math.inf:
        x = build(ops.Minimum(), x, as_scalar(build, high))
    return x


def _known_bound(value: Value) -> float | None:
    if value.known is None:
        return None
    bound = float(value.known.item())
    return bound if abs(bound) < _UNBOUNDED else math.copysign(math.inf, bound)


def softmax(build: Builder, x: Value, axis: int = -1) -> Value:
    return _along(build, x, axis, lambda rows: build(ops.Softmax(), rows))


def log_softmax(build: Builder, x: Value, axis: int = -1) -> Value:
    return _along(build, x, axis, lambda rows: build(ops.LogSoftmax(), rows))


def hardmax(build: Builder, x: Value, axis: int = -1) -> Value:
    """1 for the first of the largest elements, and 0 for the others."""

    def mark_largest(rows: Value) -> Value:
        depth = compose.scalar(build, compose.size_of(build, rows, -1))
        largest = build(ops.ArgMax(-1, DType.INT32), rows)
        return build(ops.OneHot(), largest, depth, build.like(x, 1), build.like(x, 0))

    return _along(build, x, axis, mark_largest)


def _along(build: Builder, x: Value, axis: int, on_last_axis: Callable[[Value], Value]) -> Value:
    return compose.move_axis(build, on_last_axis(compose.move_axis(build, x, axis, -1)), -1, axis)

"""Activations."""

import math
from collections.abc import Callable

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.activations import clipped_line, scaled, scaled_elu
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar, from_front
from compiler_core.ops import compose

_CLAMPS: dict[tuple[float | None, float | None], type[ops.Clamp]] = {
    op.bounds: op for op in (ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1)
}
# Opsets before 11 spell "no bound" as the largest float.
_UNBOUNDED = 3.4e38


@lowers("Relu")
def relu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.Relu(), x) if x.dtype.is_float else build(ops.Maximum(), x, 0)


@lowers("LeakyRelu")
def leaky_relu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.LeakyRelu(node["alpha"]), x)


@lowers("PRelu")
def prelu(build: Builder, node: OnnxNode, x: Value, slope: Value) -> Value:
    if x.dtype.is_float and x.rank <= 4:
        return build(ops.Prelu(), x, slope)
    return build(ops.Select(), build(ops.Less(), x, 0), build(ops.Mul(), x, slope), x)


@lowers("Elu")
def elu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return scaled_elu(build, x, node["alpha"])


@lowers("Selu")
def selu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return scaled(build, scaled_elu(build, x, node["alpha"]), node["gamma"])


@lowers("Celu")
def celu(build: Builder, node: OnnxNode, x: Value) -> Value:
    if (alpha := node["alpha"]) <= 0:
        raise Unsupported("an alpha that is not positive")
    return scaled(build, build(ops.Elu(), scaled(build, x, 1 / alpha)), alpha)


@lowers("ThresholdedRelu")
def thresholded_relu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.Select(), build(ops.Greater(), x, node.get("alpha", 1.0)), x, 0)


@lowers("HardSigmoid")
def hard_sigmoid(build: Builder, node: OnnxNode, x: Value) -> Value:
    return clipped_line(build, x, node["alpha"], node["beta"])


@lowers("Gelu")
def gelu(build: Builder, node: OnnxNode, x: Value) -> Value:
    if (mode := node.get("approximate", "none")) not in ("none", "tanh"):
        raise Unsupported(f"the approximation {mode!r}")
    return build(ops.Gelu(approximate=mode == "tanh"), x)


@lowers("Swish")
def swish(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.Mul(), x, build(ops.Logistic(), scaled(build, x, node["alpha"])))


@lowers("Softplus")
def softplus(build: Builder, node: OnnxNode, x: Value) -> Value:
    return compose.softplus(build, x)


@lowers("Mish")
def mish(build: Builder, node: OnnxNode, x: Value) -> Value:
    """x · tanh(softplus(x)) = x · n / (n + 2), with n = eˣ(eˣ + 2). From 20 on, that is x."""
    power = build(ops.Exp(), build(ops.Minimum(), x, 20))
    n = build(ops.Mul(), power, build(ops.Add(), power, 2))
    return build(ops.Mul(), x, build(ops.Div(), n, build(ops.Add(), n, 2)))


@lowers("Softsign")
def softsign(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.Div(), x, build(ops.Add(), build(ops.Abs(), x), 1))


@lowers("Clip")
def clip(
    build: Builder, node: OnnxNode, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    if node.opset < 11:
        low, high = (build.like(x, node[name]) for name in ("min", "max"))
    floor, ceiling = _bound(low, -math.inf), _bound(high, math.inf)
    if x.dtype.is_float and (clamp := _CLAMPS.get((floor, ceiling))):
        return build(clamp(), x)
    if low is not None and floor != -math.inf:
        x = build(ops.Maximum(), x, as_scalar(build, low))
    if high is not None and ceiling != math.inf:
        x = build(ops.Minimum(), x, as_scalar(build, high))
    return x


def _bound(value: Value | None, absent: float) -> float | None:
    """None if it is computed at run time."""
    if value is None or value.known is None:
        return absent if value is None else None
    bound = float(value.known.item())
    return bound if abs(bound) < _UNBOUNDED else math.copysign(math.inf, bound)


@lowers("Softmax", "LogSoftmax")
def softmax(build: Builder, node: OnnxNode, x: Value) -> Value:
    op = ops.Softmax() if node.op == "Softmax" else ops.LogSoftmax()
    return _along_axis(build, node, x, lambda rows: build(op, rows))


@lowers("Hardmax")
def hardmax(build: Builder, node: OnnxNode, x: Value) -> Value:
    def mark_largest(rows: Value) -> Value:
        depth = compose.scalar(build, compose.size_of(build, rows, -1))
        largest = build(ops.ArgMax(-1, DType.INT32), rows)
        return build(ops.OneHot(), largest, depth, build.like(x, 1), build.like(x, 0))

    return _along_axis(build, node, x, mark_largest)


def _along_axis(
    build: Builder, node: OnnxNode, x: Value, on_rows: Callable[[Value], Value]
) -> Value:
    """Before opset 13, a row is all the axes from `axis` on."""
    axis = from_front(node["axis"], x.rank)
    if node.opset >= 13 or axis == x.rank - 1:
        return compose.move_axis(build, on_rows(compose.move_axis(build, x, axis, -1)), -1, axis)
    sizes = compose.sizes_of(build, x)
    rows = compose.reshape(build, x, [*sizes[:axis], compose.size_product(build, sizes[axis:])])
    return compose.reshape(build, on_rows(rows), sizes)

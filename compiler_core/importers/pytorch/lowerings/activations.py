"""Activations."""

from collections.abc import Callable

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import Operand, typed
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import activations
from compiler_core.nn.activations import scaled
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import as_scalar, per_channel
from compiler_core.nn.slicing import split
from compiler_core.ops import compose

# From here on, softplus(x) is x in float32.
_LINEAR_FROM = 15

_PLAIN: dict[str, Callable[[Builder, Value], Value]] = {
    "hardsigmoid": lambda build, x: activations.clipped_line(build, x, 1 / 6, 0.5),
    "hardswish": lambda build, x: build(ops.HardSwish(), x),
    "log_sigmoid": lambda build, x: build(ops.Neg(), compose.softplus(build, build(ops.Neg(), x))),
    "mish": activations.mish,
    "relu": activations.relu,
    "selu": activations.selu,
    "silu": activations.swish,
}


@lowers(*_PLAIN)
def plain(build: Builder, node: TorchNode, x: Value) -> Value:
    return _PLAIN[node.name](build, x)


@lowers("hardtanh", "relu6")
def hardtanh(
    build: Builder, node: TorchNode, x: Value, min_val: Operand = 0, max_val: Operand = 6
) -> Value:
    if x.dtype.is_float and (min_val, max_val) == (0, 6):
        return build(ops.Relu6(), x)
    return activations.clip(
        build, x, typed(build, min_val, x.dtype), typed(build, max_val, x.dtype)
    )


@lowers("gelu")
def gelu(build: Builder, node: TorchNode, x: Value, approximate: str) -> Value:
    return build(ops.Gelu(approximate == "tanh"), x)


@lowers("leaky_relu")
def leaky_relu(build: Builder, node: TorchNode, x: Value, negative_slope: float) -> Value:
    return build(ops.LeakyRelu(float(negative_slope)), x)


@lowers("rrelu", "rrelu_with_noise", "rrelu_with_noise_functional")
def rrelu(
    build: Builder, node: TorchNode, x: Value, lower: float, upper: float, noise: object = None
) -> Value:
    return build(ops.LeakyRelu((lower + upper) / 2), x)


@lowers("prelu")
def prelu(build: Builder, node: TorchNode, x: Value, weight: Value) -> Value:
    is_single = weight.shape in ((), (1,))
    slope = as_scalar(build, weight) if is_single else per_channel(build, weight, x.rank)
    return activations.prelu(build, x, slope)


@lowers("elu")
def elu(
    build: Builder, node: TorchNode, x: Value, alpha: float, scale: float, input_scale: float
) -> Value:
    if input_scale == 1:
        return scaled(build, activations.scaled_elu(build, x, alpha), scale)
    below = build(ops.Elu(), scaled(build, build(ops.Minimum(), x, 0), input_scale))
    return scaled(build, build(ops.Add(), build(ops.Relu(), x), scaled(build, below, alpha)), scale)


@lowers("celu")
def celu(build: Builder, node: TorchNode, x: Value, alpha: float) -> Value:
    return activations.celu(build, x, alpha)


@lowers("softplus")
def softplus(build: Builder, node: TorchNode, x: Value, beta: float, threshold: float) -> Value:
    steep = scaled(build, x, beta)
    result = scaled(build, compose.softplus(build, steep), 1 / beta)
    if threshold >= _LINEAR_FROM:
        return result
    return build(ops.Select(), build(ops.Greater(), steep, threshold), x, result)


@lowers("glu")
def gated_linear_unit(build: Builder, node: TorchNode, x: Value, dim: int) -> Value:
    values, gates = split(build, x, dim, [fixed(x.shape[dim], "an axis") // 2] * 2)
    return build(ops.Mul(), values, build(ops.Logistic(), gates))


@lowers("softmax", "_softmax", "log_softmax", "_log_softmax")
def softmax(
    build: Builder, node: TorchNode, x: Value, dim: int, half_to_float: bool = False
) -> Value:
    function = activations.log_softmax if "log" in node.name else activations.softmax
    x = typed(build, x, node.dtype)
    if x.rank == 0:
        return as_scalar(build, function(build, build(ops.ExpandDims(0), x)))
    return function(build, x, dim)

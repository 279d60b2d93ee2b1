"""Activations."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.common import choice
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import activations
from compiler_core.nn.sizes import from_front
from compiler_core.ops import compose

_PLAIN = {
    "Mish": activations.mish,
    "Relu": activations.relu,
    "Softplus": compose.softplus,
    "Softsign": activations.softsign,
}
_WITH_ALPHA = {"Celu": activations.celu, "Elu": activations.scaled_elu, "Swish": activations.swish}
_ALONG_AXIS = {
    "Hardmax": activations.hardmax,
    "LogSoftmax": activations.log_softmax,
    "Softmax": activations.softmax,
}


@lowers(*_PLAIN)
def plain(build: Builder, node: OnnxNode, x: Value) -> Value:
    return _PLAIN[node.op](build, x)


@lowers(*_WITH_ALPHA)
def with_alpha(build: Builder, node: OnnxNode, x: Value) -> Value:
    return _WITH_ALPHA[node.op](build, x, node["alpha"])


@lowers("LeakyRelu")
def leaky_relu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.LeakyRelu(node["alpha"]), x)


@lowers("PRelu")
def prelu(build: Builder, node: OnnxNode, x: Value, slope: Value) -> Value:
    return activations.prelu(build, x, slope)


@lowers("Selu")
def selu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return activations.selu(build, x, node["alpha"], node["gamma"])


@lowers("ThresholdedRelu")
def thresholded_relu(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.Select(), build(ops.Greater(), x, node.get("alpha", 1.0)), x, 0)


@lowers("HardSigmoid")
def hard_sigmoid(build: Builder, node: OnnxNode, x: Value) -> Value:
    return activations.clipped_line(build, x, node["alpha"], node["beta"])


@lowers("Gelu")
def gelu(build: Builder, node: OnnxNode, x: Value) -> Value:
    approximate = choice(node, "approximate", {"none": False, "tanh": True}, "none")
    return build(ops.Gelu(approximate=approximate), x)


@lowers("Clip")
def clip(
    build: Builder, node: OnnxNode, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    if node.opset < 11:
        low, high = (build.like(x, node[name]) for name in ("min", "max"))
    return activations.clip(build, x, low, high)


@lowers(*_ALONG_AXIS)
def along_axis(build: Builder, node: OnnxNode, x: Value) -> Value:
    """Before opset 13, a row is all the axes from `axis` on."""
    activation, axis = _ALONG_AXIS[node.op], from_front(node["axis"], x.rank)
    if node.opset >= 13 or axis == x.rank - 1:
        return activation(build, x, axis)
    sizes = compose.sizes_of(build, x)
    rows = compose.reshape(build, x, [*sizes[:axis], compose.size_product(build, sizes[axis:])])
    return compose.reshape(build, activation(build, rows, -1), sizes)

"""Normalizations, spelled out in arithmetic."""

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Value
from compiler_core.nn.batch_norm import batch_norm
from compiler_core.nn.local_norms import local_response_norm, lp_normalize
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import from_front, per_channel
from compiler_core.ops import compose


def _affine(build: Build, x: Value, scale: Value, bias: Value | None) -> Value:
    x = build(ops.Mul(), x, scale)
    return x if bias is None else build(ops.Add(), x, bias)


def _inverse_rms(build: Build, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    power = build(ops.Mean(axes, keep_dims=True), build(ops.Mul(), x, x))
    return build(ops.Rsqrt(), build(ops.Add(), power, epsilon))


def standardized(build: Build, x: Value, axes: tuple[int, ...], epsilon: float) -> list[Value]:
    """The result, the mean and the inverse of the standard deviation."""
    mean = build(ops.Mean(axes, keep_dims=True), x)
    centred = build(ops.Sub(), x, mean)
    inverse = _inverse_rms(build, centred, axes, epsilon)
    return [build(ops.Mul(), centred, inverse), mean, inverse]


@lowers("BatchNormalization")
def batch_normalization(build: Build, node: OnnxNode, x: Value, *statistics: Value) -> Value:
    node.ignore("momentum", "spatial")  # Without `spatial` the statistics have more axes.
    if node.get("training_mode") or node.wants(1):
        raise Unsupported("training_mode")
    scale, bias, mean, variance = statistics
    return batch_norm(build, x, scale, bias, mean, variance, node["epsilon"])


@lowers("InstanceNormalization")
def instance_normalization(build: Build, node: OnnxNode, x: Value, *affine: Value) -> Value:
    result, _, _ = standardized(build, x, tuple(range(2, x.rank)), node["epsilon"])
    return _affine(build, result, *(per_channel(build, part, x.rank) for part in affine))


@lowers("GroupNormalization")
def group_normalization(build: Build, node: OnnxNode, x: Value, *affine: Value) -> Value:
    """Scale and bias are per group before opset 21, and per channel from then on."""
    node.ignore("stash_type")
    batch, *rest = sizes = compose.sizes_of(build, x)
    groups = node["num_groups"]
    width = compose.size_product(build, [fixed(x.shape[1], "channels") // groups, *rest[1:]])
    rows = compose.reshape(build, x, [batch, groups, width])
    rows, _, _ = standardized(build, rows, (2,), node["epsilon"])
    if node.opset < 21:
        rows = _affine(build, rows, *(per_channel(build, part, 3) for part in affine))
        return compose.reshape(build, rows, sizes)
    result = compose.reshape(build, rows, sizes)
    return _affine(build, result, *(per_channel(build, part, x.rank) for part in affine))


def _trailing_axes(node: OnnxNode, x: Value) -> tuple[int, ...]:
    node.ignore("stash_type")
    return tuple(range(from_front(node.get("axis", -1), x.rank), x.rank))


@lowers("LayerNormalization")
def layer_normalization(
    build: Build, node: OnnxNode, x: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    result, *statistics = standardized(build, x, _trailing_axes(node, x), node.get("epsilon", 1e-5))
    return [_affine(build, result, scale, bias), *statistics]


@lowers("RMSNormalization")
def rms_normalization(build: Build, node: OnnxNode, x: Value, scale: Value) -> Value:
    inverse = _inverse_rms(build, x, _trailing_axes(node, x), node.get("epsilon", 1e-5))
    return build(ops.Mul(), build(ops.Mul(), x, inverse), scale)


@lowers("LpNormalization")
def lp_normalization(build: Build, node: OnnxNode, x: Value) -> Value:
    return lp_normalize(build, x, node["axis"], node["p"])


@lowers("LRN")
def local_response_normalization(build: Build, node: OnnxNode, x: Value) -> Value:
    return local_response_norm(build, x, node["size"], node["alpha"], node["beta"], node["bias"])

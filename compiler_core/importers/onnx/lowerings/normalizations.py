"""Normalizations."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Value
from compiler_core.nn import norms
from compiler_core.nn.batch_norm import batch_norm
from compiler_core.nn.local_norms import local_response_norm, lp_normalize
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import from_front


@lowers("BatchNormalization")
def batch_normalization(build: Build, node: OnnxNode, x: Value, *statistics: Value) -> Value:
    node.ignore("momentum", "spatial")  # Without `spatial` the statistics have more axes.
    if node.get("training_mode") or node.wants(1):
        raise Unsupported("training_mode")
    scale, bias, mean, variance = statistics
    return batch_norm(build, x, scale, bias, mean, variance, node["epsilon"])


@lowers("InstanceNormalization")
def instance_normalization(build: Build, node: OnnxNode, x: Value, *affine: Value) -> Value:
    return norms.instance_norm(build, x, 1, node["epsilon"], *affine)


@lowers("GroupNormalization")
def group_normalization(build: Build, node: OnnxNode, x: Value, *affine: Value) -> Value:
    """Scale and bias are per group before opset 21, and per channel from then on."""
    node.ignore("stash_type")
    groups, channels = node["num_groups"], fixed(x.shape[1], "channels")
    if node.opset < 21:
        group_of_channel = np.arange(channels, dtype=np.int32) * groups // channels
        affine = tuple(build(ops.Gather(), part, group_of_channel) for part in affine)
    return norms.group_norm(build, x, groups, 1, node["epsilon"], *affine)


def _trailing_axes(node: OnnxNode, x: Value) -> tuple[int, ...]:
    node.ignore("stash_type")
    return tuple(range(from_front(node.get("axis", -1), x.rank), x.rank))


@lowers("LayerNormalization")
def layer_normalization(
    build: Build, node: OnnxNode, x: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    axes, epsilon = _trailing_axes(node, x), node.get("epsilon", 1e-5)
    result = norms.layer_norm(build, x, axes, epsilon, scale, bias)
    if not (node.wants(1) or node.wants(2)):
        return [result]
    average = ops.Mean(axes, keep_dims=True)
    mean = build(average, x)
    centred = build(ops.Sub(), x, mean)
    variance = build(average, build(ops.Mul(), centred, centred))
    return [result, mean, build(ops.Rsqrt(), build(ops.Add(), variance, epsilon))]


@lowers("RMSNormalization")
def rms_normalization(build: Build, node: OnnxNode, x: Value, scale: Value) -> Value:
    return norms.rms_norm(build, x, _trailing_axes(node, x), node.get("epsilon", 1e-5), scale)


@lowers("LpNormalization")
def lp_normalization(build: Build, node: OnnxNode, x: Value) -> Value:
    return lp_normalize(build, x, node["axis"], node["p"])


@lowers("LRN")
def local_response_normalization(build: Build, node: OnnxNode, x: Value) -> Value:
    return local_response_norm(build, x, node["size"], node["alpha"], node["beta"], node["bias"])

"""Normalizations. The statistics that the native forms also give come from a decomposition."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import batch_norm, norms
from compiler_core.nn.reductions import reduced
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import from_front


@lowers("batch_norm", "native_batch_norm", "_native_batch_norm_legit")
@lowers("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
def normalize_batch(
    build: Builder,
    node: TorchNode,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
) -> Value:
    if training or running_mean is None or running_var is None:
        running_mean, running_var = batch_norm.batch_statistics(build, x)
    ones = np.ones(fixed(x.shape[1], "channels"))
    scale, offset = weight or build.like(x, ones), bias or build.like(x, 0 * ones)
    return batch_norm.batch_norm(build, x, scale, offset, running_mean, running_var, eps)


@lowers("instance_norm")
def instance_norm(
    build: Builder,
    node: TorchNode,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    eps: float,
) -> Value:
    if use_input_stats:
        return norms.instance_norm(build, x, 1, eps, weight, bias)
    return normalize_batch(build, node, x, weight, bias, eps, running_mean, running_var)


@lowers("layer_norm", "native_layer_norm")
def layer_norm(
    build: Builder,
    node: TorchNode,
    x: Value,
    normalized_shape: list[object],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Value:
    return norms.layer_norm(build, x, range(-len(normalized_shape), 0), eps, weight, bias)


@lowers("rms_norm", "_fused_rms_norm")
def rms_norm(
    build: Builder,
    node: TorchNode,
    x: Value,
    normalized_shape: list[object],
    weight: Value | None,
    eps: float | None,
) -> Value:
    is_double = node.meta.dtype.itemsize == 8
    epsilon = float(np.finfo(np.float64 if is_double else np.float32).eps) if eps is None else eps
    return norms.rms_norm(build, x, range(-len(normalized_shape), 0), epsilon, weight)


@lowers("group_norm")
def group_norm(
    build: Builder,
    node: TorchNode,
    x: Value,
    num_groups: int,
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Value:
    return norms.group_norm(build, x, num_groups, 1, eps, weight, bias)


@lowers("native_group_norm")
def native_group_norm(
    build: Builder,
    node: TorchNode,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    N: object,
    C: object,
    HxW: object,
    group: int,
    eps: float,
) -> Value:
    return norms.group_norm(build, x, group, 1, eps, weight, bias)


@lowers("_weight_norm", "_weight_norm_interface")
def weight_norm(build: Builder, node: TorchNode, v: Value, g: Value, dim: int) -> Value:
    """The norm is over all axes but `dim`. Here -1 stands for no axis."""
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != from_front(dim, v.rank)]
    squares = reduced(build, ops.Sum, build(ops.Mul(), v, v), axes, keep_dims=True)
    return build(ops.Mul(), v, build(ops.Div(), g, build(ops.Sqrt(), squares)))

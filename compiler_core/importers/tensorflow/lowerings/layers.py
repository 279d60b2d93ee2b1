"""Convolutions, pools, normalization and matrix products."""

from compiler_core import ops
from compiler_core.importers.registry import known_ints
from compiler_core.importers.tensorflow.lowerings.layout import Layout
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, Value, product
from compiler_core.nn.einsum import einsum
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose
from compiler_core.ops.rules import require_rank, same_dim


@lowers("Conv2D")
def conv_2d(b: Builder, node: TfNode, x: Value, hwio: Value) -> Value:
    layout, ohwi = Layout(b, node), b(ops.Transpose((3, 0, 1, 2)), hwio)
    return layout.leave(b(layout.convolution(ops.Conv2D), layout.padded(x), ohwi))


@lowers("Conv3D")
def conv_3d(b: Builder, node: TfNode, x: Value, kernel: Value) -> Value:
    layout = Layout(b, node)
    op, x = layout.convolution(ops.Conv3D), layout.enter(x)
    groups = x.shape[-1] // kernel.shape[3] if kernel.shape[3] else 1
    if not isinstance(groups, int) or groups <= 1:
        return layout.leave(b(op, x, kernel))
    inputs, kernels = (b.node(ops.Split(4, groups), [whole]).outputs for whole in (x, kernel))
    results = (b(op, *pair) for pair in zip(inputs, kernels, strict=True))
    return layout.leave(b(ops.Concat(4), *results))


@lowers("DepthwiseConv2dNative")
def depthwise_conv_2d(b: Builder, node: TfNode, x: Value, kernel: Value) -> Value:
    require_rank(kernel, 4, "kernel")
    layout, (height, width, *depth) = Layout(b, node), kernel.shape
    if (shape := compose.reshape_target((1, height, width, product(depth)))) is None:
        raise Unsupported("a kernel of open size")
    x = layout.padded(x)
    same_dim(x.shape[-1], depth[0], "the input's and the kernel's channels")
    kernel = b(ops.Reshape(), kernel, b.ints(shape))
    return layout.leave(b(layout.convolution(ops.DepthwiseConv2D), x, kernel))


@lowers("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, node: TfNode, x: Value, bias: Value) -> Value:
    return b(ops.Add(), x, Layout(b, node).along_channels(bias, x))


@lowers("MatMul")
def matmul(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return b(ops.BatchMatMul(node["transpose_a"], node["transpose_b"]), x, y)


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    if x.dtype is not y.dtype or ("Tout" in node.attributes and node.dtype("Tout") is not x.dtype):
        raise Unsupported("mixed types")
    return b(ops.BatchMatMul(node["adj_x"], node["adj_y"]), x, y)


@lowers("Einsum")
def contract(b: Builder, node: TfNode, *operands: Value) -> Value:
    return einsum(b, node["equation"], operands)


@lowers("MaxPool", "MaxPoolV2", "AvgPool")
def pool_2d(b: Builder, node: TfNode, x: Value, *sizes: Value) -> Value:
    layout = Layout(b, node)
    given = [known_ints(size, "a window") for size in sizes] or [node["ksize"], node["strides"]]
    window, stride = map(layout.spatial, given)
    x = layout.enter(x)
    if margins := layout.margins():
        x = b(ops.PadV2(), x, b.ints(margins), b.like(x, compose.lowest(x.dtype)))
    kind = ops.AveragePool2D if node.op == "AvgPool" else ops.MaxPool2D
    return layout.leave(b(kind(window=window, stride=stride, padding=layout.padding), x))


@lowers("MaxPool3D", "AvgPool3D")
def pool_3d(b: Builder, node: TfNode, x: Value) -> Value:
    """First each plane, then across the planes. A mean of equally large means is the mean."""
    require_rank(x, 5, "input")
    layout = Layout(b, node)
    kind = ops.AveragePool2D if node.op == "AvgPool3D" else ops.MaxPool2D
    window, stride, x = (
        layout.spatial(node["ksize"]),
        layout.spatial(node["strides"]),
        layout.enter(x),
    )
    batch, depth, *image = compose.sizes_of(b, x)
    planes = compose.reshape(b, x, [compose.size_product(b, [batch, depth]), *image])
    planes = b(kind(window=window[1:], stride=stride[1:], padding=layout.padding), planes)
    _, height, width, channels = compose.sizes_of(b, planes)
    area = compose.size_product(b, [height, width])
    across = kind(window=(window[0], 1), stride=(stride[0], 1), padding=layout.padding)
    y = b(across, compose.reshape(b, planes, [batch, depth, area, channels]))
    sizes = [batch, compose.size_of(b, y, 1), height, width, channels]
    return layout.leave(compose.reshape(b, y, sizes))


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    b: Builder, node: TfNode, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> Value:
    layout = Layout(b, node)
    if node["is_training"]:  # It then normalizes by the statistics of the batch at hand.
        channel_axis = 1 if layout.channels_first else x.rank - 1
        over_batch = ops.Mean(tuple(axis for axis in range(x.rank) if axis != channel_axis))
        mean = b(over_batch, x)
        variance = b(over_batch, b(ops.SquaredDifference(), x, layout.along_channels(mean, x)))
    spread = b(ops.Rsqrt(), b(ops.Add(), variance, b.like(variance, node["epsilon"])))
    factor = b(ops.Mul(), scale, spread)
    shift = b(ops.Sub(), offset, b(ops.Mul(), mean, factor))
    scaled = b(ops.Mul(), x, layout.along_channels(factor, x))
    return b(ops.Add(), scaled, layout.along_channels(shift, x))


@lowers("LRN")
def local_response_normalization(b: Builder, node: TfNode, x: Value) -> Value:
    attributes = (node[key] for key in ("depth_radius", "bias", "alpha", "beta"))
    return b(ops.LocalResponseNormalization(*attributes), x)

"""Convolutions, pools, normalization, matrix products and resizes."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.registry import Unsupported, known_ints
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, ShapeError, Value, is_static, product
from compiler_core.ops import compose
from compiler_core.ops.rules import require_rank, same_dim


class _Layout:
    """Takes a node's tensors and per-axis attributes to channels-last, and its result back."""

    def __init__(self, b: Builder, node: TfNode) -> None:
        self.b, self.node = b, node
        data_format = node.get("data_format", "NHWC")
        if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
            raise Unsupported(f"the layout {data_format!r}")
        self.channels_first = data_format.startswith("NC")

    def enter(self, x: Value) -> Value:
        return compose.to_channels_last(self.b, x) if self.channels_first else x

    def leave(self, y: Value) -> Value:
        return compose.to_channels_first(self.b, y) if self.channels_first else y

    def spatial(self, per_axis: Sequence[int]) -> tuple[int, ...]:
        batch, *rest = per_axis
        channel = rest.pop(0 if self.channels_first else -1)
        if (batch, channel) != (1, 1):
            raise Unsupported("a window or stride over the batch or the channels")
        return tuple(rest)

    def margins(self) -> list[list[int]] | None:
        """Explicit paddings, [before, after] for each channels-last axis."""
        if self.node["padding"] != "EXPLICIT":
            return None
        flat = self.node["explicit_paddings"]
        pairs = [flat[i : i + 2] for i in range(0, len(flat), 2)]
        return [pairs[0], *pairs[2:], pairs[1]] if self.channels_first else pairs

    def padded(self, x: Value) -> Value:
        margins = self.margins()
        return self.b(ops.Pad(), self.enter(x), self.b.ints(margins)) if margins else self.enter(x)

    @property
    def padding(self) -> ops.Padding:
        return ops.Padding.SAME if self.node["padding"] == "SAME" else ops.Padding.VALID

    def convolution(self, kind: type[ops.Convolution]) -> ops.Convolution:
        stride, dilation = self.spatial(self.node["strides"]), self.spatial(self.node["dilations"])
        return kind(padding=self.padding, stride=stride, dilation=dilation)

    def along_channels(self, vector: Value, x: Value) -> Value:
        """A per-channel vector, shaped to broadcast against x."""
        require_rank(vector, 1, "per-channel input")
        channels = x.shape[1 if self.channels_first else -1]
        if (length := vector.shape[0]) != channels and is_static((length, channels)):
            raise ShapeError(f"the bias has {length} elements, but the depth is {channels}")
        if not self.channels_first or x.rank == 2:
            return vector
        return self.b(ops.Reshape(), vector, self.b.ints([-1] + [1] * (x.rank - 2)))


@lowers("Conv2D")
def conv_2d(b: Builder, node: TfNode, x: Value, hwio: Value) -> Value:
    layout, ohwi = _Layout(b, node), b(ops.Transpose((3, 0, 1, 2)), hwio)
    return layout.leave(b(layout.convolution(ops.Conv2D), layout.padded(x), ohwi))


@lowers("Conv3D")
def conv_3d(b: Builder, node: TfNode, x: Value, kernel: Value) -> Value:
    layout = _Layout(b, node)
    return layout.leave(b(layout.convolution(ops.Conv3D), layout.enter(x), kernel))


@lowers("DepthwiseConv2dNative")
def depthwise_conv_2d(b: Builder, node: TfNode, x: Value, kernel: Value) -> Value:
    require_rank(kernel, 4, "kernel")
    layout, (height, width, *depth) = _Layout(b, node), kernel.shape
    if (shape := compose.reshape_target((1, height, width, product(depth)))) is None:
        raise Unsupported("a kernel of open size")
    x = layout.padded(x)
    same_dim(x.shape[-1], depth[0], "the input's and the kernel's channels")
    kernel = b(ops.Reshape(), kernel, b.ints(shape))
    return layout.leave(b(layout.convolution(ops.DepthwiseConv2D), x, kernel))


@lowers("Conv2DBackpropInput")
def transposed_conv_2d(b: Builder, node: TfNode, shape: Value, hwoi: Value, x: Value) -> Value:
    layout = _Layout(b, node)
    x, ohwi = layout.enter(x), b(ops.Transpose((2, 0, 1, 3)), hwoi)
    if layout.margins():
        raise Unsupported("explicit padding")
    if layout.spatial(node["dilations"]) != (1, 1):
        raise Unsupported("dilation")
    if shape.shape != (4,):
        raise Unsupported("an output shape that leaves out the batch")
    if layout.channels_first:
        shape = b(ops.Gather(), shape, b.ints([0, 2, 3, 1]))
    op = ops.TransposeConv(padding=layout.padding, stride=layout.spatial(node["strides"]))
    return layout.leave(b(op, x, ohwi, shape))


@lowers("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, node: TfNode, x: Value, bias: Value) -> Value:
    return b(ops.Add(), x, _Layout(b, node).along_channels(bias, x))


@lowers("MatMul")
def matmul(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return b(ops.BatchMatMul(node["transpose_a"], node["transpose_b"]), x, y)


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    if x.dtype is not y.dtype or ("Tout" in node.attributes and node.dtype("Tout") is not x.dtype):
        raise Unsupported("mixed types")
    return b(ops.BatchMatMul(node["adj_x"], node["adj_y"]), x, y)


@lowers("MaxPool", "MaxPoolV2", "AvgPool")
def pool_2d(b: Builder, node: TfNode, x: Value, *sizes: Value) -> Value:
    layout = _Layout(b, node)
    given = [known_ints(size, "a window") for size in sizes] or [node["ksize"], node["strides"]]
    window, stride = map(layout.spatial, given)
    x = layout.enter(x)
    if margins := layout.margins():
        x = b(ops.PadV2(), x, b.ints(margins), b.like(x, compose.lowest(x.dtype)))
    kind = ops.AveragePool2D if node.op == "AvgPool" else ops.MaxPool2D
    return layout.leave(b(kind(window=window, stride=stride, padding=layout.padding), x))


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    b: Builder, node: TfNode, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> Value:
    layout = _Layout(b, node)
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


@lowers("ResizeBilinear", "ResizeNearestNeighbor")
def resize(b: Builder, node: TfNode, x: Value, size: Value) -> Value:
    corners, centers = node["align_corners"], node["half_pixel_centers"]
    if node.op == "ResizeBilinear":
        return b(ops.ResizeBilinear(corners, centers), compose.cast(b, x, DType.FLOAT32), size)
    return b(ops.ResizeNearestNeighbor(corners, centers), x, size)


@lowers("DepthToSpace", "SpaceToDepth")
def move_blocks(b: Builder, node: TfNode, x: Value) -> Value:
    layout = _Layout(b, node)
    kind = ops.DepthToSpace if node.op == "DepthToSpace" else ops.SpaceToDepth
    return layout.leave(b(kind(node["block_size"]), layout.enter(x)))


@lowers("SpaceToBatchND", "BatchToSpaceND")
def move_batch(b: Builder, node: TfNode, x: Value, block: Value, margins: Value) -> Value:
    if x.rank not in (3, 4) or block.shape != (x.rank - 2,):
        raise Unsupported("blocks other than over the one or two axes between batch and channels")
    kind = ops.SpaceToBatchND if node.op == "SpaceToBatchND" else ops.BatchToSpaceND
    return b(kind(), x, compose.int32(b, block), compose.int32(b, margins))

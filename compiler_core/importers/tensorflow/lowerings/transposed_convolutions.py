"""Transposed convolutions, which TensorFlow spells as the gradients of plain ones."""

from compiler_core import ops
from compiler_core.importers.tensorflow.lowerings.layout import Layout
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.padding import spread_out
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import crop_axes
from compiler_core.ops import compose
from compiler_core.ops.rules import require, require_rank


@lowers("Conv2DBackpropInput")
def transposed_conv_2d(b: Builder, node: TfNode, shape: Value, hwoi: Value, x: Value) -> Value:
    require_rank(hwoi, 4, "kernel")
    layout = Layout(b, node)
    x, ohwi = layout.enter(x), b(ops.Transpose((2, 0, 1, 3)), hwoi)
    for axis, rate in enumerate(layout.spatial(node["dilations"]), 1):
        ohwi = _dilated(b, ohwi, axis, rate)
    if shape.shape == (2,):
        space = [compose.element(b, shape, index) for index in range(2)]
        shape = compose.vector(b, [compose.size_of(b, x, 0), *space, compose.size_of(b, ohwi, 0)])
    else:
        shape = _channels_last(b, layout, shape, 4)
    op = ops.TransposeConv(padding=layout.padding, stride=layout.spatial(node["strides"]))
    margins = layout.margins()
    if not margins:
        return layout.leave(b(op, x, ohwi, shape))
    whole = b(op, x, ohwi, b(ops.Add(), shape, b.ints(map(sum, margins))))
    return layout.leave(b(ops.Slice(), whole, b.ints(before for before, _ in margins), shape))


@lowers("Conv3DBackpropInputV2")
def transposed_conv_3d(b: Builder, node: TfNode, shape: Value, kernel: Value, x: Value) -> Value:
    layout = Layout(b, node)
    stride, dilation = layout.spatial(node["strides"]), layout.spatial(node["dilations"])
    op = ops.TransposeConv3D(padding=layout.padding, stride=stride, dilation=dilation)
    shape = _channels_last(b, layout, compose.int32(b, shape), 5)
    return layout.leave(b(op, layout.enter(x), kernel, shape))


def _channels_last(b: Builder, layout: Layout, shape: Value, rank: int) -> Value:
    require(shape.shape == (rank,), f"the output shape must have {rank} elements")
    if not layout.channels_first:
        return shape
    return b(ops.Gather(), shape, b.ints([0, *range(2, rank), 1]))


def _dilated(b: Builder, kernel: Value, axis: int, rate: int) -> Value:
    """With zeros between its taps, as TRANSPOSE_CONV has no dilation."""
    if rate == 1:
        return kernel
    length = fixed(kernel.shape[axis], "dilation, and a kernel")
    reach = (length - 1) * rate + 1
    return crop_axes(b, spread_out(b, kernel, axis, rate), {axis: (0, reach)})

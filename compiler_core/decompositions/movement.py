"""Operators that move, repeat or pick elements, in others that do."""

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import (
    static_shape,
)
from compiler_core.ir import (
    DType,
    Node,
    Value,
)
from compiler_core.ir.costs import element_count
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter

# Up to here, float32 holds every integer.
_EXACT = 2**24

_MOST_AXES_OF_A_PRODUCT = 6


@decomposition(ops.Identity)
def identity_as_reshape(node: Node, edit: Rewriter) -> Declined | None:
    """A reshape that changes nothing."""
    edit.replace(node.output, compose.reshape_like(edit, node.inputs[0], node.inputs[0]))
    return None


@decomposition(ops.Reverse, on_request=True)
def reverse_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """One reversal for each axis."""
    assert isinstance(node.op, ops.Reverse)
    if len(node.op.axes) != 1:
        x = node.inputs[0] if node.op.axes else edit(ops.Identity(), node.inputs[0])
        for axis in node.op.axes:
            x = edit(ops.Reverse((axis,)), x)
        edit.replace(node.output, x)
    return None


@decomposition(ops.Unpack)
def unpack_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """A GATHER for each part."""
    assert isinstance(node.op, ops.Unpack)
    for index, part in enumerate(node.outputs):
        edit.replace(part, edit(ops.Gather(node.op.axis), node.inputs[0], edit.ints(index)))
    return None


@decomposition(ops.Split)
def split_by_sizes(node: Node, edit: Rewriter) -> Declined | None:
    """A SPLIT_V into equal parts."""
    assert isinstance(node.op, ops.Split)
    (x,), axis, count = node.inputs, node.op.axis, node.op.num_splits
    whole = compose.size_of(edit, x, axis)
    part = whole // count if isinstance(whole, int) else edit(ops.Div(), whole, edit.ints(count))
    edit.rebuild(node, ops.SplitV(axis, count), [x, compose.vector(edit, [part] * count)])
    return None


@decomposition(ops.BroadcastTo, needs=Needs.FLOAT)
def broadcast_by_multiplying(node: Node, edit: Rewriter) -> Declined | None:
    """x · fill(shape, 1)"""
    x, shape = node.inputs
    if node.output.rank > _MOST_AXES_OF_A_PRODUCT:
        return Declined("a product of so many axes would itself need a broadcast")
    edit.replace(node.output, edit(ops.Mul(), x, edit(ops.Fill(), shape, edit.like(x, 1))))
    return None


@decomposition(ops.BroadcastArgs, on_request=True)
def broadcast_shapes_by_selecting(node: Node, edit: Rewriter) -> Declined | None:
    """select(a = 1, b, a), with ones before the shorter shape."""
    (rank,) = static_shape(node.output)

    def lengthened(shape: Value) -> Value:
        missing = rank - static_shape(shape)[0]
        return edit(ops.Concat(0), edit.like(shape, [1] * missing), shape) if missing else shape

    a, b = map(lengthened, node.inputs)
    edit.rebuild(node, ops.Select(), [edit(ops.Equal(), a, edit.like(a, 1)), b, a])
    return None


@decomposition(ops.DynamicUpdateSlice, needs=Needs.UNQUANTIZED, on_request=True)
def update_by_selecting(node: Node, edit: Rewriter) -> Declined | None:
    """The box is padded to the whole, and so are ones that mark its place."""
    x, box, start = node.inputs
    box_shape = compose.shape_of(edit, box)
    room = edit(ops.Sub(), compose.shape_of(edit, x), box_shape)
    before = edit(ops.Maximum(), compose.int32(edit, start), edit.ints(0))
    before = edit(ops.Minimum(), before, room)
    margins = edit(ops.Pack(1), before, edit(ops.Sub(), room, before))
    marks = edit(ops.Pad(), edit(ops.Fill(), box_shape, edit.ints(1)), margins)
    is_inside = edit(ops.Equal(), marks, edit.ints(1))
    edit.rebuild(node, ops.Select(), [is_inside, edit(ops.Pad(), box, margins), x])
    return None


@decomposition(ops.Fill, needs=Needs.STATIC, on_request=True)
def fill_by_broadcasting(node: Node, edit: Rewriter) -> Declined | None:
    """A broadcast of the one value."""
    edit.rebuild(node, ops.BroadcastTo(), [node.inputs[1], edit.ints(static_shape(node.output))])
    return None


@decomposition(ops.Select, needs=Needs.STATIC, on_request=True)
def broadcast_for_select(node: Node, edit: Rewriter) -> Declined | None:
    """All three inputs take the result's shape first."""
    size, shape = element_count(node.output), static_shape(node.output)
    if any(element_count(x) != size for x in node.inputs):
        inputs = [
            x if element_count(x) == size else edit(ops.BroadcastTo(), x, edit.ints(shape))
            for x in node.inputs
        ]
        edit.rebuild(node, inputs=inputs)
    return None


@decomposition(ops.MirrorPad, needs=Needs.STATIC)
def mirror_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """A GATHER on each padded axis."""
    x, paddings = node.inputs
    if paddings.data is None:
        return Declined("the paddings are not constant")
    for axis, margins in enumerate(paddings.data.reshape(-1, 1, 2)):
        if margins.any():
            indices = node.op.evaluate(np.arange(static_shape(x)[axis], dtype=np.int32), margins)
            x = edit(ops.Gather(axis), x, np.asarray(indices))
    edit.rebuild(node, ops.Identity(), [x])
    return None


@decomposition(ops.OneHot, needs=Needs.STATIC)
def one_hot_by_comparing(node: Node, edit: Rewriter) -> Declined | None:
    """select(indices = 0, 1, 2..., on, off)"""
    assert isinstance(node.op, ops.OneHot)
    (indices, _, on, off), shape, axis = node.inputs, static_shape(node.output), node.op.axis
    if shape[axis] <= 2**24:
        # Exact for every index that can match, and some runtimes reshape only floats.
        indices = edit(ops.Cast(DType.FLOAT32), indices)
    places = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
    hits = edit(ops.Equal(), edit(ops.ExpandDims(axis), indices), edit.like(indices, places))
    edit.rebuild(node, ops.Select(), [hits, on, off])
    return None


@decomposition(ops.Slice, needs=Needs.STATIC)
def slice_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """A window whose start is computed is a GATHER on each axis that it cuts."""
    x, begin, _ = node.inputs
    if begin.data is not None:
        return None
    for axis, (whole, size) in enumerate(
        zip(static_shape(x), static_shape(node.output), strict=True)
    ):
        if size != whole:
            start = edit(ops.Slice(), begin, edit.ints([axis]), edit.ints([1]))
            x = edit(ops.Gather(axis), x, edit(ops.Add(), start, edit.like(start, range(size))))
    edit.rebuild(node, ops.Identity(), [x])
    return None


@decomposition(ops.ReverseSequence, needs=Needs.STATIC)
def reverse_sequence_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """Step i reads step length - 1 - i, or itself if that is negative."""
    assert isinstance(node.op, ops.ReverseSequence)
    (x, lengths), leading = node.inputs, (node.op.batch_dim, node.op.seq_dim)
    perm = (*leading, *(axis for axis in range(x.rank) if axis not in leading))
    steps = np.arange(static_shape(x)[node.op.seq_dim])
    mirrored = edit(ops.Sub(), edit(ops.ExpandDims(1), lengths), edit.like(lengths, steps + 1))
    is_past = edit(ops.Less(), mirrored, edit.like(lengths, 0))
    indices = edit(ops.Select(), is_past, edit.like(lengths, steps), mirrored)
    picked = edit(ops.Gather(1, 1), edit(ops.Transpose(perm), x), indices)
    edit.rebuild(node, ops.Transpose(tuple(map(perm.index, range(x.rank)))), [picked])
    return None


@decomposition(ops.Resize, needs=Needs.FLOAT | Needs.STATIC)
def resize_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """Rows and then columns are picked, or blended from two picks."""
    op, x = node.op, node.inputs[0]
    assert isinstance(op, ops.Resize)
    for axis in (1, 2):
        before, after = static_shape(x)[axis], static_shape(node.output)[axis]
        if before >= _EXACT:
            return Declined("the image is too large")
        ends = int(op.align_corners and after > 1)
        half = np.float32(0.5 * op.half_pixel_centers)
        scale = np.float32(before - ends) / np.float32(after - ends)
        places = (np.arange(after, dtype=np.float32) + half) * scale
        if isinstance(op, ops.ResizeNearestNeighbor):
            nearest = np.floor(places + 0.5 * op.align_corners).clip(0, before - 1)
            x = edit(ops.Gather(axis), x, nearest.astype(np.int32))
            continue
        places = (places - half).clip(0, before - 1)
        low, high = (
            edit(ops.Gather(axis), x, side(places).astype(np.int32)) for side in (np.floor, np.ceil)
        )
        share = (places % 1).reshape(-1, *[1] * (3 - axis))
        x = edit(ops.Add(), edit(ops.Mul(), low, 1 - share), edit(ops.Mul(), high, share))
    edit.replace(node.output, x)
    return None

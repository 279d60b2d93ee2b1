"""Picking, cutting and joining elements, with one vector of indices or with plain slices."""

import math
from itertools import accumulate

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import aligned, static_shape
from compiler_core.ir import Builder, DType, Node, Value
from compiler_core.ops import compose
from compiler_core.ops.compose import reshape
from compiler_core.rewrite import Declined, Rewriter


@decomposition(ops.Gather, needs=Needs.STATIC, on_request=True)
def gather_by_vector(node: Node, edit: Rewriter) -> Declined | None:
    """The indices are flattened. With batch axes, each item's rows follow those of the last."""
    assert isinstance(node.op, ops.Gather)
    (x, indices), axis, paired = node.inputs, node.op.axis, node.op.batch_dims
    if indices.rank == 1 and not paired:
        return None
    if not paired:
        picked = edit.variant(node, inputs=[x, reshape(edit, indices, [_count(indices)])]).output
        edit.replace(node.output, reshape(edit, picked, static_shape(node.output)))
        return None
    shape = static_shape(x)
    items, between, size = math.prod(shape[:paired]), math.prod(shape[paired:axis]), shape[axis]
    starts = edit.like(indices, np.arange(items * between).reshape(1, items, between, 1) * size)
    places = edit(
        ops.Add(), reshape(edit, indices, (1, items, 1, _count(indices) // items)), starts
    )
    _replace_by_rows(edit, node, reshape(edit, x, (items * between * size, -1)), places)
    return None


@decomposition(ops.GatherNd, needs=Needs.STATIC, on_request=True)
def gather_by_flat_index(node: Node, edit: Rewriter) -> Declined | None:
    """The axes that the coordinates index become one."""
    x, coordinates = node.inputs
    indexed = static_shape(x)[: static_shape(coordinates)[-1]]
    if not indexed or coordinates.dtype is not DType.INT32:
        return Declined("the coordinates are empty, or not int32")
    strides = [math.prod(indexed[axis + 1 :]) for axis in range(len(indexed))]
    places = reshape(edit, coordinates, (1, 1, -1, len(indexed)))
    if len(indexed) > 1:
        places = edit(
            ops.Sum((3,), True), edit(ops.Mul(), places, edit.like(places, [[[strides]]]))
        )
    _replace_by_rows(edit, node, reshape(edit, x, (math.prod(indexed), -1)), places)
    return None


def _replace_by_rows(edit: Rewriter, node: Node, table: Value, places: Value) -> None:
    rows = edit.variant(node, ops.Gather(), [table, reshape(edit, places, [_count(places)])])
    edit.replace(node.output, reshape(edit, rows.output, static_shape(node.output)))


def _count(x: Value) -> int:
    return math.prod(static_shape(x))


@decomposition(ops.Reverse, needs=Needs.STATIC, on_request=True)
def reverse_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """A GATHER on each reversed axis."""
    assert isinstance(node.op, ops.Reverse)
    (x,) = node.inputs
    for axis in node.op.axes:
        x = edit(ops.Gather(axis), x, edit.ints(reversed(range(static_shape(x)[axis]))))
    edit.rebuild(node, ops.Identity(), [x])
    return None


@decomposition(ops.StridedSlice, needs=Needs.STATIC, on_request=True)
def slice_forwards(node: Node, edit: Rewriter) -> Declined | None:
    """With bounds inside the tensor and positive steps. Reversing and dropping axes come after."""
    assert isinstance(node.op, ops.StridedSlice)
    x, *bounds = node.inputs
    if len(known := [each.data.tolist() for each in bounds if each.data is not None]) < 3:
        return Declined("the bounds are not constant")
    taken = []
    for axis, (size, first, last, step) in enumerate(zip(static_shape(x), *known, strict=True)):
        is_index = node.op.shrink_axis_mask >> axis & 1
        cut = (
            slice(first, first + 1 or None)
            if is_index
            else node.op.slice_of(axis, first, last, step)
        )
        taken.append(range(size)[cut])
    if not all(taken):
        return None
    cuts = [(min(each), max(each) + 1, abs(each.step)) for each in taken]
    result = edit(ops.StridedSlice(), x, *map(edit.ints, zip(*cuts, strict=True)))
    for axis, each in enumerate(taken):
        if each.step < 0 and len(each) > 1:
            result = edit(ops.Reverse((axis,)), result)
    edit.replace(node.output, reshape(edit, result, static_shape(node.output)))
    return None


@decomposition(ops.Split, ops.SplitV, ops.Unpack, needs=Needs.STATIC, on_request=True)
def split_by_slicing(node: Node, edit: Rewriter) -> Declined | None:
    """A slice for each part."""
    assert isinstance(node.op, ops.Split | ops.SplitV | ops.Unpack)
    x, axis, drops_axis = node.inputs[0], node.op.axis, isinstance(node.op, ops.Unpack)
    lengths = [1 if drops_axis else static_shape(y)[axis] for y in node.outputs]
    for y, end, length in zip(node.outputs, accumulate(lengths), lengths, strict=True):
        edit.replace(y, reshape(edit, _cut(edit, x, axis, end - length, end), static_shape(y)))
    return None


def _cut(build: Builder, x: Value, axis: int, start: int, end: int) -> Value:
    begin, size = [0] * x.rank, list(static_shape(x))
    begin[axis], size[axis] = start, end - start
    return build(ops.Slice(), x, build.ints(begin), build.ints(size))


@decomposition(ops.Pack, needs=Needs.STATIC, on_request=True)
def pack_by_joining(node: Node, edit: Rewriter) -> Declined | None:
    """The parts are joined as [before, 1, after]."""
    assert isinstance(node.op, ops.Pack)
    shape, axis = static_shape(node.inputs[0]), node.op.axis
    folded = math.prod(shape[:axis]), 1, math.prod(shape[axis:])
    joined = edit.variant(node, ops.Concat(1), [reshape(edit, x, folded) for x in node.inputs])
    edit.replace(node.output, reshape(edit, joined.output, static_shape(node.output)))
    return None


@decomposition(ops.Pad, ops.PadV2, needs=Needs.STATIC | Needs.UNQUANTIZED, on_request=True)
def pad_by_joining(node: Node, edit: Rewriter) -> Declined | None:
    """The margins are tensors of their own."""
    x, margins, *fill = node.inputs
    if margins.data is None:
        return Declined("the margins are not constant")
    number = reshape(edit, fill[0], ()) if fill else edit.like(x, 0)
    for axis, (before, after) in enumerate(margins.data.tolist()):
        x = _between(edit, x, axis, number, before, after)
    edit.rebuild(node, ops.Identity(), [x])
    return None


def _between(build: Builder, x: Value, axis: int, number: Value, before: int, after: int) -> Value:
    def margin(length: int) -> list[Value]:
        shape = [length if at == axis else size for at, size in enumerate(static_shape(x))]
        return [build(ops.BroadcastTo(), number, build.ints(shape))] if length else []

    return build(ops.Concat(axis), *margin(before), x, *margin(after)) if before or after else x


@decomposition(ops.DynamicUpdateSlice, needs=Needs.STATIC | Needs.UNQUANTIZED, on_request=True)
def update_by_joining(node: Node, edit: Rewriter) -> Declined | None:
    """At a constant place, what lies around the box is joined to it, one axis after the other."""
    x, box, start = node.inputs
    if start.data is None:
        return None

    def updated(whole: Value, axis: int) -> Value:
        if axis == x.rank:
            return box
        size, length = static_shape(whole)[axis], static_shape(box)[axis]
        if size == length:
            return updated(whole, axis + 1)
        first = min(max(places[axis], 0), size - length)
        middle = updated(_cut(edit, whole, axis, first, first + length), axis + 1)
        before = [_cut(edit, whole, axis, 0, first)] if first else []
        after = [_cut(edit, whole, axis, first + length, size)] if first + length < size else []
        return edit(ops.Concat(axis), *before, middle, *after)

    places = start.data.tolist()
    edit.rebuild(node, ops.Identity(), [updated(x, 0)])
    return None


@decomposition(ops.BroadcastTo, needs=Needs.STATIC, on_request=True)
def broadcast_by_tiling(node: Node, edit: Rewriter) -> Declined | None:
    """A TILE."""
    x, full = node.inputs[0], static_shape(node.output)
    own = aligned(static_shape(x), len(full))
    if own == full:
        edit.rebuild(node, ops.Reshape(), [x, edit.ints(full)])
    else:
        repeats = [size if had == 1 else 1 for had, size in zip(own, full, strict=True)]
        edit.rebuild(node, ops.Tile(), [reshape(edit, x, own), edit.ints(repeats)])
    return None


@decomposition(ops.Tile, on_request=True)
def tile_bools_as_integers(node: Node, edit: Rewriter) -> Declined | None:
    """Cast before and after."""
    x, repeats = node.inputs
    if x.dtype is DType.BOOL:
        tiled = edit(ops.Tile(), compose.cast(edit, x, DType.INT32), repeats)
        edit.replace(node.output, compose.cast(edit, tiled, DType.BOOL))
    return None


@decomposition(ops.Cumsum, needs=Needs.STATIC | Needs.UNQUANTIZED, on_request=True)
def cumsum_by_doubling(node: Node, edit: Rewriter) -> Declined | None:
    """Each step adds the sums so far, shifted twice as far as in the step before."""
    assert isinstance(node.op, ops.Cumsum)
    (x,), axis, backwards = node.inputs, node.op.axis, node.op.reverse
    size, zero = static_shape(x)[axis], edit.like(x, 0)

    def shifted(sums: Value, by: int) -> Value:
        if backwards:
            return _between(edit, _cut(edit, sums, axis, by, size), axis, zero, 0, by)
        return _between(edit, _cut(edit, sums, axis, 0, size - by), axis, zero, by, 0)

    if node.op.exclusive:
        x = shifted(x, 1) if size > 1 else edit.like(x, np.zeros(static_shape(x)))
    for step in range((size - 1).bit_length()):
        x = edit(ops.Add(), x, shifted(x, 2**step))
    edit.rebuild(node, ops.Identity(), [x])
    return None


@decomposition(ops.TopK, needs=Needs.STATIC, on_request=True)
def pad_before_top_k(node: Node, edit: Rewriter) -> Declined | None:
    """The last axis grows to a multiple of 4, by elements that never win."""
    x, count = node.inputs
    if x.dtype is DType.FLOAT32 and (spare := -static_shape(x)[-1] % 4):
        padded = _between(edit, x, x.rank - 1, edit.like(x, -np.inf), 0, spare)
        edit.rebuild(node, inputs=[padded, count])
    return None


@decomposition(ops.ArgMin, needs=Needs.UNQUANTIZED, on_request=True)
def arg_min_by_negating(node: Node, edit: Rewriter) -> Declined | None:
    """argmax(-x), or argmax(-1 - x) for integers, which cannot overflow."""
    assert isinstance(node.op, ops.ArgMin)
    (x,) = node.inputs
    if x.dtype in (DType.FLOAT32, DType.INT32):
        mirrored = edit(ops.Neg(), x) if x.dtype.is_float else edit(ops.Sub(), -1, x)
        edit.rebuild(node, ops.ArgMax(node.op.axis, node.op.output_type), [mirrored])
    return None

"""Reading and replacing parts of an axis."""

from collections.abc import Callable, Sequence

import numpy as np

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import (
    broadcast_like,
    dim_of,
    number,
    reshaped,
    size_of,
    sizes_of,
)
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.importers.pytorch.program import examples
from compiler_core.ir import Builder, ShapeError, Value, is_static
from compiler_core.nn import dft, slicing
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.scatter import scatter_nd
from compiler_core.nn.sizes import combine, crop_axes, from_front, positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size
from compiler_core.ops.rules import is_never_negative

# PyTorch spells "to the end" as the largest int64.
_FAR = 2**30


@lowers("slice", "slice_copy")
def slice_(
    build: Builder,
    node: TorchNode,
    x: Value,
    dim: int,
    start: Size | None,
    end: Size | None,
    step: Size,
) -> Value:
    axis = from_front(dim, x.rank)
    is_open = isinstance(start, Value) or isinstance(end, Value) or not is_static((x.shape[axis],))
    if is_open and step == 1 and (span := _unclamped_span(build, node, x, axis, start, end)):
        is_whole = span[0] == 0 and dim_of(span[1]) == x.shape[axis]
        return x if is_whole else crop_axes(build, x, {axis: span})
    return slicing.sliced(build, x, {axis: slice(start, end, step)})


def _unclamped_span(
    build: Builder, node: TorchNode, x: Value, axis: int, start: Size | None, end: Size | None
) -> tuple[Size, Size] | None:
    """The start and the length, if the export has shown that the bounds lie within the axis. The
    length is then a formula, where clamping would make it unknown."""
    size = size_of(build, x, axis)

    def from_start(bound: Size) -> Size:
        counts_back = is_never_negative(-dim_of(bound) - 1)
        return combine(build, ops.Add(), size, bound) if counts_back else bound

    bounds = [start or 0, size if end is None or (isinstance(end, int) and end >= _FAR) else end]
    # The export takes every open size for 2 or more, and we also take 1.
    if not isinstance(size, int) and any(isinstance(n, int) and abs(n) > 1 for n in bounds):
        return None
    first, last = map(from_start, bounds)
    length = combine(build, ops.Sub(), last, first) if first != 0 else last
    is_stated = dim_of(length) == node.stated_size(axis)
    has_sign = all(is_never_negative(dim_of(n)) or isinstance(n, int) for n in bounds)
    return (first, length) if is_stated and has_sign else None


@lowers("narrow", "narrow_copy")
def narrow(build: Builder, node: TorchNode, x: Value, dim: int, start: Size, length: Size) -> Value:
    axis = from_front(dim, x.rank)
    first = _counted_from_front(build, compose.int32(build, compose.scalar(build, start)), x, axis)
    return crop_axes(build, x, {axis: (first, length)})


def _counted_from_front(build: Builder, index: Size, x: Value, axis: int) -> Size:
    at = compose.scalar(build, index)
    if at.content is not None and is_never_negative(dim_of(at)):
        return index
    wrapped = combine(build, ops.Add(), size_of(build, x, axis), at)
    if at.known is not None:
        return wrapped
    return build(ops.Select(), build(ops.Less(), at, 0), compose.scalar(build, wrapped), at)


@lowers("select", "select_copy")
def select(build: Builder, node: TorchNode, x: Value, dim: int, index: Size) -> Value:
    axis = from_front(dim, x.rank)
    if isinstance(index, Value):
        return build(ops.Gather(axis), x, _counted_from_front(build, index, x, axis))
    others = (1 << x.rank) - 1 - (1 << axis)
    op = ops.StridedSlice(begin_mask=others, end_mask=others, shrink_axis_mask=1 << axis)
    begin = np.eye(x.rank, dtype=np.int32)[axis] * index
    return build(op, x, begin, begin + 1, np.ones_like(begin))


@lowers("unbind", "unbind_copy")
def unbind(build: Builder, node: TorchNode, x: Value, dim: int) -> Sequence[Value]:
    return build.node(ops.Unpack(dim, len(node.metas)), [x]).outputs


@lowers("split_with_sizes", "split_with_sizes_copy", "unsafe_split_with_sizes")
def split_with_sizes(
    build: Builder, node: TorchNode, x: Value, split_sizes: Sequence[Size], dim: int
) -> Sequence[Value]:
    return slicing.split(build, x, dim, split_sizes)


@lowers("split", "split_copy", "unsafe_split")
def split(
    build: Builder, node: TorchNode, x: Value, split_size: Size | Sequence[Size], dim: int
) -> Sequence[Value]:
    """The program has fixed the number of parts. The last one has the rest."""
    if isinstance(split_size, Sequence):
        return slicing.split(build, x, dim, split_size)
    whole = len(node.metas) - 1
    taken = combine(build, ops.Mul(), split_size, whole)
    rest = combine(build, ops.Sub(), size_of(build, x, dim), taken)
    return slicing.split(build, x, dim, [split_size] * whole + [rest])


@lowers("chunk", "unsafe_chunk")
def chunk(build: Builder, node: TorchNode, x: Value, chunks: int, dim: int) -> Sequence[Value]:
    rounded_up = combine(build, ops.Add(), size_of(build, x, dim), chunks - 1)
    return split(build, node, x, combine(build, ops.FloorDiv(), rounded_up, chunks), dim)


@lowers("roll")
def roll(
    build: Builder, node: TorchNode, x: Value, shifts: Sequence[Size], dims: Sequence[int]
) -> Value:
    if not dims:
        flat = roll(build, node, compose.reshape(build, x, [-1]), shifts, [0])
        return reshaped(build, flat, sizes_of(build, x))
    for shift, dim in zip(shifts, dims, strict=True):
        axis, size = from_front(dim, x.rank), size_of(build, x, dim)
        moved = combine(build, ops.FloorMod(), shift, size) if size != 0 else 0
        if moved != 0:
            kept = combine(build, ops.Sub(), size, moved)
            front, back = slicing.split(build, x, axis, [kept, moved])
            x = build(ops.Concat(axis), back, front)
    return x


@lowers("unfold", "unfold_copy")
def unfold(
    build: Builder, node: TorchNode, x: Value, dimension: int, size: int, step: int
) -> Value:
    axis = from_front(dimension, x.rank)
    return compose.move_axis(build, dft.frames(build, x, axis, size, step), axis + 1, -1)


@lowers("diagonal", "diagonal_copy")
def diagonal(build: Builder, node: TorchNode, x: Value, offset: int, dim1: int, dim2: int) -> Value:
    rows, columns = from_front(dim1, x.rank), from_front(dim2, x.rank)
    others = [axis for axis in range(x.rank) if axis not in (rows, columns)]
    *lead, height, width = sizes_of(
        build, x := compose.transpose(build, x, [*others, rows, columns])
    )
    top, left = max(-offset, 0), max(offset, 0)
    room = combine(build, ops.Sub(), height, top), combine(build, ops.Sub(), width, left)
    count = combine(build, ops.Maximum(), combine(build, ops.Minimum(), *room), 0)
    step, first = combine(build, ops.Add(), width, 1), combine(build, ops.Mul(), width, top)
    places = build(ops.Mul(), positions(build, count), step)
    places = build(ops.Add(), places, combine(build, ops.Add(), first, left))
    flat = reshaped(build, x, [*lead, compose.size_product(build, [height, width])])
    return build(ops.Gather(len(lead)), flat, places)


@lowers("as_strided", "as_strided_copy")
def as_strided(
    build: Builder,
    node: TorchNode,
    x: Value,
    size: Sequence[Size],
    stride: Sequence[Size],
    storage_offset: Size | None,
) -> Value:
    """It counts in the input's memory, so that must hold the input and nothing else."""
    if (meta := node.input_meta) is None:
        raise Unsupported("an input of unknown strides")
    sizes, strides = examples(meta.sizes), examples(meta.strides)
    order = sorted(range(x.rank), key=lambda axis: -strides[axis])
    dense = np.cumprod([1, *(sizes[axis] for axis in reversed(order))])
    if any(sizes[a] > 1 and strides[a] != n for a, n in zip(order[::-1], dense, strict=False)):
        raise Unsupported("an input that has gaps or repeats in memory")
    offset = int(number(meta.offset if isinstance(meta.offset, int) else x, "an offset"))
    first = 0 if storage_offset is None else combine(build, ops.Sub(), storage_offset, offset)
    places = compose.scalar(build, first)
    for count, step in zip(size, stride, strict=True):
        steps = build(ops.Mul(), positions(build, count), step)
        places = build(ops.Add(), build(ops.ExpandDims(-1), places), steps)
    memory = compose.reshape(build, compose.transpose(build, x, order), [-1])
    return build(ops.Gather(), memory, places)


def write_through(build: Builder, x: Value, view: Callable[[Value], Value], new: Value) -> Value:
    """x with new elements in a view. That view of their positions tells where each one goes."""
    sizes = sizes_of(build, x)
    places = view(reshaped(build, positions(build, compose.size_product(build, sizes)), sizes))
    flat, updates = (compose.reshape(build, each, [-1]) for each in (x, new))
    written = scatter_nd(build, flat, compose.reshape(build, places, [-1, 1]), updates)
    return reshaped(build, written, sizes)


@lowers("diagonal_scatter")
def diagonal_scatter(
    build: Builder, node: TorchNode, x: Value, src: Value, offset: int, dim1: int, dim2: int
) -> Value:
    return write_through(build, x, lambda x: diagonal(build, node, x, offset, dim1, dim2), src)


@lowers("select_scatter")
def select_scatter(
    build: Builder, node: TorchNode, x: Value, src: Value, dim: int, index: Size
) -> Value:
    axis = from_front(dim, x.rank)
    part = broadcast_like(build, src, select(build, node, x, axis, index))
    first = _counted_from_front(build, index, x, axis)
    return replace_span(build, x, build(ops.ExpandDims(axis), part), axis, first)


@lowers("slice_scatter")
def slice_scatter(
    build: Builder,
    node: TorchNode,
    x: Value,
    src: Value,
    dim: int,
    start: Size | None,
    end: Size | None,
    step: Size,
) -> Value:
    axis, cut = from_front(dim, x.rank), slice(start, end, step)
    part = compose.cast(build, src, x.dtype)
    if step == 1 and part.shape == x.shape:
        return part
    size = size_of(build, x, axis)
    if step != 1:
        places = slicing.sliced(build, positions(build, size), {0: cut})
        rows, new_rows = (compose.move_axis(build, each, axis, 0) for each in (x, part))
        written = scatter_nd(build, rows, build(ops.ExpandDims(1), places), new_rows)
        return compose.move_axis(build, written, 0, axis)
    first = _counted_from_front(build, start or 0, x, axis)
    inside = combine(build, ops.Minimum(), combine(build, ops.Maximum(), first, 0), size)
    return replace_span(build, x, part, axis, inside if start else 0)


def replace_span(build: Builder, x: Value, part: Value, axis: int, first: Size) -> Value:
    """At a fixed place it is a join, which delegates take and passes see through."""
    size, length = x.shape[axis], part.shape[axis]
    if not (isinstance(first, int) and isinstance(size, int) and isinstance(length, int)):
        place = compose.vector(build, [first if a == axis else 0 for a in range(x.rank)])
        return build(ops.DynamicUpdateSlice(), x, part, place)
    if not 0 <= first <= size - length:
        raise ShapeError(f"{length} elements from {first} on do not fit into {size}")
    before = slicing.sliced(build, x, {axis: slice(0, first)})
    after = slicing.sliced(build, x, {axis: slice(first + length, None)})
    return slicing.concat(build, [before, part, after], axis)

"""Reading and writing elements at places that tensors give.

Only indexing with brackets counts negative indices from the end. The other operators refuse them.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import (
    Operand,
    broadcast,
    broadcast_like,
    dim_of,
    is_never_negative,
    reshaped,
    size_of,
    sizes_of,
    typed,
)
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, Dim, DType, Value, product
from compiler_core.nn import gather, scatter
from compiler_core.nn.attention import update_cache
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar, broadcast_together, crop_axes, from_front, zeros_like
from compiler_core.ops import compose

_REDUCTIONS = {"add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max"}
_REDUCTIONS |= {"amin": "min"}
_MASKS = (DType.BOOL, DType.UINT8)


@lowers("embedding")
def embedding(
    build: Builder, node: TorchNode, weight: Value, indices: Value, padding_idx: int
) -> Value:
    return build(ops.Gather(), weight, indices)


@lowers("index_select")
def index_select(build: Builder, node: TorchNode, x: Value, dim: int, index: Value) -> Value:
    return build(ops.Gather(dim), x, index if index.rank else build(ops.ExpandDims(0), index))


@lowers("gather")
def gather_elements(build: Builder, node: TorchNode, x: Value, dim: int, index: Value) -> Value:
    axis = from_front(dim, x.rank)
    spans = {a: (0, size_of(build, index, a)) for a in range(x.rank) if a != axis}
    if any(index.shape[a] != x.shape[a] for a in spans):  # The index may be smaller than x.
        x = crop_axes(build, x, spans)
    rows = _before_expansion(index)
    if product(rows.shape[axis + 1 :]) == 1:  # Whole rows, as in picking the best tokens.
        lead = sizes_of(build, index)[: axis + 1]
        picks = broadcast(build, reshaped(build, rows, sizes_of(build, rows)[: axis + 1]), lead)
        return build(ops.Gather(axis, axis), x, picks)
    x, index = (compose.move_axis(build, each, axis, -1) for each in (x, index))
    return compose.move_axis(build, build(ops.Gather(x.rank - 1, x.rank - 1), x, index), -1, axis)


def _before_expansion(index: Value) -> Value:
    """A tensor of the same rank that broadcasts to it."""
    if index.producer and isinstance(index.op, ops.BroadcastTo | ops.Tile):
        source = index.producer.inputs[0]
        pairs = zip(source.shape, index.shape, strict=False)
        if source.rank == index.rank and all(own in (1, size) for own, size in pairs):
            return source
    return index


def _by_axis(build: Builder, x: Value, indices: Sequence[Value | None]) -> dict[int, Value]:
    """Each indexed axis with its indices, counted from the front. A mask gives its true places."""
    found, axis = {}, 0
    for index in indices:
        if index is None:
            axis += 1
        elif index.dtype in _MASKS:
            if index.rank == 0:
                raise Unsupported("a single flag as an index")
            places = compose.int32(build, gather.non_zero(build, index))
            for column in build.node(ops.Unpack(1, index.rank), [places]).outputs:
                found[axis], axis = column, axis + 1
        else:
            is_ready = is_never_negative(index)
            found[axis] = index if is_ready else gather.indices_along(build, index, x, axis)
            axis += 1
    return found


def _coordinates(build: Builder, indices: Sequence[Value]) -> Value:
    narrow = [compose.int32(build, index) for index in indices]
    widest = reduce(lambda a, b: broadcast_together(build, a, b)[0], narrow)
    return build(ops.Pack(-1), *(broadcast_like(build, index, widest) for index in narrow))


def _result_order(axes: Sequence[int], index_rank: int, rank: int) -> list[int]:
    """From [*index, *other axes] to PyTorch's order, where the indices' axes take the place of the
    indexed ones if those are neighbours."""
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order = list(range(index_rank + rank - len(axes)))
    moved = order[index_rank : index_rank + before]
    return [*moved, *order[:index_rank], *order[index_rank + before :]]


@lowers("index", "_unsafe_index")
def index(build: Builder, node: TorchNode, x: Value, indices: Sequence[Value | None]) -> Value:
    by_axis = _by_axis(build, x, indices)
    if (result := _index_axis_by_axis(build, x, by_axis)) is not None:
        return result
    axes, places = list(by_axis), _coordinates(build, list(by_axis.values()))
    leading = compose.transpose(build, x, axes + [a for a in range(x.rank) if a not in axes])
    picked = build(ops.GatherNd(), leading, places)
    return compose.transpose(build, picked, _result_order(axes, places.rank - 1, x.rank))


def _index_axis_by_axis(build: Builder, x: Value, by_axis: dict[int, Value]) -> Value | None:
    """For one index, or a grid such as x[rows[:, None], columns], with which masks are built."""
    axes, rank = list(by_axis), max(index.rank for index in by_axis.values())
    if len(axes) == 1:
        return build(ops.Gather(axes[0]), x, by_axis[axes[0]])
    varying = [
        [rank - i.rank + a for a, n in enumerate(i.shape) if n != 1] for i in by_axis.values()
    ]
    in_order = [axis for own in varying for axis in own]
    if axes[-1] - axes[0] != len(axes) - 1 or in_order != sorted(set(in_order)):
        return None
    sizes, grid = sizes_of(build, x), dict.fromkeys(range(rank), compose.size_product(build, []))
    for (axis, index), own in zip(by_axis.items(), varying, strict=True):
        grid |= {at: size_of(build, index, at - rank) for at in own}
        if _counts_to(index) != x.shape[axis]:
            x = build(ops.Gather(axis), x, compose.reshape(build, index, [-1]))
    return reshaped(build, x, [*sizes[: axes[0]], *grid.values(), *sizes[axes[-1] + 1 :]])


def _without_views(index: Value) -> Value:
    while index.producer and isinstance(index.op, ops.Reshaping | ops.Cast):
        if not index.producer.inputs[0].dtype.is_integer:
            break
        index = index.producer.inputs[0]
    return index


def _counts_to(index: Value) -> Dim | None:
    """n, if the indices are 0, 1, ... n - 1."""
    index = _without_views(index)
    if (known := index.known) is not None:
        return known.size if np.array_equal(known.ravel(), np.arange(known.size)) else None
    if index.producer and isinstance(index.op, ops.Range):
        start, limit, step = index.producer.inputs
        return dim_of(limit) if start.known == 0 and step.known == 1 else None
    return None


def _first_of_run(build: Builder, index: Value) -> Value | None:
    """The first of the indices, if each of the others is one more than the one before."""
    if index.shape == (1,):
        return as_scalar(build, index)
    if index.rank != 1:
        return None
    if _counts_to(index) is not None:
        return build.ints(0)
    total = _without_views(index)
    if total.producer and isinstance(total.op, ops.Add):
        for steps, start in (total.producer.inputs, total.producer.inputs[::-1]):
            if _counts_to(steps) is not None and product(start.shape) == 1:
                return as_scalar(build, start)
    return None


@lowers("index_put", "_unsafe_index_put")
def index_put(
    build: Builder,
    node: TorchNode,
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool,
) -> Value:
    values = typed(build, values, x.dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    (axis, mask), *others = given
    if mask.dtype is DType.BOOL and not others and product(values.shape) == 1:
        shape = [*sizes_of(build, mask), *[1] * (x.rank - axis - mask.rank)]
        value = as_scalar(build, values)
        new = build(ops.Add(), x, value) if accumulate else value
        return build(ops.Select(), reshaped(build, mask, shape), new, x)
    return _put(build, x, _by_axis(build, x, indices), values, "add" if accumulate else None)


def _put(
    build: Builder, x: Value, by_axis: dict[int, Value], values: Value, reduction: str | None
) -> Value:
    """`values` broadcast against what indexing would read."""
    axes = list(by_axis)
    if len(axes) == 1 and not reduction and (first := _first_of_run(build, by_axis[axes[0]])):
        update = broadcast_like(build, values, build(ops.Gather(axes[0]), x, by_axis[axes[0]]))
        return update_cache(build, x, update, first, axes[0])
    places, order = _coordinates(build, list(by_axis.values())), axes + _rest(axes, x.rank)
    leading = compose.transpose(build, x, order)
    sizes = [*sizes_of(build, places)[:-1], *sizes_of(build, leading)[len(axes) :]]
    theirs = _result_order(axes, places.rank - 1, x.rank)
    if values.rank > len(sizes):
        values = build(ops.Squeeze(tuple(range(values.rank - len(sizes)))), values)
    updates = broadcast(build, values, [sizes[axis] for axis in theirs])
    updates = compose.transpose(build, updates, np.argsort(theirs).tolist())
    written = scatter.scatter_nd(build, leading, places, updates, reduction)
    return compose.transpose(build, written, np.argsort(order).tolist())


def _rest(axes: Sequence[int], rank: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


@lowers("index_copy", "index_add")
def index_copy(
    build: Builder,
    node: TorchNode,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    alpha: float = 1,
) -> Value:
    source = source if alpha == 1 else build(ops.Mul(), source, alpha)
    by_axis = {from_front(dim, x.rank): compose.reshape(build, index, [-1])}
    return _put(build, x, by_axis, source, "add" if node.name == "index_add" else None)


@lowers("scatter", "scatter_add", "scatter_reduce")
def scatter_elements(
    build: Builder,
    node: TorchNode,
    x: Value,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: Operand = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if src is None:
        src = broadcast(build, typed(build, value, x.dtype), sizes_of(build, index))
    elif src.shape != index.shape:
        src = crop_axes(build, src, {a: (0, n) for a, n in enumerate(sizes_of(build, index))})
    reduce = "add" if node.name == "scatter_add" else reduce

    def scattered(into: Value, updates: Value, reduction: str | None) -> Value:
        return scatter.scatter_elements(build, into, index, updates, dim, reduction)

    ones = broadcast_like(build, 1, src)
    if reduce == "mean":
        if not x.dtype.is_float:
            raise Unsupported("the mean of integers")
        start = x if include_self else scattered(x, zeros_like(build, src), None)
        counts = build(ops.Add(), scattered(zeros_like(build, x), ones, "add"), int(include_self))
        return build(ops.Div(), scattered(start, src, "add"), build(ops.Maximum(), counts, 1))
    reduction = reduce and _REDUCTIONS[reduce]
    if not include_self:  # Any update will do as the start of a maximum or a minimum.
        neutral = {"add": zeros_like(build, src), "mul": ones}.get(reduction or "", src)
        x = scattered(x, neutral, None)
    return scattered(x, src, reduction)


@lowers("masked_scatter")
def masked_scatter(build: Builder, node: TorchNode, x: Value, mask: Value, source: Value) -> Value:
    """The n-th true place takes the n-th element of the source."""
    mask, x = broadcast_together(build, mask, x)
    flags = compose.reshape(build, compose.cast(build, mask, DType.INT32), [-1])
    counts = reshaped(build, build(ops.Cumsum(0), flags), sizes_of(build, x))
    elements = build(ops.Concat(0), build.like(x, [0]), compose.reshape(build, source, [-1]))
    return build(ops.Select(), mask, build(ops.Gather(), elements, counts), x)


@lowers("nonzero")
def nonzero(build: Builder, node: TorchNode, x: Value) -> Value:
    return gather.non_zero(build, x)


@lowers("nonzero_numpy", "where:default")
def nonzero_by_axis(
    build: Builder, node: TorchNode, x: Value | None = None, condition: Value | None = None
) -> Sequence[Value]:
    tested = x or condition
    assert tested
    return build.node(ops.Unpack(1, tested.rank), [gather.non_zero(build, tested)]).outputs


@lowers("masked_select")
def masked_select(build: Builder, node: TorchNode, x: Value, mask: Value) -> Value:
    mask, x = broadcast_together(build, mask, x)
    return build(ops.GatherNd(), x, gather.non_zero(build, mask))


@lowers("bucketize:Tensor")
def bucketize(
    build: Builder, node: TorchNode, x: Value, boundaries: Value, right: bool, out_int32: bool
) -> Value:
    """How many boundaries lie below each element."""
    dtype = DType.FLOAT32 if x.dtype.is_float or boundaries.dtype.is_float else DType.INT64
    column = build(ops.ExpandDims(-1), typed(build, x, dtype))
    is_below = ops.LessEqual() if right else ops.Less()
    below = build(is_below, typed(build, boundaries, dtype), column)
    return build(ops.Sum((-1,)), compose.cast(build, below, DType.INT32))


@lowers("searchsorted:Tensor")
def search_sorted(
    build: Builder,
    node: TorchNode,
    sorted_sequence: Value,
    self: Value,
    right: bool,
    out_int32: bool,
    side: str | None,
) -> Value:
    """A sequence with more axes has boundaries for each row."""
    rows = sorted_sequence
    rows = build(ops.ExpandDims(-2), rows) if rows.rank > 1 else rows
    return bucketize(build, node, self, rows, right or side == "right", out_int32)

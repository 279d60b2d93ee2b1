"""Writing elements at computed places. TFLite's SCATTER_ND only adds into zeros.

Negative axes and indices count from the end. A `reduction` (add, mul, max or min) combines the
updates with what is there. Without one, the last update to a place wins.
"""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value, product
from compiler_core.nn.attention import update_cache
from compiler_core.nn.gather import coordinates_from_front, element_coordinates
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import from_front, zeros
from compiler_core.ops import compose
from compiler_core.ops.bounds import is_at_least
from compiler_core.ops.compose import Size
from compiler_core.ops.counting import is_run

_REDUCTIONS = {
    "add": ops.UnsortedSegmentSum(),
    "mul": ops.UnsortedSegmentProd(),
    "max": ops.UnsortedSegmentMax(),
    "min": ops.UnsortedSegmentMin(),
}


def scatter_nd(
    build: Builder, x: Value, indices: Value, updates: Value, reduction: str | None = None
) -> Value:
    """x with the updates at the places that `gather_nd` would read."""
    places = coordinates_from_front(build, x, indices)
    # A negative start would split the run between the two ends.
    stays_whole = product(indices.shape) == 1 or is_at_least(indices, 0)
    if reduction is None and indices.shape[1:] == (1,) and stays_whole and _is_box(x, indices):
        return update_cache(build, x, updates, _first(build, places), 0)
    return _scatter(build, x, places, updates, reduction)


def _is_box(cache: Value, indices: Value) -> bool:
    """Whether one write of neighbouring slices does it. An open number of them may be 0."""
    has_indices = isinstance(indices.shape[0], int) and indices.shape[0] > 0
    return cache.dtype is DType.FLOAT32 and has_indices and is_run(indices)


def _first(build: Builder, indices: Value) -> Value:
    if indices.known is not None:
        return build.constant(indices.known.flat[0])
    if product(indices.shape) == 1:
        return compose.reshape(build, indices, [])
    return compose.element(build, compose.reshape(build, indices, [-1]), 0)


def scatter_elements(
    build: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    axis: int,
    reduction: str | None = None,
) -> Value:
    """x with the updates, which have the indices' shape, where `gather_elements` would read."""
    places = element_coordinates(build, x, indices, from_front(axis, x.rank))
    return _scatter(build, x, places, updates, reduction)


def unpool(build: Builder, x: Value, indices: Value, sizes: Sequence[Size]) -> Value:
    """Zeros of these sizes, with the elements of x at these indices into the flattened result."""
    blank = zeros(build, [compose.size_product(build, sizes)], x.dtype)
    places = compose.reshape(build, compose.int32(build, indices), [-1, 1])
    flat = _scatter(build, blank, places, x, None)
    return build(ops.Reshape(), flat, compose.vector(build, sizes))


def _scatter(
    build: Builder, x: Value, places: Value, updates: Value, reduction: str | None
) -> Value:
    """The data and the updates become the rows of one table, which the result draws on."""
    depth, sizes = fixed(places.shape[-1], "index tuples"), compose.sizes_of(build, x)
    if not depth:
        raise Unsupported("empty index tuples")
    strides = [compose.size_product(build, sizes[axis + 1 : depth]) for axis in range(depth)]
    targets = build(ops.Sum((-1,)), build(ops.Mul(), places, compose.vector(build, strides)))
    count = compose.size_product(build, compose.sizes_of(build, targets))
    targets = compose.reshape(build, targets, [count])
    rows = compose.size_product(build, sizes[:depth])
    width = compose.size_product(build, sizes[depth:])
    old_rows = compose.reshape(build, x, [rows, width])
    new_rows = compose.reshape(build, updates, [count, width])
    table, total = build(ops.Concat(0), old_rows, new_rows), compose.scalar(build, rows)
    targets = build(ops.Concat(0), build(ops.Range(), 0, total, 1), targets)
    if reduction is None:
        order = build(ops.Range(), 0, compose.scalar(build, compose.size_of(build, targets, 0)), 1)
        result = build(ops.Gather(), table, build(ops.UnsortedSegmentMax(), order, targets, total))
    elif reduction in _REDUCTIONS and x.dtype in (DType.FLOAT32, DType.INT32):
        result = build(_REDUCTIONS[reduction], table, targets, total)
    else:
        raise Unsupported(f"the reduction {reduction!r} on {x.dtype}")
    return compose.reshape(build, result, sizes)

"""Reading elements at computed places. Negative axes and indices count from the end."""

from compiler_core import ops
from compiler_core.ir import Builder, DType, ShapeError, Value
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import from_front, positions
from compiler_core.ops import compose
from compiler_core.ops.bounds import is_at_least


def gather(build: Builder, x: Value, indices: Value, axis: int = 0) -> Value:
    """NumPy's `take`."""
    axis = from_front(axis, x.rank)
    return build(ops.Gather(axis), x, indices_along(build, indices, x, axis))


def gather_elements(build: Builder, x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, without broadcasting: the result has the indices' shape."""
    axis = from_front(axis, x.rank)
    if axis == x.rank - 1 and x.shape[:-1] == indices.shape[:-1]:
        return build(ops.Gather(axis, axis), x, indices_along(build, indices, x, axis))
    return build(ops.GatherNd(), x, element_coordinates(build, x, indices, axis))


def gather_nd(build: Builder, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The indices' last axis holds coordinates on the axes of x that follow the batch axes."""
    indices = coordinates_from_front(build, x, indices, batch_dims)
    if batch_dims:
        column = compose.slice_axes(build, indices, {indices.rank - 1: slice(0, 1)})
        batch = [_own_indices(build, column, axis) for axis in range(batch_dims)]
        indices = build(ops.Concat(-1), *batch, indices)
    return build(ops.GatherNd(), x, indices)


def non_zero(build: Builder, x: Value) -> Value:
    """The coordinates of the elements that are not 0: int64 [count, rank]."""
    return build(ops.Where(), x if x.dtype is DType.BOOL else build(ops.NotEqual(), x, 0))


def compress(build: Builder, x: Value, condition: Value, axis: int) -> Value:
    """The slices along the axis for which the vector `condition` holds."""
    return build(ops.Gather(axis), x, build(ops.Squeeze((1,)), non_zero(build, condition)))


def counted_from_front(build: Builder, indices: Value, sizes: Value) -> Value:
    """TFLite's kernels refuse negative indices."""
    if indices.known is not None and indices.known.min(initial=0) >= 0:
        return compose.int32(build, indices)
    if indices.known is not None and sizes.known is not None:
        counted = indices.known + (indices.known < 0) * sizes.known
        return compose.int32(build, build.constant(counted))
    if is_at_least(indices, 0):
        return indices
    wrapped = build(ops.Add(), indices, compose.cast(build, sizes, indices.dtype))
    return build(ops.Select(), build(ops.Less(), indices, 0), wrapped, indices)


def indices_along(build: Builder, indices: Value, x: Value, axis: int) -> Value:
    """`counted_from_front`, for one axis of x."""
    size = compose.scalar(build, compose.size_of(build, x, axis))
    return counted_from_front(build, indices, size)


def coordinates_from_front(build: Builder, x: Value, indices: Value, first_axis: int = 0) -> Value:
    """`counted_from_front` in int32, for coordinates on the axes of x from `first_axis` on."""
    depth = fixed(indices.shape[-1], "index tuples")
    sizes = compose.vector(build, compose.sizes_of(build, x)[first_axis : first_axis + depth])
    return compose.int32(build, counted_from_front(build, indices, sizes))


def element_coordinates(build: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Whole coordinates in x: the index along `axis`, and the index's own place on the others."""
    if indices.rank != x.rank:
        raise ShapeError(f"the indices {indices.type} and the data {x.type} differ in rank")
    given = compose.int32(build, indices_along(build, indices, x, axis))
    parts = [given if a == axis else _own_indices(build, indices, a) for a in range(x.rank)]
    return build(ops.Pack(-1), *parts)


def _own_indices(build: Builder, model: Value, axis: int) -> Value:
    """In the shape of `model`, each element's index along one axis."""
    steps = positions(build, compose.size_of(build, model, axis))
    column = build(ops.Reshape(), steps, build.ints([-1] + [1] * (model.rank - axis - 1)))
    return build(ops.BroadcastTo(), column, compose.shape_of(build, model))

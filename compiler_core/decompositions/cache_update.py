"""A write into a cache."""

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.sizes import positions
from compiler_core.ops import compose


def cache_update(
    build: Builder, op: ops.CacheUpdate, cache: Value, update: Value, start: Value
) -> Value:
    """One DYNAMIC_UPDATE_SLICE, if the start arrives at run time and holds for the whole batch."""
    if start.rank:
        return _write_each_item(build, op.axis, cache, update, start)
    room, length = cache.shape[op.axis], update.shape[op.axis]
    if start.known is not None and isinstance(room, int) and isinstance(length, int):
        first = min(max(int(start.known), 0), room - length)
        return _joined(build, op.axis, cache, update, range(first, first + length))
    corner = [start if axis == op.axis else 0 for axis in range(cache.rank)]
    return build(ops.DynamicUpdateSlice(), cache, update, compose.vector(build, corner))


def _joined(build: Builder, axis: int, cache: Value, update: Value, written: range) -> Value:
    """Every runtime and delegate takes slices and a join."""
    parts = [update]
    if written.start:
        parts.insert(0, compose.slice_axes(build, cache, {axis: slice(written.start)}))
    if written.stop != cache.shape[axis]:
        parts.append(compose.slice_axes(build, cache, {axis: slice(written.stop, None)}))
    return build(ops.Concat(axis), *parts) if len(parts) > 1 else update


def _write_each_item(
    build: Builder, axis: int, cache: Value, update: Value, starts: Value
) -> Value:
    """Each position is looked up in the cache and the update, laid end to end."""
    room, length = (compose.scalar(build, compose.size_of(build, x, axis)) for x in (cache, update))
    starts = build(ops.Minimum(), build(ops.Maximum(), starts, 0), build(ops.Sub(), room, length))
    places = positions(build, compose.size_of(build, cache, axis))
    offsets = build(ops.Sub(), places, compose.reshape(build, starts, [-1, 1]))
    is_written = build(
        ops.LogicalAnd(), build(ops.GreaterEqual(), offsets, 0), build(ops.Less(), offsets, length)
    )
    picks = build(ops.Select(), is_written, build(ops.Add(), offsets, room), places)
    return build(ops.Gather(axis, batch_dims=1), build(ops.Concat(axis), cache, update), picks)

"""Building blocks for tensors whose sizes may be open."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Builder, DType, Op, ShapeError, Value, is_static
from compiler_core.nn.refusal import fixed
from compiler_core.ops import compose
from compiler_core.ops.compose import Size, scalar, shape_of, vector
from compiler_core.ops.rules import dims_in, require_rank

_MOST_STORED_POSITIONS = 2**16


def combine(build: Builder, op: Op, *sizes: Size) -> Size:
    """Arithmetic on sizes, which gives a number where they all are numbers."""
    result = reduce(lambda x, y: build(op, x, y), (scalar(build, size) for size in sizes))
    return result if result.known is None else int(result.known)


def excess(build: Builder, size: Size, room: Size) -> Size:
    """max(size - room, 0)"""
    return combine(build, ops.Maximum(), combine(build, ops.Sub(), size, room), 0)


def zeros(build: Builder, sizes: Sequence[Size], dtype: DType) -> Value:
    return build(ops.Fill(), vector(build, sizes), build.constant(dtype.numpy.type(0)))


def zeros_like(build: Builder, x: Value) -> Value:
    return build(ops.Fill(), shape_of(build, x), build.like(x, 0))


def broadcast_together(build: Builder, x: Value, y: Value) -> list[Value]:
    if x.shape == y.shape:
        return [x, y]
    shape = build(ops.BroadcastArgs(), shape_of(build, x), shape_of(build, y))
    return [build(ops.BroadcastTo(), value, shape) for value in (x, y)]


def crop_axes(build: Builder, x: Value, spans: Mapping[int, tuple[Size, Size]]) -> Value:
    """The given start and length on these axes. A length of -1 reaches to the end."""
    starts, lengths = zip(*(spans.get(axis, (0, -1)) for axis in range(x.rank)), strict=True)
    return build(ops.Slice(), x, vector(build, starts), vector(build, lengths))


def times_matrix(build: Builder, x: Value, matrix: Array) -> Value:
    """x · matrix, over the last axis."""
    return build(ops.FullyConnected(keep_num_dims=True), x, build.like(x, matrix.T))


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def items_of(build: Builder, vector: Value) -> list[Size]:
    """A shape-like tensor's elements: numbers where they are known, else int32 scalars."""
    vector = vector if vector.rank == 1 else compose.reshape(build, vector, [-1])
    fixed(vector.shape[0], "a list of sizes")
    narrow = compose.int32(build, vector)
    return [
        int(np.clip(dim, -(2**31), 2**31 - 1))
        if isinstance(dim, int)
        else compose.element(build, narrow, at)
        for at, dim in enumerate(dims_in(vector))
    ]


def as_scalar(build: Builder, x: Value) -> Value:
    """A tensor of one element, without its axes."""
    if x.known is not None:
        return build.constant(x.known.reshape(()))
    return compose.reshape(build, x, [])


def as_float(build: Builder, x: Value) -> Value:
    return compose.cast(build, x, DType.FLOAT32)


def per_channel(build: Builder, values: Value, rank: int, axis: int = 1) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    shape = [-1] + [1] * (rank - axis - 1)
    if values.data is not None:
        return build.constant(values.data.reshape(shape))
    return build(ops.Reshape(), values, build.ints(shape))


def along_channels(build: Builder, values: Value, x: Value, axis: int) -> Value:
    """`per_channel`, for a vector that must have one element for each channel of x."""
    require_rank(values, 1, "per-channel input")
    axis = from_front(axis, x.rank)
    length, channels = values.shape[0], x.shape[axis]
    if length != channels and is_static((length, channels)):
        raise ShapeError(f"the bias has {length} elements, but the depth is {channels}")
    return values if axis == x.rank - 1 else per_channel(build, values, x.rank, axis)


def positions(build: Builder, count: Size) -> Value:
    """0, 1, ... count - 1"""
    if isinstance(count, int) and count <= _MOST_STORED_POSITIONS:
        return build.constant(np.arange(count, dtype=np.int32))
    return build(ops.Range(), 0, scalar(build, count), 1)

"""Building blocks for tensors whose sizes may be open."""

from collections.abc import Mapping, Sequence
from functools import reduce

from compiler_core import ops
from compiler_core.ir import Array, Builder, DType, Op, Value
from compiler_core.ops import compose
from compiler_core.ops.compose import Size, scalar, shape_of, vector


def combine(b: Builder, op: Op, *sizes: Size) -> Size:
    result = reduce(lambda x, y: b(op, x, y), (scalar(b, size) for size in sizes))
    return result if result.known is None else int(result.known)


def excess(b: Builder, size: Size, room: Size) -> Size:
    return combine(b, ops.Maximum(), combine(b, ops.Sub(), size, room), 0)


def zeros(b: Builder, sizes: Sequence[Size], dtype: DType) -> Value:
    return b(ops.Fill(), vector(b, sizes), b.constant(dtype.numpy.type(0)))


def zeros_like(b: Builder, x: Value) -> Value:
    return b(ops.Fill(), shape_of(b, x), b.like(x, 0))


def count_to(b: Builder, size: Size) -> Value:
    """0, 1, ... size - 1"""
    return b(ops.Range(), b.ints(0), scalar(b, size), b.ints(1))


def broadcast_together(b: Builder, x: Value, y: Value) -> list[Value]:
    if x.shape == y.shape:
        return [x, y]
    shape = b(ops.BroadcastArgs(), shape_of(b, x), shape_of(b, y))
    return [b(ops.BroadcastTo(), value, shape) for value in (x, y)]


def pad_axes(b: Builder, x: Value, margins: Mapping[int, tuple[Size, Size]]) -> Value:
    """With zeros before and after the given axes."""
    flat = [size for axis in range(x.rank) for size in margins.get(axis, (0, 0))]
    if all(size == 0 for size in flat):
        return x
    return b(ops.Pad(), x, compose.reshape(b, vector(b, flat), [x.rank, 2]))


def crop_axes(b: Builder, x: Value, spans: Mapping[int, tuple[Size, Size]]) -> Value:
    """The given start and length on these axes. A length of -1 reaches to the end."""
    starts, lengths = zip(*(spans.get(axis, (0, -1)) for axis in range(x.rank)), strict=True)
    return b(ops.Slice(), x, vector(b, starts), vector(b, lengths))


def fit_axis(b: Builder, x: Value, axis: int, length: int) -> Value:
    """Cut, or padded with zeros, at its end."""
    x = pad_axes(b, x, {axis: (0, excess(b, length, compose.size_of(b, x, axis)))})
    return x if x.shape[axis] == length else crop_axes(b, x, {axis: (0, length)})


def times_matrix(b: Builder, x: Value, matrix: Array) -> Value:
    """x · matrix, over the last axis."""
    return b(ops.FullyConnected(keep_num_dims=True), x, b.like(x, matrix.T))

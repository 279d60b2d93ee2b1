"""Pools to a given size. Of n results, the i-th covers floor(i · size / n) to
ceil((i + 1) · size / n). x is [batch, channels, *space], and its sizes may be open."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Dim, DType, ShapeError, Value
from compiler_core.nn.padding import padded
from compiler_core.nn.pool import average_pool, max_pool
from compiler_core.nn.sizes import per_channel, positions
from compiler_core.nn.windows import Window
from compiler_core.ops import compose


def adaptive_average_pool(build: Builder, x: Value, sizes: Sequence[int]) -> Value:
    """`sizes` has one for each spatial axis."""
    if _is_global(x, sizes):
        return build(ops.Mean(tuple(range(2, x.rank)), keep_dims=True), x)
    if windows := _regular_windows(x, sizes):
        return average_pool(build, x, windows)
    for axis, count in enumerate(sizes, 2):
        if x.shape[axis] == count:
            continue
        size = compose.scalar(build, compose.size_of(build, x, axis))
        places, starts, ends = _places(build, size, count)
        # Past its end, a window reads a zero: a weight of 0 would turn an infinity into NaN.
        places = build(ops.Select(), build(ops.Less(), places, ends), places, size)
        terms = build(ops.Gather(axis), padded(build, x, {axis: (0, 1)}), places)
        lengths = compose.cast(build, build(ops.Sub(), ends, starts), DType.FLOAT32)
        total = build(ops.Sum((axis + 1,)), terms)
        x = build(ops.Div(), total, per_channel(build, lengths, x.rank, axis))
    return x


def adaptive_max_pool(build: Builder, x: Value, sizes: Sequence[int]) -> Value:
    """`sizes` has one for each spatial axis."""
    if _is_global(x, sizes):
        return build(ops.ReduceMax(tuple(range(2, x.rank)), keep_dims=True), x)
    if windows := _regular_windows(x, sizes):
        return max_pool(build, x, windows)
    for axis, count in enumerate(sizes, 2):
        if x.shape[axis] == count:
            continue
        places, _, ends = _places(
            build, compose.scalar(build, compose.size_of(build, x, axis)), count
        )
        places = build(ops.Minimum(), places, build(ops.Sub(), ends, 1))
        x = build(ops.ReduceMax((axis + 1,)), build(ops.Gather(axis), x, places))
    return x


def _is_global(x: Value, sizes: Sequence[int]) -> bool:
    if len(sizes) != x.rank - 2 or min(sizes, default=0) < 1:
        raise ShapeError(f"the output size {list(sizes)} does not suit {x.type}")
    return max(sizes) == 1


def _regular_windows(x: Value, counts: Sequence[int]) -> list[Window] | None:
    """The windows of a plain pool that does the same, if there is one."""
    windows = list(map(_regular_window, x.shape[2:], counts))
    return None if None in windows else [window for window in windows if window]


def _regular_window(size: Dim, count: int) -> Window | None:
    if not isinstance(size, int):
        return None
    strides = {b - a for a, b in pairwise(i * size // count for i in range(count))} or {1}
    lengths = set(_lengths(size, count))
    if len(strides) > 1 or len(lengths) > 1 or 0 in strides:
        return None
    return Window(size, lengths.pop(), strides.pop())


def _lengths(size: int, count: int) -> list[int]:
    return [((i + 1) * size + count - 1) // count - i * size // count for i in range(count)]


def _places(build: Builder, size: Value, count: int) -> tuple[Value, Value, Value]:
    """[count, longest] indices from each window's start on, and the [count, 1] starts and ends."""
    numbers = np.arange(count, dtype=np.int32)[:, None]
    starts = build(ops.FloorDiv(), build(ops.Mul(), size, numbers), count)
    rounded_up = build(ops.Add(), build(ops.Mul(), size, numbers + 1), count - 1)
    ends = build(ops.FloorDiv(), rounded_up, count)
    longest: compose.Size
    if size.known is None:
        longest = build(ops.Add(), build(ops.FloorDiv(), size, count), 2)
    else:
        longest = max(_lengths(int(size.known), count))
    return build(ops.Add(), starts, positions(build, longest)), starts, ends

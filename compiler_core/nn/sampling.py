"""Reading a channels-first image at computed, fractional places."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.resize import Mode, cubic_weights
from compiler_core.nn.sizes import as_float, positions
from compiler_core.ops import compose

# What a place outside the image reads.
Outside = Literal["zeros", "border", "reflection"]

# The pixels that are read, from the one at or before the place.
_OFFSETS = {"linear": (0, 1), "cubic": (-1, 0, 1, 2), "nearest": (0,)}


class _Tap(NamedTuple):
    """Along one axis: the int32 index of a pixel for each place, and its weight."""

    pixel: Value
    weight: Value


def grid_sample(
    build: Builder, x: Value, grid: Value, mode: Mode, outside: Outside, align_corners: bool
) -> Value:
    """The grid is [batch, *space, axes]: coordinates from -1 to 1, the innermost axis's first."""
    if not x.dtype.is_float:
        raise Unsupported(f"an image of {x.dtype}")
    coordinates = reversed(build.node(ops.Unpack(-1, x.rank - 2), [grid]).outputs)
    # How far the image reaches past the centres of its outer pixels.
    margin = 0.0 if align_corners else 0.5
    axes = [
        _grid_taps(build, coordinate, _last_index(build, x, axis), mode, outside, margin)
        for axis, coordinate in enumerate(coordinates, 2)
    ]
    batch = positions(build, compose.size_of(build, x, 0))
    images = compose.reshape(build, batch, [-1] + [1] * len(axes))
    return compose.to_channels_first(build, _weighted_pixels(build, x, images, axes))


def roi_align(
    build: Builder,
    x: Value,
    boxes: Value,
    image_of_box: Value,
    size: tuple[int, int],
    *,
    spatial_scale: float,
    sampling_ratio: int,
    half_pixel: bool,
) -> Value:
    """The mean of the samples in each bin of each box (left, top, right, bottom).

    With no sampling ratio, every box gets as many samples as the largest needs, and those past its
    own number weigh nothing.
    """
    scaled = build(ops.Sub(), build(ops.Mul(), boxes, spatial_scale), 0.5 if half_pixel else 0)
    left, top, right, bottom = build.node(ops.Split(1, 4), [scaled]).outputs

    def taps_along(axis: int, start: Value, end: Value, new_axes_at: int) -> list[_Tap]:
        """Each broadcasts against [boxes, rows, samples, columns, samples]."""
        length = build(ops.Sub(), end, start)
        length = length if half_pixel else build(ops.Maximum(), length, 1)
        last, widen = _last_index(build, x, axis), ops.ExpandDims(new_axes_at)
        taps = _box_taps(build, start, length, size[axis - 2], sampling_ratio, last)
        return [_Tap(*(build(widen, build(widen, part)) for part in tap)) for tap in taps]

    rows, columns = taps_along(2, top, bottom, -1), taps_along(3, left, right, 1)
    images = compose.reshape(build, compose.int32(build, image_of_box), [-1, 1, 1, 1, 1])
    total = build(ops.Sum((2, 4)), _weighted_pixels(build, x, images, [rows, columns]))
    return compose.to_channels_first(build, total)


def _grid_taps(
    build: Builder, coordinate: Value, last: Value, mode: Mode, outside: Outside, margin: float
) -> list[_Tap]:
    extent = build(ops.Add(), last, 2 * margin)
    doubled = build(ops.Mul(), build(ops.Add(), coordinate, 1), extent)
    at = build(ops.Sub(), build(ops.Mul(), doubled, 0.5), margin)
    base = build(ops.Round() if mode == "nearest" else ops.Floor(), at)
    taps = []
    for offset in _OFFSETS[mode]:
        place = build(ops.Add(), base, offset)
        inside = _reflected(build, place, extent, margin) if outside == "reflection" else place
        index = _clamped(build, inside, last)
        weight = _weight(build, build(ops.Abs(), build(ops.Sub(), place, at)), mode)
        if outside == "zeros":
            weight = build(ops.Select(), build(ops.Equal(), index, place), weight, 0)
        taps.append(_Tap(compose.cast(build, index, DType.INT32), weight))
    return taps


def _weight(build: Builder, distance: Value, mode: Mode) -> Value:
    if mode == "nearest":
        return build.like(distance, [1])
    if mode == "cubic":
        return cubic_weights(build, distance, -0.75)
    return build(ops.Sub(), 1, distance)


def _reflected(build: Builder, at: Value, extent: Value, margin: float) -> Value:
    period = build(ops.Maximum(), build(ops.Mul(), extent, 2), 1)
    phase = build(ops.FloorMod(), build(ops.Add(), at, margin), period)
    return build(ops.Sub(), build(ops.Minimum(), phase, build(ops.Sub(), period, phase)), margin)


def _box_taps(
    build: Builder, start: Value, length: Value, bins: int, sampling_ratio: int, last: Value
) -> list[_Tap]:
    """Each is [boxes, bins, samples]."""
    step = build(ops.ExpandDims(2), build(ops.Div(), length, bins))
    if sampling_ratio > 0:
        count = most = build.like(last, sampling_ratio)
    else:
        count = build(ops.Ceil(), step)
        most = build(ops.Maximum(), build(ops.ReduceMax((0, 1, 2)), count), 1)
    sample, divisor = build(ops.Range(), 0, most, 1), build(ops.Maximum(), count, 1)
    within = build(ops.Div(), build(ops.Add(), sample, 0.5), divisor)
    offsets = build(ops.Add(), within, np.arange(bins, dtype=np.float32)[:, None])
    at = build(ops.Add(), build(ops.ExpandDims(2), start), build(ops.Mul(), offsets, step))
    is_near = build(
        ops.LogicalAnd(),
        build(ops.GreaterEqual(), at, -1),
        build(ops.LessEqual(), at, build(ops.Add(), last, 1)),
    )
    counts = build(ops.LogicalAnd(), is_near, build(ops.Less(), sample, count))
    share = build(ops.Div(), as_float(build, counts), divisor)
    at = _clamped(build, at, last)
    low, high = build(ops.Floor(), at), build(ops.Ceil(), at)
    upper = build(ops.Mul(), build(ops.Sub(), at, low), share)
    return [
        _Tap(compose.cast(build, low, DType.INT32), build(ops.Sub(), share, upper)),
        _Tap(compose.cast(build, high, DType.INT32), upper),
    ]


def _weighted_pixels(
    build: Builder, x: Value, images: Value, axes: Sequence[Sequence[_Tap]]
) -> Value:
    """Channels-last samples of x. All indices and weights broadcast together."""
    batch, channels, *space = compose.sizes_of(build, x)
    pixel_count = compose.size_product(build, [batch, *space])
    pixels = compose.reshape(build, compose.to_channels_last(build, x), [pixel_count, channels])

    def term(taps: Sequence[_Tap]) -> Value:
        row = images
        for size, tap in zip(space, taps, strict=True):
            row = build(ops.Add(), build(ops.Mul(), row, size), tap.pixel)
        weight = reduce(partial(build, ops.Mul()), (tap.weight for tap in taps))
        return build(ops.Mul(), build(ops.Gather(), pixels, row), build(ops.ExpandDims(-1), weight))

    return reduce(partial(build, ops.Add()), map(term, product(*axes)))


def _clamped(build: Builder, at: Value, last: Value) -> Value:
    return build(ops.Minimum(), build(ops.Maximum(), at, 0), last)


def _last_index(build: Builder, x: Value, axis: int) -> Value:
    size = compose.scalar(build, compose.size_of(build, x, axis))
    return build(ops.Sub(), as_float(build, size), 1)

"""Operators that read an image at computed, fractional places."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.resize import cubic_weights
from compiler_core.ops import compose

# Along one axis: the int32 index of a pixel for each place, and its weight.
_Tap = tuple[Value, Value]
_OFFSETS = {"linear": (0, 1), "cubic": (-1, 0, 1, 2), "nearest": (0,)}


def _weighted_pixels(
    build: Builder, x: Value, images: Value, axes: Sequence[Sequence[_Tap]]
) -> Value:
    """Channels-last samples of the channels-first x. All indices and weights broadcast together."""
    _, channels, *space = sizes = compose.sizes_of(build, x)
    pixel_count = compose.size_product(build, [sizes[0], *space])
    pixels = compose.reshape(build, compose.to_channels_last(build, x), [pixel_count, channels])

    def term(taps: Sequence[_Tap]) -> Value:
        row = images
        for size, (index, _) in zip(space, taps, strict=True):
            row = build(ops.Add(), build(ops.Mul(), row, size), index)
        weight = reduce(lambda a, b: build(ops.Mul(), a, b), (weight for _, weight in taps))
        return build(ops.Mul(), build(ops.Gather(), pixels, row), build(ops.ExpandDims(-1), weight))

    return reduce(lambda a, b: build(ops.Add(), a, b), map(term, product(*axes)))


def _clamped(build: Builder, at: Value, last: Value) -> Value:
    return build(ops.Minimum(), build(ops.Maximum(), at, 0), last)


def _last_index(build: Builder, x: Value, axis: int) -> Value:
    size = compose.scalar(build, compose.size_of(build, x, axis))
    return build(ops.Sub(), compose.cast(build, size, DType.FLOAT32), 1)


@lowers("GridSample")
def grid_sample(build: Builder, node: OnnxNode, x: Value, grid: Value) -> Value:
    mode, padding = node["mode"].removeprefix("bi"), node["padding_mode"]
    if (
        mode not in _OFFSETS
        or padding not in ("zeros", "border", "reflection")
        or not x.dtype.is_float
    ):
        raise Unsupported(f"the mode {mode!r} and the padding {padding!r} on {x.dtype}")
    # How far the image reaches past the centres of its outer pixels.
    margin = 0.0 if node["align_corners"] else 0.5

    def inside(at: Value, last: Value) -> Value:
        if padding == "reflection":
            period = build(
                ops.Maximum(), build(ops.Mul(), build(ops.Add(), last, 2 * margin), 2), 1
            )
            phase = build(ops.FloorMod(), build(ops.Add(), at, margin), period)
            at = build(
                ops.Sub(), build(ops.Minimum(), phase, build(ops.Sub(), period, phase)), margin
            )
        return _clamped(build, at, last)

    def taps(unit: Value, last: Value) -> Iterator[_Tap]:
        span = build(ops.Mul(), build(ops.Add(), unit, 1), build(ops.Add(), last, 2 * margin))
        at = build(ops.Sub(), build(ops.Mul(), span, 0.5), margin)
        base = build(ops.Round() if mode == "nearest" else ops.Floor(), at)
        for offset in _OFFSETS[mode]:
            place = build(ops.Add(), base, offset)
            distance, index = build(ops.Abs(), build(ops.Sub(), place, at)), inside(place, last)
            weight = build.like(at, 1) if mode == "nearest" else build(ops.Sub(), 1, distance)
            if mode == "cubic":
                weight = cubic_weights(build, distance, -0.75)
            if padding == "zeros":
                weight = build(ops.Select(), build(ops.Equal(), index, place), weight, 0)
            yield (
                compose.cast(build, index, DType.INT32),
                weight if weight.rank else build(ops.ExpandDims(0), weight),
            )

    units = build.node(ops.Unpack(-1, x.rank - 2), [grid]).outputs[::-1]
    axes = [list(taps(unit, _last_index(build, x, axis))) for axis, unit in enumerate(units, 2)]
    batch = build(ops.Range(), 0, compose.scalar(build, compose.size_of(build, x, 0)), 1)
    images = compose.reshape(build, batch, [-1] + [1] * len(axes))
    return compose.to_channels_first(build, _weighted_pixels(build, x, images, axes))


@lowers("RoiAlign")
def roi_align(build: Builder, node: OnnxNode, x: Value, boxes: Value, images: Value) -> Value:
    """With no fixed sampling ratio, every box gets as many samples as the largest needs, and those
    past its own number weigh nothing."""
    if node["mode"] != "avg":
        raise Unsupported(f"the mode {node['mode']!r}")
    centred = node.get("coordinate_transformation_mode") == "half_pixel"
    scaled = build(ops.Sub(), build(ops.Mul(), boxes, node["spatial_scale"]), 0.5 * centred)
    left, top, right, bottom = build.node(ops.Split(1, 4), [scaled]).outputs

    def taps(start: Value, end: Value, bins: int, last: Value) -> Iterator[_Tap]:
        """Each is [boxes, bins, samples]."""
        length = build(ops.Sub(), end, start)
        step = build(ops.Div(), length if centred else build(ops.Maximum(), length, 1), bins)
        start, step = (build(ops.ExpandDims(2), part) for part in (start, step))
        count = most = build.like(x, node["sampling_ratio"])
        if node["sampling_ratio"] <= 0:
            count = build(ops.Ceil(), step)
            most = build(ops.Maximum(), build(ops.ReduceMax((0, 1, 2)), count), 1)
        sample, parts = build(ops.Range(), 0, most, 1), build(ops.Maximum(), count, 1)
        within = build(ops.Div(), build(ops.Add(), sample, 0.5), parts)
        offsets = build(ops.Add(), within, np.arange(bins, dtype=np.float32)[:, None])
        at = build(ops.Add(), start, build(ops.Mul(), offsets, step))
        near = build(
            ops.LogicalAnd(),
            build(ops.GreaterEqual(), at, -1),
            build(ops.LessEqual(), at, build(ops.Add(), last, 1)),
        )
        counts = build(ops.LogicalAnd(), near, build(ops.Less(), sample, count))
        share = build(ops.Div(), compose.cast(build, counts, DType.FLOAT32), parts)
        at = _clamped(build, at, last)
        low = build(ops.Floor(), at)
        upper = build(ops.Mul(), build(ops.Sub(), at, low), share)
        yield compose.cast(build, low, DType.INT32), build(ops.Sub(), share, upper)
        yield compose.cast(build, build(ops.Ceil(), at), DType.INT32), upper

    def spread(pairs: Iterator[_Tap], axis: int) -> list[_Tap]:
        """To [boxes, rows, samples, columns, samples]."""

        def widened(x: Value) -> Value:
            return build(ops.ExpandDims(axis), build(ops.ExpandDims(axis), x))

        return [(widened(index), widened(weight)) for index, weight in pairs]

    rows = spread(taps(top, bottom, node["output_height"], _last_index(build, x, 2)), -1)
    columns = spread(taps(left, right, node["output_width"], _last_index(build, x, 3)), 1)
    images = compose.reshape(build, compose.int32(build, images), [-1, 1, 1, 1, 1])
    total = build(ops.Sum((2, 4)), _weighted_pixels(build, x, images, [rows, columns]))
    return compose.to_channels_first(build, total)

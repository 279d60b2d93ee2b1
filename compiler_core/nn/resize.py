"""Resizing: TFLite's own operators where they are exact, else weighted gathers, an axis at a time.

axes = [axis_to_size(build, x, 2, 64), axis_by_scale(build, x, 3, 1.5)]
resize(build, x, axes, Resampling("linear", Grid.HALF_PIXEL))
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_float, per_channel, positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

Mode = Literal["nearest", "linear", "cubic"]


class Grid(Enum):
    """Where the new pixel i lies among the old ones."""

    # i / scale
    ASYMMETRIC = auto()
    # (i + ½) / scale
    CENTRES = auto()
    # (i + ½) / scale - ½
    HALF_PIXEL = auto()
    # The same, but a lone new pixel is the first old one.
    HALF_PIXEL_OR_FIRST = auto()
    # The same, centred where the new size was rounded.
    HALF_PIXEL_SYMMETRIC = auto()
    # The outer pixels coincide.
    ALIGN_CORNERS = auto()
    # The outer pixels lie on the ends of the axis's `region`.
    REGION = auto()


class Rounding(Enum):
    """Which pixel is the nearest."""

    FLOOR = auto()
    CEIL = auto()
    HALF_DOWN = auto()
    HALF_UP = auto()
    CEIL_IF_SHRINKING = auto()


@dataclass(frozen=True)
class Resampling:
    mode: Mode
    grid: Grid
    rounding: Rounding = Rounding.FLOOR
    cubic_coefficient: float = -0.75
    # Stretches the filter as much as the image shrinks.
    antialias: bool = False
    # Places outside the image weigh nothing, where by default they repeat its edge.
    exclude_outside: bool = False
    # For pixels of a `region` that lie outside the image.
    outside_value: float = 0


@dataclass(frozen=True)
class ResizedAxis:
    # From the front.
    index: int
    # int32 scalars.
    old: Value
    new: Value
    # A float32 scalar. It may be off new / old, by the rounding of `new`.
    scale: Value
    scale_is_ratio: bool
    # The start and the end, as shares of the axis.
    region: tuple[Value, Value] | None = None

    @property
    def factor(self) -> int | None:
        """The scale, if it is a whole number."""
        if self.old.content is None or self.new.content is None or not self.scale_is_ratio:
            return None
        old, new = self.old.content.item(), self.new.content.item()
        if old == 0:
            return None
        factor = new // old
        return factor if isinstance(factor, int) and old * factor == new else None


_HALF_PIXEL = (Grid.HALF_PIXEL, Grid.HALF_PIXEL_OR_FIRST, Grid.HALF_PIXEL_SYMMETRIC)
_RADII = {"linear": 1, "cubic": 2}
# What is added before each operator.
_ROUNDINGS = {
    Rounding.FLOOR: (0.0, ops.Floor()),
    Rounding.CEIL: (0.0, ops.Ceil()),
    Rounding.HALF_DOWN: (-0.5, ops.Ceil()),
    Rounding.HALF_UP: (0.5, ops.Floor()),
}


def axis_to_size(build: Builder, x: Value, axis: int, size: Size) -> ResizedAxis:
    old, new = compose.scalar(build, compose.size_of(build, x, axis)), compose.scalar(build, size)
    scale = build(ops.Div(), as_float(build, new), as_float(build, old))
    return ResizedAxis(axis, old, new, scale, scale_is_ratio=True)


def axis_by_scale(
    build: Builder, x: Value, axis: int, scale: Value | float, rounds: bool = False
) -> ResizedAxis:
    """The new size is the old one times the scale, rounded down or, with `rounds`, half up."""
    old = compose.scalar(build, compose.size_of(build, x, axis))
    if not isinstance(scale, Value):
        scale = build.constant(np.float32(scale))
    if scale.known is not None and float(scale.known).is_integer():
        return ResizedAxis(axis, old, build(ops.Mul(), old, int(scale.known)), scale, True)
    exact = build(ops.Mul(), as_float(build, old), scale)
    new = compose.cast(build, build(ops.Add(), exact, 0.5 if rounds else 0), DType.INT32)
    is_ratio = exact.known is not None and bool(exact.known == new.known)
    return ResizedAxis(axis, old, new, scale, is_ratio)


def resize(build: Builder, x: Value, axes: Sequence[ResizedAxis], how: Resampling) -> Value:
    """Any axes of a tensor of any rank."""
    if how.mode != "nearest" and not x.dtype.is_float:
        raise Unsupported(f"the mode {how.mode!r} on {x.dtype}")
    axes = [axis for axis in axes if axis.factor != 1 or axis.region]
    if axes and (op := _kernel(x, axes, how)):
        return _resize_image(build, op, x, axes)
    outside = []
    for axis in axes:
        at = _coordinates(build, axis, how.grid)
        if how.mode == "nearest":
            x = _nearest(build, x, axis, at, how.rounding)
        else:
            x = _interpolate(build, x, axis, at, how)
        if axis.region:
            beyond = build(ops.Greater(), at, build(ops.Sub(), as_float(build, axis.old), 1))
            is_outside = build(ops.LogicalOr(), build(ops.Less(), at, 0), beyond)
            outside.append(per_channel(build, is_outside, x.rank, axis.index))
    for is_outside in outside:
        x = build(ops.Select(), is_outside, how.outside_value, x)
    return x


def cubic_weights(build: Builder, distance: Value, a: float) -> Value:
    """Keys' convolution kernel."""
    near = compose.polynomial(build, distance, (a + 2, -(a + 3), 0, 1))
    far = compose.polynomial(build, build(ops.Minimum(), distance, 2), (a, -5 * a, 8 * a, -4 * a))
    return build(ops.Select(), build(ops.LessEqual(), distance, 1), near, far)


def _kernel(x: Value, axes: Sequence[ResizedAxis], how: Resampling) -> ops.Resize | None:
    """TFLite's operator, if it gives the very same pixels."""
    moved = {axis.index for axis in axes}
    if x.rank != 4 or x.dtype is not DType.FLOAT32 or not (moved <= {2, 3} or moved <= {1, 2}):
        return None
    if how.mode == "nearest":
        return _nearest_kernel(axes, how)
    return _linear_kernel(axes, how) if how.mode == "linear" else None


def _nearest_kernel(axes: Sequence[ResizedAxis], how: Resampling) -> ops.Resize | None:
    if how.rounding in (Rounding.HALF_DOWN, Rounding.HALF_UP):
        repeats_pixels = how.grid in _HALF_PIXEL
    else:
        repeats_pixels = (
            how.grid in (Grid.ASYMMETRIC, Grid.CENTRES) and how.rounding != Rounding.CEIL
        )
    factors = [axis.factor or 0 for axis in axes]
    if not repeats_pixels or not all(factors):
        return None
    # The kernel multiplies by 1 / factor, which must not round a pixel's edge down.
    is_inexact = any(factor.bit_count() > 1 for factor in factors)
    return ops.ResizeNearestNeighbor(half_pixel_centers=is_inexact)


def _linear_kernel(axes: Sequence[ResizedAxis], how: Resampling) -> ops.Resize | None:
    if how.antialias and not all(axis.factor for axis in axes):
        return None
    if how.grid is Grid.ALIGN_CORNERS:
        return ops.ResizeBilinear(align_corners=True)
    if not all(axis.scale_is_ratio for axis in axes):
        return None
    if how.grid is Grid.HALF_PIXEL_OR_FIRST and any(map(_may_leave_one_pixel, axes)):
        return None
    if how.grid in _HALF_PIXEL:
        return ops.ResizeBilinear(half_pixel_centers=True)
    return ops.ResizeBilinear() if how.grid is Grid.ASYMMETRIC else None


def _may_leave_one_pixel(axis: ResizedAxis) -> bool:
    return not axis.factor and (axis.new.known is None or int(axis.new.known) <= 1)


def _resize_image(build: Builder, op: ops.Resize, x: Value, axes: Sequence[ResizedAxis]) -> Value:
    new_sizes = {axis.index: axis.new for axis in axes}
    is_channels_last = 1 in new_sizes
    space = (1, 2) if is_channels_last else (2, 3)
    size = compose.vector(build, [new_sizes.get(a) or compose.size_of(build, x, a) for a in space])
    if is_channels_last:
        return build(op, x, size)
    return compose.to_channels_first(build, build(op, compose.to_channels_last(build, x), size))


def _coordinates(build: Builder, axis: ResizedAxis, grid: Grid) -> Value:
    """Where each new pixel lies among the old ones. The order of the steps matters, since rounding
    decides which pixel is the nearest."""
    count = axis.new if axis.new.known is None else int(axis.new.known)
    at, old, new = (as_float(build, x) for x in (positions(build, count), axis.old, axis.new))
    span, steps = build(ops.Sub(), old, 1), build(ops.Maximum(), build(ops.Sub(), new, 1), 1)
    has_several = build(ops.Greater(), new, 1)
    if grid is Grid.ASYMMETRIC:
        return build(ops.Div(), at, axis.scale)
    if grid is Grid.ALIGN_CORNERS:
        return build(ops.Div(), build(ops.Mul(), at, span), steps)
    if grid is Grid.REGION:
        start, end = axis.region or (build.like(at, 0), build.like(at, 1))
        width = build(ops.Sub(), end, start)
        offset = build(ops.Div(), build(ops.Mul(), build(ops.Mul(), at, width), span), steps)
        middle = build(ops.Mul(), build(ops.Mul(), width, 0.5), span)
        offset = build(ops.Select(), has_several, offset, middle)
        return build(ops.Add(), build(ops.Mul(), start, span), offset)
    centre = build(ops.Div(), build(ops.Add(), at, 0.5), axis.scale)
    if grid is Grid.CENTRES:
        return centre
    if grid is Grid.HALF_PIXEL_SYMMETRIC:
        share = build(ops.Div(), new, build(ops.Mul(), axis.scale, old))
        shift = build(ops.Mul(), build(ops.Mul(), old, 0.5), build(ops.Sub(), 1, share))
        centre = build(ops.Add(), shift, centre)
    at = build(ops.Sub(), centre, 0.5)
    return build(ops.Select(), has_several, at, 0) if grid is Grid.HALF_PIXEL_OR_FIRST else at


def _known_scale(axis: ResizedAxis, what: str) -> float:
    if axis.scale.known is None:
        raise Unsupported(f"{what} computed at run time")
    return float(axis.scale.known)


def _pixels_at(build: Builder, x: Value, axis: ResizedAxis, places: Value) -> Value:
    indices = build(ops.Maximum(), compose.cast(build, places, DType.INT32), 0)
    indices = build(ops.Minimum(), indices, build(ops.Sub(), axis.old, 1))
    return build(ops.Gather(axis.index), x, indices)


def _nearest(build: Builder, x: Value, axis: ResizedAxis, at: Value, rounding: Rounding) -> Value:
    if rounding is Rounding.CEIL_IF_SHRINKING:
        rounding = Rounding.CEIL if _known_scale(axis, "scales") < 1 else Rounding.FLOOR
    shift, op = _ROUNDINGS[rounding]
    return _pixels_at(build, x, axis, build(op, build(ops.Add(), at, shift)))


def _interpolate(build: Builder, x: Value, axis: ResizedAxis, at: Value, how: Resampling) -> Value:
    shrink = min(_known_scale(axis, "antialias and a scale"), 1) if how.antialias else 1
    radius = math.ceil(_RADII[how.mode] / shrink)
    column = build(ops.ExpandDims(1), at)
    offsets = np.arange(1 - radius, 1 + radius, dtype=np.float32)
    places = build(ops.Add(), build(ops.Floor(), column), offsets)
    distance = build(ops.Mul(), build(ops.Abs(), build(ops.Sub(), places, column)), shrink)
    if how.mode == "cubic":
        weights = cubic_weights(build, distance, how.cubic_coefficient)
    else:
        weights = build(ops.Relu(), build(ops.Sub(), 1, distance))
    if how.exclude_outside and radius > 1:
        weights = build(ops.Select(), build(ops.Less(), places, 0), 0, weights)
        is_before_end = build(ops.Less(), places, as_float(build, axis.old))
        weights = build(ops.Select(), is_before_end, weights, 0)
    weights = build(ops.Div(), weights, build(ops.Sum((1,), keep_dims=True), weights))
    weights = compose.reshape(build, weights, [-1, 2 * radius] + [1] * (x.rank - axis.index - 1))
    terms = build(ops.Mul(), _pixels_at(build, x, axis, places), weights)
    return build(ops.Sum((axis.index + 1,)), terms)

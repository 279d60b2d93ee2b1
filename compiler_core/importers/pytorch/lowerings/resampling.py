"""Resizing, and sampling at the places of a grid."""

from collections.abc import Sequence
from dataclasses import replace

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import size_of, typed
from compiler_core.importers.pytorch.lowerings.numbers import calculated, truncated
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import sampling
from compiler_core.nn.resize import Grid, Mode, Resampling, ResizedAxis, axis_to_size, resize
from compiler_core.nn.sizes import as_float, positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

_MODES: tuple[Mode, ...] = ("linear", "nearest", "cubic")
_OUTSIDES: tuple[sampling.Outside, ...] = ("zeros", "border", "reflection")


@lowers(*(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")))
@lowers(*(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in "123"))
@lowers("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
def upsample(
    build: Builder,
    node: TorchNode,
    x: Value,
    output_size: Sequence[Size] | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Value:
    count = x.rank - 2
    factors = scale_factors or [scales_d, scales_h, scales or scales_w][-count:]
    sizes: Sequence[Size | None] = output_size or [None] * count
    axes = [
        _resized_axis(build, x, axis, size, factor)
        for axis, (size, factor) in enumerate(zip(sizes, factors, strict=True), 2)
    ]
    if "nearest" in node.name:
        return _nearest(build, x, axes, factors, is_centred="exact" in node.name)
    is_smoothed = node.name.endswith("_aa")
    how = Resampling(
        "cubic" if "cubic" in node.name else "linear",
        Grid.ALIGN_CORNERS if align_corners else Grid.HALF_PIXEL,
        cubic_coefficient=-0.5 if is_smoothed else -0.75,
        antialias=is_smoothed,
        exclude_outside=is_smoothed,
    )
    if how.mode == "linear":  # PyTorch copies an axis that keeps its size, whatever the scale.
        axes = [axis for axis in axes if axis.old.known is None or axis.old.known != axis.new.known]
    return resize(build, x, axes, how)


def _resized_axis(
    build: Builder, x: Value, axis: int, size: Size | None, factor: float | None
) -> ResizedAxis:
    """Pixels are placed by the given scale, though the size that follows from it is rounded."""
    old = size_of(build, x, axis)
    if size is None:
        assert factor is not None
        times = int(factor) if float(factor).is_integer() else factor
        size = truncated(build, calculated(build, ops.Mul(), old, times))
    resized = axis_to_size(build, x, axis, size)
    if not factor or resized.factor == factor or (isinstance(old, int) and old * factor == size):
        return resized
    return replace(resized, scale=typed(build, factor, DType.FLOAT32), scale_is_ratio=False)


def _nearest(
    build: Builder,
    x: Value,
    axes: Sequence[ResizedAxis],
    factors: Sequence[float | None],
    is_centred: bool,
) -> Value:
    if all(axis.factor for axis in axes):
        return resize(build, x, axes, Resampling("nearest", Grid.CENTRES))
    # In PyTorch's very steps, since their rounding decides between two pixels.
    for axis, factor in zip(axes, factors, strict=True):
        step = build(ops.Div(), as_float(build, axis.old), as_float(build, axis.new))
        step = build.like(step, 1 / factor) if factor else step
        count = axis.new if axis.new.known is None else int(axis.new.known)
        at = build(ops.Add(), as_float(build, positions(build, count)), 0.5 * is_centred)
        places = compose.cast(build, build(ops.Mul(), at, step), DType.INT32)
        places = build(ops.Minimum(), places, build(ops.Sub(), axis.old, 1))
        x = build(ops.Gather(axis.index), x, places)
    return x


@lowers("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    build: Builder,
    node: TorchNode,
    x: Value,
    grid: Value,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Value:
    mode, outside = _MODES[interpolation_mode], _OUTSIDES[padding_mode]
    return sampling.grid_sample(build, x, grid, mode, outside, align_corners)

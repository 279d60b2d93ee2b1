"""Resize, and Upsample before it."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.common import choice
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.nn.resize import (
    Grid,
    Mode,
    Resampling,
    ResizedAxis,
    Rounding,
    axis_by_scale,
    axis_to_size,
    resize,
)
from compiler_core.nn.sizes import from_front, items_of
from compiler_core.ops import compose

MODES: dict[str, Mode] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
_GRIDS = {
    "align_corners": Grid.ALIGN_CORNERS,
    "asymmetric": Grid.ASYMMETRIC,
    "half_pixel": Grid.HALF_PIXEL,
    "half_pixel_symmetric": Grid.HALF_PIXEL_SYMMETRIC,
    "pytorch_half_pixel": Grid.HALF_PIXEL_OR_FIRST,
    "tf_crop_and_resize": Grid.REGION,
    "tf_half_pixel_for_nn": Grid.CENTRES,
}
_ROUNDINGS = {
    "ceil": Rounding.CEIL,
    "floor": Rounding.FLOOR,
    "round_prefer_ceil": Rounding.HALF_UP,
    "round_prefer_floor": Rounding.HALF_DOWN,
}
# How one scale for all axes is chosen.
_POLICIES = {"stretch": None, "not_larger": ops.Minimum(), "not_smaller": ops.Maximum()}


@lowers("Resize", "Upsample")
def resize_(
    build: Builder,
    node: OnnxNode,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Value:
    if node.opset < 11:
        roi, scales = None, roi
    if stated := node.get("scales"):
        scales = build.constant(np.array(stated, np.float32))
    how = _resampling(node)
    axes = _axes(build, node, x, scales, sizes)
    if how.grid is Grid.REGION and roi is not None and roi.shape != (0,):
        axes = [_with_region(build, axis, roi, at, len(axes)) for at, axis in enumerate(axes)]
    return resize(build, x, axes, how)


def _resampling(node: OnnxNode) -> Resampling:
    mode = choice(node, "mode", MODES)
    node.ignore("nearest_mode")
    if mode == "nearest" and node.get("nearest_mode") is not None:
        rounding = choice(node, "nearest_mode", _ROUNDINGS)
    else:  # As it was before opset 11.
        rounding = Rounding.CEIL_IF_SHRINKING if node.op == "Resize" else Rounding.FLOOR
    return Resampling(
        mode,
        choice(node, "coordinate_transformation_mode", _GRIDS, "asymmetric"),
        rounding,
        cubic_coefficient=node.get("cubic_coeff_a", -0.75),
        antialias=bool(node.get("antialias")),
        exclude_outside=bool(node.get("exclude_outside")),
        outside_value=node.get("extrapolation_value", 0),
    )


def _axes(
    build: Builder, node: OnnxNode, x: Value, scales: Value | None, sizes: Value | None
) -> list[ResizedAxis]:
    indices = [from_front(axis, x.rank) for axis in node.get("axes") or range(x.rank)]
    choose = choice(node, "keep_aspect_ratio_policy", _POLICIES, "stretch")
    if sizes is not None and sizes.shape == (len(indices),):
        pairs = zip(indices, items_of(build, sizes), strict=True)
        axes = [axis_to_size(build, x, index, size) for index, size in pairs]
        if choose is None:
            return axes
        scale = reduce(partial(build, choose), (axis.scale for axis in axes))
        return [axis_by_scale(build, x, index, scale, rounds=True) for index in indices]
    if scales is not None and scales.shape == (len(indices),):
        return [
            axis_by_scale(build, x, index, _scale_at(build, scales, at))
            for at, index in enumerate(indices)
        ]
    raise ShapeError(f"it needs a size or a scale for each of {len(indices)} axes")


def _scale_at(build: Builder, scales: Value, at: int) -> Value:
    """Exporters join the fixed scales of batch and channels to computed ones."""
    if scales.known is None and scales.producer and isinstance(scales.op, ops.Concat):
        first = scales.producer.inputs[0]
        if first.known is not None and at < first.known.size:
            scales = first
    return compose.element(build, scales, at)


def _with_region(build: Builder, axis: ResizedAxis, roi: Value, at: int, count: int) -> ResizedAxis:
    start, end = compose.element(build, roi, at), compose.element(build, roi, at + count)
    return axis if start.known == 0 and end.known == 1 else replace(axis, region=(start, end))

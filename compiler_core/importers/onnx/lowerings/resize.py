"""Resize: TFLite's own operators where they are exact, else weighted gathers, an axis at a time."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import known
from compiler_core.ir import Builder, DType, ShapeError, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import from_front, items_of, per_channel, positions
from compiler_core.ops import compose

_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_CROP = "tf_crop_and_resize"
_RADII = {"linear": 1, "cubic": 2}


@dataclass(frozen=True)
class _Axis:
    index: int
    # int32 scalars.
    old: Value
    new: Value
    # float32 scalars. The scale may be off new / old, by the rounding of `new`.
    scale: Value
    scale_is_ratio: bool
    region: tuple[Value, Value] | None = None

    @property
    def factor(self) -> int | None:
        """The scale, if it is a whole number."""
        if self.old.content is not None and self.new.content is not None and self.scale_is_ratio:
            old, new = self.old.content.item(), self.new.content.item()
            if old != 0 and isinstance(factor := new // old, int) and old * factor == new:
                return factor
        return None


@lowers("Resize", "Upsample")
def resize(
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
    scales, sizes = (None if v is None or v.shape == (0,) else v for v in (scales, sizes))
    mode = "linear" if node["mode"] == "bilinear" else node["mode"]
    transform = node.get("coordinate_transformation_mode", "asymmetric")
    node.ignore(
        "nearest_mode", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"
    )
    if mode != "nearest" and (mode not in _RADII or not x.dtype.is_float):
        raise Unsupported(f"the mode {mode!r} on {x.dtype}")

    axes = _axes(build, node, x, scales, sizes, roi if transform == _CROP else None)
    axes = [axis for axis in axes if axis.factor != 1 or axis.region]
    if axes and (op := _kernel(node, x, axes, mode, transform)):
        return _resize_image(build, op, x, axes)
    outside = []
    for axis in axes:
        at = _coordinates(build, axis, transform)
        x = (_pick if mode == "nearest" else _interpolate)(build, node, x, axis, at)
        if axis.region:
            beyond = build(ops.Greater(), at, build(ops.Sub(), _real(build, axis.old), 1))
            off = build(ops.LogicalOr(), build(ops.Less(), at, 0), beyond)
            outside.append(per_channel(build, off, x.rank, axis.index))
    for off in outside:
        x = build(ops.Select(), off, node["extrapolation_value"], x)
    return x


def _real(build: Builder, x: Value) -> Value:
    return compose.cast(build, x, DType.FLOAT32)


def _axes(
    build: Builder,
    node: OnnxNode,
    x: Value,
    scales: Value | None,
    sizes: Value | None,
    roi: Value | None,
) -> list[_Axis]:
    indices = [from_front(axis, x.rank) for axis in node.get("axes") or range(x.rank)]
    olds = [compose.scalar(build, compose.size_of(build, x, axis)) for axis in indices]
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy not in ("stretch", "not_larger", "not_smaller"):
        raise Unsupported(f"the keep_aspect_ratio_policy {policy!r}")
    if sizes is not None and sizes.shape == (len(indices),):
        news = [compose.scalar(build, size) for size in items_of(build, sizes)]
        factors = [
            build(ops.Div(), _real(build, new), _real(build, old))
            for new, old in zip(news, olds, strict=True)
        ]
        exact = [policy == "stretch"] * len(indices)
        if policy != "stretch":
            choose = ops.Minimum() if policy == "not_larger" else ops.Maximum()
            factors = [reduce(lambda a, b: build(choose, a, b), factors)] * len(indices)
            news = [_scaled_size(build, old, factors[0], 0.5)[0] for old in olds]
    elif scales is not None and scales.shape == (len(indices),):
        factors = [_item(build, scales, at) for at in range(len(indices))]
        scaled = [_scaled_size(build, *pair) for pair in zip(olds, factors, strict=True)]
        news, exact = [new for new, _ in scaled], [is_exact for _, is_exact in scaled]
    else:
        raise ShapeError(f"it needs a size or a scale for each of {len(indices)} axes")
    regions = [_region(build, roi, at, len(indices)) for at in range(len(indices))]
    return list(map(_Axis, indices, olds, news, factors, exact, regions))


def _item(build: Builder, vector: Value, at: int) -> Value:
    """Exporters join the fixed scales of batch and channels to computed ones."""
    if vector.known is None and vector.producer and isinstance(vector.op, ops.Concat):
        first = vector.producer.inputs[0]
        if first.known is not None and at < first.known.size:
            vector = first
    return compose.element(build, vector, at)


def _scaled_size(build: Builder, old: Value, scale: Value, bias: float = 0) -> tuple[Value, bool]:
    """floor(old · scale + bias), and whether that is sure to be old · scale itself."""
    if scale.known is not None and float(scale.known).is_integer():
        return build(ops.Mul(), old, int(scale.known)), True
    real = build(ops.Mul(), _real(build, old), scale)
    new = compose.cast(build, build(ops.Add(), real, bias), DType.INT32)
    return new, real.known is not None and bool(real.known == new.known)


def _region(build: Builder, roi: Value | None, at: int, count: int) -> tuple[Value, Value] | None:
    if roi is None or roi.shape == (0,):
        return None
    start, end = (compose.element(build, roi, index) for index in (at, at + count))
    return None if start.known == 0 and end.known == 1 else (start, end)


def _kernel(
    node: OnnxNode, x: Value, axes: list[_Axis], mode: str, transform: str
) -> ops.Resize | None:
    moved = {axis.index for axis in axes}
    if x.rank != 4 or x.dtype is not DType.FLOAT32 or not (moved <= {2, 3} or moved <= {1, 2}):
        return None
    factors = [axis.factor for axis in axes]
    if mode == "nearest":
        rounding = node.get("nearest_mode", "floor")
        centred = transform in _HALF_PIXEL and rounding.startswith("round")
        if not all(factors) or not (centred or (transform, rounding) == ("asymmetric", "floor")):
            return None
        # The kernel multiplies by 1 / factor, which must not round a pixel's edge down.
        return ops.ResizeNearestNeighbor(half_pixel_centers=any(f and f & (f - 1) for f in factors))
    if mode != "linear" or (node.get("antialias") and not all(factors)):
        return None
    if transform == "align_corners":
        return ops.ResizeBilinear(align_corners=True)
    if not all(axis.scale_is_ratio for axis in axes):
        return None
    is_wide = all(a.factor or (a.new.known is not None and a.new.known > 1) for a in axes)
    if transform in _HALF_PIXEL and (transform != "pytorch_half_pixel" or is_wide):
        return ops.ResizeBilinear(half_pixel_centers=True)
    return ops.ResizeBilinear() if transform == "asymmetric" else None


def _resize_image(build: Builder, op: ops.Resize, x: Value, axes: list[_Axis]) -> Value:
    news = {axis.index: axis.new for axis in axes}
    space = (1, 2) if 1 in news else (2, 3)
    size = compose.vector(build, [news.get(a) or compose.size_of(build, x, a) for a in space])
    if space == (1, 2):
        return build(op, x, size)
    return compose.to_channels_first(build, build(op, compose.to_channels_last(build, x), size))


def _coordinates(build: Builder, axis: _Axis, transform: str) -> Value:
    """Where each new pixel lies among the old ones. The order of the steps is onnxruntime's, since
    rounding decides which pixel is the nearest."""
    count = axis.new if axis.new.known is None else int(axis.new.known)
    at, old, new = (_real(build, x) for x in (positions(build, count), axis.old, axis.new))
    span, steps = build(ops.Sub(), old, 1), build(ops.Maximum(), build(ops.Sub(), new, 1), 1)
    is_wide = build(ops.Greater(), new, 1)
    if transform == "asymmetric":
        return build(ops.Div(), at, axis.scale)
    if transform == "align_corners":
        return build(ops.Div(), build(ops.Mul(), at, span), steps)
    if transform == _CROP:
        start, end = axis.region or (build.like(at, 0), build.like(at, 1))
        width = build(ops.Sub(), end, start)
        offset = build(ops.Div(), build(ops.Mul(), build(ops.Mul(), at, width), span), steps)
        offset = build(
            ops.Select(), is_wide, offset, build(ops.Mul(), build(ops.Mul(), width, 0.5), span)
        )
        return build(ops.Add(), build(ops.Mul(), start, span), offset)
    centre = build(ops.Div(), build(ops.Add(), at, 0.5), axis.scale)
    if transform == "tf_half_pixel_for_nn":
        return centre
    if transform not in _HALF_PIXEL:
        raise Unsupported(f"the coordinate transformation {transform!r}")
    if transform == "half_pixel_symmetric":
        share = build(ops.Div(), new, build(ops.Mul(), axis.scale, old))
        shift = build(ops.Mul(), build(ops.Mul(), old, 0.5), build(ops.Sub(), 1, share))
        centre = build(ops.Add(), shift, centre)
    at = build(ops.Sub(), centre, 0.5)
    return build(ops.Select(), is_wide, at, 0) if transform == "pytorch_half_pixel" else at


def _gather(build: Builder, x: Value, axis: _Axis, places: Value) -> Value:
    indices = build(ops.Maximum(), compose.cast(build, places, DType.INT32), 0)
    indices = build(ops.Minimum(), indices, build(ops.Sub(), axis.old, 1))
    return build(ops.Gather(axis.index), x, indices)


def _pick(build: Builder, node: OnnxNode, x: Value, axis: _Axis, at: Value) -> Value:
    rounding = node.get("nearest_mode")
    if rounding is None:  # Before opset 11.
        rounding = "ceil" if node.op == "Resize" and known(axis.scale, "scales") < 1 else "floor"
    forms = {
        "floor": (ops.Floor(), 0.0),
        "ceil": (ops.Ceil(), 0.0),
        "round_prefer_floor": (ops.Ceil(), -0.5),
        "round_prefer_ceil": (ops.Floor(), 0.5),
    }
    if rounding not in forms:
        raise Unsupported(f"the nearest_mode {rounding!r}")
    op, shift = forms[rounding]
    return _gather(build, x, axis, build(op, build(ops.Add(), at, shift)))


def _interpolate(build: Builder, node: OnnxNode, x: Value, axis: _Axis, at: Value) -> Value:
    # Antialiasing stretches the filter as much as the image shrinks.
    squeeze = (
        min(float(known(axis.scale, "antialias and a scale")), 1) if node.get("antialias") else 1
    )
    is_cubic = node["mode"] == "cubic"
    radius = math.ceil(_RADII["cubic" if is_cubic else "linear"] / squeeze)
    column = build(ops.ExpandDims(1), at)
    offsets = np.arange(1 - radius, 1 + radius, dtype=np.float32)
    places = build(ops.Add(), build(ops.Floor(), column), offsets)
    distance = build(ops.Mul(), build(ops.Abs(), build(ops.Sub(), places, column)), squeeze)
    if is_cubic:
        weights = cubic_weights(build, distance, node["cubic_coeff_a"])
    else:
        weights = build(ops.Relu(), build(ops.Sub(), 1, distance))
    if node.get("exclude_outside") and (is_cubic or squeeze < 1):
        weights = build(ops.Select(), build(ops.Less(), places, 0), 0, weights)
        weights = build(ops.Select(), build(ops.Less(), places, _real(build, axis.old)), weights, 0)
    weights = build(ops.Div(), weights, build(ops.Sum((1,), keep_dims=True), weights))
    weights = compose.reshape(build, weights, [-1, 2 * radius] + [1] * (x.rank - axis.index - 1))
    terms = build(ops.Mul(), _gather(build, x, axis, places), weights)
    return build(ops.Sum((axis.index + 1,)), terms)


def cubic_weights(build: Builder, distance: Value, a: float) -> Value:
    """Keys' convolution kernel."""
    near = compose.polynomial(build, distance, (a + 2, -(a + 3), 0, 1))
    far = compose.polynomial(build, build(ops.Minimum(), distance, 2), (a, -5 * a, 8 * a, -4 * a))
    return build(ops.Select(), build(ops.LessEqual(), distance, 1), near, far)

"""What detectors do with boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compiler_core import ops
from compiler_core.importers.registry import Unsupported, known_ints
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.importers.tensorflow.sizes import combine, count_to, crop_axes, pad_axes
from compiler_core.ir import Builder, DType, Value
from compiler_core.ops import compose
from compiler_core.ops.compose import Size, cast, scalar, size_of
from compiler_core.ops.rules import require, require_rank

_FLOAT = np.finfo(np.float32)


@lowers("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
@lowers("NonMaxSuppressionV5")
def suppress(
    b: Builder, node: TfNode, boxes: Value, scores: Value, limit: Value, *settings: Value
) -> Sequence[Value]:
    overlap = settings[0] if settings else b.like(scores, node["iou_threshold"])
    floor = settings[1] if len(settings) > 1 else b.like(scores, _FLOAT.min)
    # TFLite suppresses a box that reaches the overlap, and TensorFlow one that exceeds it.
    can_suppress = b(ops.Less(), overlap, one := b.like(overlap, 1))
    overlap = b(ops.Mul(), overlap, b.like(overlap, 1 + _FLOAT.eps))
    overlap = b(ops.Minimum(), b(ops.Maximum(), overlap, b.like(overlap, _FLOAT.tiny)), one)
    is_padded = node.get("pad_to_max_output_size", False)
    most = limit if is_padded else combine(b, ops.Minimum(), limit, size_of(b, scores, 0))
    if len(settings) > 2 and settings[2].known != 0:
        boxes = _set_apart(b, boxes, b.constant(True))
        inputs = [boxes, scores, scalar(b, most), one, floor, settings[2]]
        if settings[2].known is None:
            is_soft = b(ops.Greater(), settings[2], b.like(scores, 0))
            inputs[3] = b(ops.Select(), is_soft, inputs[3], overlap)
        *chosen, count = b.node(ops.SoftNonMaxSuppression(), inputs).outputs
    else:
        boxes = _set_apart(b, boxes, can_suppress)
        *chosen, count = _suppress_in_order(b, boxes, scores, most, overlap, floor)
    if is_padded:
        is_filled = b(ops.Less(), count_to(b, most), count)
        chosen = [b(ops.Select(), is_filled, x, b.like(x, 0)) for x in chosen]
    else:
        chosen = [crop_axes(b, x, {0: (0, count)}) for x in chosen]
    return (
        [*chosen, count]
        if node.op.endswith("V5")
        else [chosen[0], count][: len(node.output_types())]
    )


def _set_apart(b: Builder, boxes: Value, can_suppress: Value) -> Value:
    """Gives each box that can suppress nothing a place of its own, far away. LiteRT relies on a
    box to suppress itself, and so would choose one without an area again and again."""
    start, end = b.node(ops.Split(1, 2), [boxes]).outputs
    area = b(ops.Abs(), b(ops.ReduceProd((1,), keep_dims=True), b(ops.Sub(), end, start)))
    stays = b(ops.Greater(), area, b.like(area, _FLOAT.tiny))
    if not can_suppress.known:
        stays = b(ops.LogicalAnd(), stays, can_suppress)
    index = cast(b, b(ops.ExpandDims(1), count_to(b, size_of(b, boxes, 0))), boxes.dtype)
    columns = b(ops.Mul(), index, b.like(boxes, [0, 1, 0, 1]))
    places = b(ops.Add(), columns, b.like(boxes, [-2e18, 0, -1e18, 1]))
    return b(ops.Select(), stays, boxes, places)


def _suppress_in_order(
    b: Builder, boxes: Value, scores: Value, most: Size, overlap: Value, floor: Value
) -> list[Value]:
    """Of equal scores TensorFlow takes the first, and TFLite any. So it is given ranks instead."""
    count = scalar(b, combine(b, ops.Add(), size_of(b, scores, 0), 1))
    # One more box, which is never chosen, spares the kernels an empty tensor.
    boxes = pad_axes(b, boxes, {0: (0, 1)})
    scores = b(ops.Concat(0), scores, b.like(scores, [-np.inf]))
    falling, order = b.node(ops.TopK(), [scores, count]).outputs
    ranks = cast(b, b(ops.Sub(), count, count_to(b, count)), DType.FLOAT32)
    zero = b.like(ranks, 0)
    ranks = b(ops.Select(), b(ops.Greater(), falling, floor), ranks, zero)
    inputs = [b(ops.Gather(), boxes, order), ranks, scalar(b, most), overlap, zero]
    kept, number = b.node(ops.NonMaxSuppression(), inputs).outputs
    return [b(ops.Gather(), order, kept), b(ops.Gather(), falling, kept), number]


class _Samples(NamedTuple):
    """Where each box reads along one axis: [boxes, samples] each."""

    position: Value
    is_inside: Value


def _samples(b: Builder, start: Value, end: Value, size: Size, count: int) -> _Samples:
    """In TensorFlow's order of operations, as rounding decides what lies on the image's edge."""
    last = cast(b, scalar(b, combine(b, ops.Sub(), size, 1)), DType.FLOAT32)
    if count == 1:
        position = b(ops.Mul(), b(ops.Mul(), b(ops.Add(), start, end), b.like(last, 0.5)), last)
    else:
        span = b(ops.Mul(), b(ops.Sub(), end, start), last)
        step = b(ops.Div(), span, b.like(last, count - 1))
        offsets = b(ops.Mul(), step, b.like(last, np.arange(count)))
        position = b(ops.Add(), b(ops.Mul(), start, last), offsets)
    clamped = b(ops.Minimum(), b(ops.Relu(), position), last)
    return _Samples(clamped, b(ops.Equal(), position, clamped))


@lowers("CropAndResize")
def crop_and_resize(
    b: Builder, node: TfNode, image: Value, boxes: Value, image_of_box: Value, size: Value
) -> Value:
    require_rank(image, 4, "image")
    require_rank(boxes, 2, "boxes")
    crop_height, crop_width = known_ints(size, "a crop size")
    require(min(crop_height, crop_width) > 0, "the crop size must be positive")
    if node["method"] not in ("bilinear", "nearest"):
        raise Unsupported(f"the method {node['method']!r}")
    batch, height, width, depth = compose.sizes_of(b, image)
    pixel_count = compose.size_product(b, [batch, height, width])
    pixels = compose.reshape(b, cast(b, image, DType.FLOAT32), [pixel_count, depth])
    top, left, bottom, right = b.node(ops.Split(1, 4), [boxes]).outputs
    rows = _samples(b, top, bottom, height, crop_height)
    columns = _samples(b, left, right, width, crop_width)
    y, x = b(ops.ExpandDims(2), rows.position), b(ops.ExpandDims(1), columns.position)
    first_row = b(ops.Mul(), compose.reshape(b, image_of_box, [-1, 1, 1]), scalar(b, height))

    def read(row: Value, column: Value) -> Value:
        start = b(ops.Mul(), b(ops.Add(), first_row, cast(b, row, DType.INT32)), scalar(b, width))
        return b(ops.Gather(), pixels, b(ops.Add(), start, cast(b, column, DType.INT32)))

    def blend(low: Value, high: Value, position: Value) -> Value:
        share = b(ops.ExpandDims(3), b(ops.Sub(), position, b(ops.Floor(), position)))
        return b(ops.Add(), low, b(ops.Mul(), b(ops.Sub(), high, low), share))

    if node["method"] == "nearest":
        crops = read(*(b(ops.Add(), position, b.like(position, 0.5)) for position in (y, x)))
    else:
        next_x = b(ops.Ceil(), x)
        upper, lower = (blend(read(r, x), read(r, next_x), x) for r in (y, b(ops.Ceil(), y)))
        crops = blend(upper, lower, y)
    is_inside = b(
        ops.LogicalAnd(),
        compose.reshape(b, rows.is_inside, [-1, crop_height, 1, 1]),
        compose.reshape(b, columns.is_inside, [-1, 1, crop_width, 1]),
    )
    return b(ops.Select(), is_inside, crops, b.like(crops, node["extrapolation_value"]))

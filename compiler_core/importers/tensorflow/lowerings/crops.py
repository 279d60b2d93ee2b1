"""Crops boxes out of images."""

from typing import NamedTuple

import numpy as np

from compiler_core import ops
from compiler_core.importers.registry import known_ints
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import combine
from compiler_core.ops import compose
from compiler_core.ops.compose import Size, cast, scalar
from compiler_core.ops.rules import require, require_rank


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

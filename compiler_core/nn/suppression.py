"""Non-max suppression as TensorFlow and ONNX define it, on top of LiteRT's kernel."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.ops.compose import cast, scalar, size_of

_FLOAT = np.finfo(np.float32)


def kernel_overlap(b: Builder, overlap: Value) -> Value:
    """TFLite suppresses a box that reaches the overlap, and the others one that exceeds it."""
    above = b(ops.Mul(), overlap, b.like(overlap, 1 + _FLOAT.eps))
    return b(ops.Minimum(), b(ops.Maximum(), above, b.like(above, _FLOAT.tiny)), b.like(above, 1))


def _count_to(b: Builder, count: Value) -> Value:
    return b(ops.Range(), b.ints(0), count, b.ints(1))


def set_apart(b: Builder, boxes: Value, can_suppress: Value) -> Value:
    """Gives each box that can suppress nothing a place of its own, far away. LiteRT relies on a
    box to suppress itself, and so would choose one without a finite area again and again."""
    start, end = b.node(ops.Split(1, 2), [boxes]).outputs
    area = b(ops.Abs(), b(ops.ReduceProd((1,), keep_dims=True), b(ops.Sub(), end, start)))
    is_finite = b(ops.Less(), area, b.like(area, _FLOAT.max / 2))
    stays = b(ops.LogicalAnd(), b(ops.Greater(), area, b.like(area, _FLOAT.tiny)), is_finite)
    if not can_suppress.known:
        stays = b(ops.LogicalAnd(), stays, can_suppress)
    index = b(ops.ExpandDims(1), _count_to(b, scalar(b, size_of(b, boxes, 0))))
    columns = b(ops.Mul(), cast(b, index, boxes.dtype), b.like(boxes, [0, 1, 0, 1]))
    places = b(ops.Add(), columns, b.like(boxes, [-2e18, 0, -1e18, 1]))
    return b(ops.Select(), stays, boxes, places)


def suppress_in_order(
    b: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value
) -> list[Value]:
    """The indices and scores of the boxes kept, padded to `most`, and their number.

    Of equal scores the first must win, and TFLite takes any. So it is given ranks instead.
    """
    boxes = set_apart(b, boxes, b(ops.Less(), overlap, b.like(overlap, 1)))
    count = b(ops.Add(), scalar(b, size_of(b, scores, 0)), b.ints(1))
    # TopK cannot sort NaN, which passes no floor.
    scores = b(ops.Select(), b(ops.Greater(), scores, floor), scores, b.like(scores, -np.inf))
    # One more box, which is never chosen, spares the kernels an empty tensor.
    boxes = b(ops.Pad(), boxes, b.ints([[0, 1], [0, 0]]))
    scores = b(ops.Concat(0), scores, b.like(scores, [-np.inf]))
    falling, order = b.node(ops.TopK(), [scores, count]).outputs
    ranks = cast(b, b(ops.Sub(), count, _count_to(b, count)), DType.FLOAT32)
    zero = b.like(ranks, 0)
    ranks = b(ops.Select(), b(ops.Greater(), falling, floor), ranks, zero)
    inputs = [b(ops.Gather(), boxes, order), ranks, most, kernel_overlap(b, overlap), zero]
    kept, number = b.node(ops.NonMaxSuppression(), inputs).outputs
    return [b(ops.Gather(), order, kept), b(ops.Gather(), falling, kept), number]

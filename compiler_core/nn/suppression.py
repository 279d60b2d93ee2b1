"""Greedy non-max suppression, on top of LiteRT's kernel."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.loops import counted_loop
from compiler_core.nn.sizes import positions
from compiler_core.ops.compose import cast, scalar, size_of, sizes_of, vector

_FLOAT = np.finfo(np.float32)


def kernel_overlap(build: Builder, overlap: Value) -> Value:
    """TFLite suppresses a box that reaches the overlap, and the others one that exceeds it."""
    above = build(ops.Mul(), overlap, build.like(overlap, 1 + _FLOAT.eps))
    return build(
        ops.Minimum(),
        build(ops.Maximum(), above, build.like(above, _FLOAT.tiny)),
        build.like(above, 1),
    )


def set_apart(build: Builder, boxes: Value, can_suppress: Value) -> Value:
    """Gives each box that can suppress nothing a place of its own, far away. LiteRT relies on a
    box to suppress itself, and so would choose one without a finite area again and again."""
    start, end = build.node(ops.Split(1, 2), [boxes]).outputs
    area = build(
        ops.Abs(), build(ops.ReduceProd((1,), keep_dims=True), build(ops.Sub(), end, start))
    )
    is_finite = build(ops.Less(), area, build.like(area, _FLOAT.max / 2))
    stays = build(
        ops.LogicalAnd(), build(ops.Greater(), area, build.like(area, _FLOAT.tiny)), is_finite
    )
    if not can_suppress.known:
        stays = build(ops.LogicalAnd(), stays, can_suppress)
    index = build(ops.ExpandDims(1), positions(build, scalar(build, size_of(build, boxes, 0))))
    columns = build(ops.Mul(), cast(build, index, boxes.dtype), build.like(boxes, [0, 1, 0, 1]))
    places = build(ops.Add(), columns, build.like(boxes, [-2e18, 0, -1e18, 1]))
    return build(ops.Select(), stays, boxes, places)


def suppress_in_order(
    build: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value
) -> list[Value]:
    """The indices and scores of the boxes kept, padded to `most`, and their number.

    Of equal scores the first must win, and TFLite takes any. So it is given ranks instead.
    """
    boxes = set_apart(build, boxes, build(ops.Less(), overlap, build.like(overlap, 1)))
    count = build(ops.Add(), scalar(build, size_of(build, scores, 0)), build.ints(1))
    # TopK cannot sort NaN, which passes no floor.
    scores = build(
        ops.Select(), build(ops.Greater(), scores, floor), scores, build.like(scores, -np.inf)
    )
    # One more box, which is never chosen, spares the kernels an empty tensor.
    boxes = build(ops.Pad(), boxes, build.ints([[0, 1], [0, 0]]))
    scores = build(ops.Concat(0), scores, build.like(scores, [-np.inf]))
    falling, order = build.node(ops.TopK(), [scores, count]).outputs
    ranks = cast(build, build(ops.Sub(), count, positions(build, count)), DType.FLOAT32)
    zero = build.like(ranks, 0)
    ranks = build(ops.Select(), build(ops.Greater(), falling, floor), ranks, zero)
    inputs = [build(ops.Gather(), boxes, order), ranks, most, kernel_overlap(build, overlap), zero]
    kept, number = build.node(ops.NonMaxSuppression(), inputs).outputs
    return [build(ops.Gather(), order, kept), build(ops.Gather(), falling, kept), number]


def suppress_each_class(
    build: Builder, boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value
) -> Value:
    """int64 rows of (image, class, box), from scores that are [images, classes, boxes].

    TFLite's operator takes one class of one image, so it runs in a loop over both.
    """
    images, classes, _ = (scalar(build, size) for size in sizes_of(build, scores))

    def one_class(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        number, found = variables
        boxes, scores, classes, *thresholds = captured
        image, label = (inner(op, number, classes) for op in (ops.FloorDiv(), ops.FloorMod()))
        own = inner(ops.Gather(), inner(ops.Gather(), scores, image), label)
        chosen, _, length = suppress_in_order(
            inner, inner(ops.Gather(), boxes, image), own, *thresholds
        )
        column = inner(ops.Mul(), inner(ops.ExpandDims(1), chosen), inner.ints([0, 0, 1]))
        rows = inner(ops.Add(), column, vector(inner, [image, label, 0]))
        kept = inner(ops.Slice(), rows, inner.ints([0, 0]), vector(inner, [length, 3]))
        return [inner(ops.Concat(0), found, kept)]

    nothing = build.constant(np.zeros((0, 3), np.int32))
    rounds = build(ops.Mul(), images, classes)
    shared = [boxes, scores, classes, most, overlap, floor]
    (found,) = counted_loop(build, rounds, [nothing], shared, one_class)
    return cast(build, found, DType.INT64)

"""Non-max suppression."""

from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.importers.registry import known
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.ir.subgraphs import build_subgraph
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import combine, crop_axes, positions, zeros
from compiler_core.nn.suppression import kernel_overlap, set_apart, suppress_in_order
from compiler_core.ops import compose
from compiler_core.ops.compose import cast, scalar, size_of
from compiler_core.ops.rules import require, require_rank

_FLOAT = np.finfo(np.float32)


@lowers("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
@lowers("NonMaxSuppressionV5")
def suppress(
    b: Builder, node: TfNode, boxes: Value, scores: Value, limit: Value, *settings: Value
) -> Sequence[Value]:
    overlap = settings[0] if settings else b.like(scores, node["iou_threshold"])
    floor = settings[1] if len(settings) > 1 else b.like(scores, _FLOAT.min)
    is_padded = node.get("pad_to_max_output_size", False)
    most = limit if is_padded else combine(b, ops.Minimum(), limit, size_of(b, scores, 0))
    if len(settings) > 2 and settings[2].known != 0:
        boxes = set_apart(b, boxes, b.constant(True))
        inputs = [boxes, scores, scalar(b, most), b.like(scores, 1), floor, settings[2]]
        if settings[2].known is None:
            is_soft = b(ops.Greater(), settings[2], b.like(scores, 0))
            inputs[3] = b(ops.Select(), is_soft, inputs[3], kernel_overlap(b, overlap))
        *chosen, count = b.node(ops.SoftNonMaxSuppression(), inputs).outputs
    else:
        *chosen, count = suppress_in_order(b, boxes, scores, scalar(b, most), overlap, floor)
    if is_padded:
        is_filled = b(ops.Less(), positions(b, most), count)
        chosen = [b(ops.Select(), is_filled, x, b.like(x, 0)) for x in chosen]
    else:
        chosen = [crop_axes(b, x, {0: (0, count)}) for x in chosen]
    return (
        [*chosen, count]
        if node.op.endswith("V5")
        else [chosen[0], count][: len(node.output_types())]
    )


@lowers("CombinedNonMaxSuppression")
def suppress_each_class(
    b: Builder, node: TfNode, boxes: Value, scores: Value, *settings: Value
) -> Sequence[Value]:
    """Boxes are [batch, boxes, 1 or classes, 4], and scores [batch, boxes, classes]."""
    require_rank(boxes, 4, "boxes")
    require_rank(scores, 3, "scores")
    each, total, overlap, floor = (known(value, "a limit or a threshold") for value in settings)
    batch, count, classes = compose.sizes_of(b, scores)
    if not isinstance(classes, int) or boxes.shape[2] not in (1, classes):
        raise Unsupported("an open number of classes")
    width = min(int(total), int(each) * classes) if node["pad_per_class"] else int(total)
    require(min(each, total) > 0, "the limits must be positive")
    rounds_per_set = classes if boxes.shape[2] == 1 else 1
    kept, rounds = min(int(each), width), compose.size_product(b, [batch, classes])
    box_sets = compose.size_product(b, [batch, compose.size_of(b, boxes, 2)])
    boxes = compose.reshape(b, b(ops.Transpose((0, 2, 1, 3)), boxes), [box_sets, count, 4])
    scores = compose.reshape(b, b(ops.Transpose((0, 2, 1)), scores), [rounds, count])

    def one_class(
        b: Builder, index: Value, found: Value, boxes: Value, scores: Value
    ) -> list[Value]:
        """Adds its rows of [box, score, class] to `found`. A spare row has the lowest score."""
        own = b(ops.Gather(), boxes, b(ops.FloorDiv(), index, b.ints(rounds_per_set)))
        limits = b.ints(kept), b.constant(overlap), b.constant(floor)
        chosen, best, number = suppress_in_order(b, own, b(ops.Gather(), scores, index), *limits)
        best = b(
            ops.Select(), b(ops.Less(), positions(b, kept), number), best, b.like(best, _FLOAT.min)
        )
        label = cast(b, b(ops.FloorMod(), index, b.ints(classes)), best.dtype)
        columns = b(ops.Pack(1), best, b(ops.Fill(), b.ints([kept]), label))
        rows = b(ops.Concat(1), b(ops.Gather(), padded(b, own, {0: (0, 1)}), chosen), columns)
        start = compose.vector(b, [index, 0, 0])
        found = b(ops.DynamicUpdateSlice(), found, b(ops.ExpandDims(0), rows), start)
        return [b(ops.Add(), index, b.ints(1)), found, boxes, scores]

    def goes_on(b: Builder, index: Value, found: Value, boxes: Value, scores: Value) -> list[Value]:
        return [b(ops.Less(), index, scalar(b, size_of(b, scores, 0)))]

    initial = [b.ints(0), zeros(b, [rounds, kept, 6], scores.dtype), boxes, scores]
    graphs = (
        build_subgraph(b, f"{node.name}/{part.__name__}", [x.type for x in initial], part)
        for part in (goes_on, one_class)
    )
    found = compose.reshape(
        b, b.node(ops.While(*graphs), initial).outputs[1], [batch, classes * kept, 6]
    )
    return _best_rows(b, found, min(width, classes * kept), width, node["clip_boxes"])


def _best_rows(b: Builder, found: Value, count: int, width: int, clips: bool) -> list[Value]:
    """Each image's boxes, scores and classes, padded with zeros to `width`, and their number."""
    scores = b(ops.Gather(2), found, b.ints(4))
    best, order = b.node(ops.TopK(), [scores, b.ints(count)]).outputs
    is_real = b(ops.Greater(), best, b.like(best, _FLOAT.min))
    rows = b(ops.Gather(1, 1), found, order)
    rows = b(ops.Select(), b(ops.ExpandDims(2), is_real), rows, b.like(rows, 0))
    rows = padded(b, rows, {1: (0, width - count)})
    boxes = crop_axes(b, rows, {2: (0, 4)})
    if clips:
        boxes = b(ops.Minimum(), b(ops.Relu(), boxes), b.like(boxes, 1))
    number = b(ops.Sum((1,)), cast(b, is_real, DType.INT32))
    return [boxes, *(b(ops.Gather(2), rows, b.ints(column)) for column in (4, 5)), number]

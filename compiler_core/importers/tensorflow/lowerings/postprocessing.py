"""The end of an Object Detection API export: box decoding and suppression in one operator.

TensorFlow has no kernel for it. It is a custom operator that stock LiteRT has built in.
"""

from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from compiler_core import ops
from compiler_core.backends.tflite.schema import schema
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import DETECTION, TfNode
from compiler_core.ir import Builder, DType, TensorType, Value
from compiler_core.ops.rules import require, require_rank, same_dim

_COUNTS = ("max_detections", "max_classes_per_detection", "num_classes", "detections_per_class")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_MAX_ROWS = 2**20


@lowers(DETECTION)
def postprocess(
    b: Builder, node: TfNode, encodings: Value, scores: Value, anchors: Value
) -> Sequence[Value]:
    """Gives boxes, classes, scores, and the number of detections."""
    options = {key: int(node[key]) for key in _COUNTS}
    numbers = (*_SCALES, "nms_score_threshold", "nms_iou_threshold")
    measures = {key: float(node[key]) for key in numbers}
    is_regular = bool(node["use_regular_nms"])
    slots = options["max_classes_per_detection"]
    rows = options["max_detections"] * slots
    require(min(options.values()) > 0, "its counts must be positive")
    require(rows <= _MAX_ROWS, f"it may give at most {_MAX_ROWS:,} detections")
    require(0 < measures["nms_iou_threshold"] <= 1, "nms_iou_threshold must be in (0, 1]")
    _check_inputs(encodings, scores, anchors, options["num_classes"])

    stored = flexbuffers.Dumps({**options, **measures, "use_regular_nms": is_regular})
    custom = schema.BuiltinOperator.CUSTOM
    shapes = (1, rows, 4), (1, rows), (1, rows), (1,)
    op = ops.Opaque(
        f"CUSTOM({DETECTION!r})",
        schema.OperatorCodeT(custom, DETECTION.encode(), 1, custom),
        schema.OperatorT(customOptions=np.frombuffer(stored, np.uint8)),
        tuple(TensorType(DType.FLOAT32, shape) for shape in shapes),
    )
    *results, count = b.node(op, [encodings, scores, anchors]).outputs
    if is_regular and slots == 1:
        return [*results, count]

    # The kernel leaves its spare rows as it found them in memory. They become zeros.
    detection, slot = np.divmod(np.arange(rows), 1 if is_regular else slots)
    detection[slot >= options["num_classes"]] = rows
    zeroed = []
    for result in results:
        needed = b.like(count, detection.reshape(1, rows, *[1] * (result.rank - 2)))
        zeroed.append(b(ops.Select(), b(ops.Less(), needed, count), result, b.like(result, 0)))
    return [*zeroed, count]


def _check_inputs(encodings: Value, scores: Value, anchors: Value, classes: int) -> None:
    """The kernel trusts some of these sizes, and would read past its inputs."""
    require_rank(encodings, 3, "box encodings")
    require_rank(scores, 3, "class scores")
    require_rank(anchors, 2, "anchors")
    for x in (encodings, scores, anchors):
        require(x.dtype is DType.FLOAT32, "its inputs must be float32")
    for x in (encodings, scores):
        same_dim(x.shape[0], 1, "the batch and 1")
        same_dim(x.shape[1], anchors.shape[0], "the numbers of boxes and of anchors")
    same_dim(anchors.shape[1], 4, "an anchor's size and 4")
    width, columns = encodings.shape[2], scores.shape[2]
    require(not isinstance(width, int) or width >= 4, "a box encoding needs four numbers")
    fits = not isinstance(columns, int) or columns - classes in (0, 1)
    require(fits, "the scores need a column for each class, and at most one for the background")

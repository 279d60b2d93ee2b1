"""What TFLite_Detection_PostProcess computes, in TensorFlow operators, for the reference.

It shares nothing with LiteRT's kernel or with the options that the importer writes for it.
"""

from typing import Any

import tensorflow as tf

from compiler_core.importers.tensorflow.nodes import DETECTION, TfNode

_FLOAT = tf.float32.as_datatype_enum


def spell_out_postprocessing(graph_def: Any) -> None:
    """Each such node becomes a call of a function."""
    bodies = [function.node_def for function in graph_def.library.function]
    for proto in [p for protos in (graph_def.node, *bodies) for p in protos if p.op == DETECTION]:
        function = graph_def.library.function.add()
        function.CopyFrom(_traced(TfNode(proto.name, proto.op, [], [], proto.attr)).function_def)
        proto.op = "PartitionedCall"
        proto.ClearField("attr")
        proto.attr["f"].func.name = function.signature.name
        proto.attr["Tin"].list.type[:] = [_FLOAT] * 3
        proto.attr["Tout"].list.type[:] = [_FLOAT] * 4


def _traced(node: TfNode) -> Any:
    def postprocess(encodings: Any, scores: Any, anchors: Any) -> list[Any]:
        one_image = tf.ensure_shape(encodings, [1, None, None])[0]
        boxes = _decoded(node, one_image, anchors)
        select = _class_by_class if node["use_regular_nms"] else _by_best_class
        *found, count = select(node, boxes, scores[0, :, -node["num_classes"] :])
        rows = node["max_detections"] * node["max_classes_per_detection"]
        padded = [_padded(tf.cast(x, tf.float32), 0, rows)[None] for x in found]
        return [*padded, tf.cast(count, tf.float32)[None]]

    specs = [tf.TensorSpec([None] * rank) for rank in (3, 3, 2)]
    return tf.function(postprocess, autograph=False).get_concrete_function(*specs)


def _decoded(node: TfNode, encodings: Any, anchors: Any) -> Any:
    """Corners, from offsets to anchors that are given by centre and size."""
    scales = tf.constant([node[f"{part}_scale"] for part in "yxhw"], tf.float64)
    offsets, anchors = tf.cast(encodings[:, :4], tf.float64) / scales, tf.cast(anchors, tf.float64)
    centres = tf.cast(anchors[:, :2] + offsets[:, :2] * anchors[:, 2:], tf.float32)
    halves = tf.cast(tf.exp(offsets[:, 2:]) * anchors[:, 2:] / 2, tf.float32)
    corners = tf.concat([centres - halves, centres + halves], 1)
    return tf.debugging.check_numerics(corners, "a decoded box is not finite")


def _by_best_class(node: TfNode, boxes: Any, scores: Any) -> list[Any]:
    """Boxes suppress each other whatever their classes. Each gets a row for each best class."""
    slots = node["max_classes_per_detection"]
    best, classes = tf.math.top_k(scores, min(slots, node["num_classes"]))
    kept = _suppress(node, boxes, best[:, 0], node["max_detections"])
    if slots > 1:
        _require_no_ties(tf.gather(scores, kept), slots)
    repeated = tf.gather(boxes, kept)[:, None] * tf.ones([best.shape[1], 1])
    found = [repeated, tf.gather(classes, kept), tf.gather(best, kept)]
    rows = [tf.reshape(_padded(x, 1, slots), [-1, *x.shape[2:]]) for x in found]
    return [*rows, tf.size(kept)]


def _require_no_ties(scores: Any, slots: int) -> None:
    """The operator leaves the order of equal classes open, so such a case proves nothing."""
    leading = tf.math.top_k(scores, tf.minimum(slots + 1, tf.shape(scores)[1])).values
    are_distinct = tf.reduce_all(leading[:, 1:] < leading[:, :-1])
    tf.raw_ops.Assert(condition=are_distinct, data=["a box has equal scores for two classes"])


def _class_by_class(node: TfNode, boxes: Any, scores: Any) -> list[Any]:
    most = node["detections_per_class"]
    kept = [_suppress(node, boxes, scores[:, c], most) for c in range(node["num_classes"])]
    classes = tf.concat([tf.fill(tf.shape(own), c) for c, own in enumerate(kept)], 0)
    anchors = tf.concat(kept, 0)
    count = tf.minimum(tf.size(anchors), node["max_detections"])
    best, order = tf.math.top_k(tf.gather_nd(scores, tf.stack([anchors, classes], 1)), count)
    return [tf.gather(boxes, tf.gather(anchors, order)), tf.gather(classes, order), best, count]


def _suppress(node: TfNode, boxes: Any, scores: Any, most: int) -> Any:
    # A score that equals the threshold passes here, which it would not in TensorFlow's operator.
    passing = tf.where(scores >= float(node["nms_score_threshold"]), scores, float("-inf"))
    return tf.image.non_max_suppression(boxes, passing, most, float(node["nms_iou_threshold"]))


def _padded(x: Any, axis: int, size: int) -> Any:
    margins = [[0, 0] for _ in x.shape]
    margins[axis][1] = size - tf.shape(x)[axis]
    return tf.pad(x, margins)

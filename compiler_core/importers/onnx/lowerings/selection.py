"""Operators for which the data decides how much is selected."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import gather
from compiler_core.nn.sizes import as_scalar
from compiler_core.nn.suppression import suppress_each_class
from compiler_core.ops import compose


@lowers("NonZero")
def non_zero(build: Builder, node: OnnxNode, x: Value) -> Value:
    places = gather.non_zero(build, x if x.rank else build(ops.ExpandDims(0), x))
    return compose.transpose(build, places, [1, 0])


@lowers("Compress")
def compress(build: Builder, node: OnnxNode, x: Value, condition: Value) -> Value:
    axis = node.get("axis")
    if axis is None:
        x, axis = compose.reshape(build, x, [-1]), 0
    return gather.compress(build, x, condition, axis)


@lowers("NonMaxSuppression")
def non_max_suppression(
    build: Builder,
    node: OnnxNode,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    max_overlap: Value | None = None,
    min_score: Value | None = None,
) -> Value:
    if node["center_point_box"]:
        centres, sizes = build.node(ops.Split(2, 2), [boxes]).outputs
        halves = build(ops.Mul(), sizes, 0.5)
        corners = build(ops.Sub(), centres, halves), build(ops.Add(), centres, halves)
        boxes = build(ops.Concat(2), *corners)
    count = compose.scalar(build, compose.size_of(build, scores, 2))
    most = build.ints(0)
    if limit is not None:
        bounded = build(
            ops.Minimum(), as_scalar(build, limit), compose.cast(build, count, limit.dtype)
        )
        most = compose.int32(build, build(ops.Maximum(), bounded, 0))
    overlap = build.like(scores, 0) if max_overlap is None else as_scalar(build, max_overlap)
    floor = build.like(scores, -np.inf) if min_score is None else as_scalar(build, min_score)
    return suppress_each_class(build, boxes, scores, most, overlap, floor)

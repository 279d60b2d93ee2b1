"""Operators for which the data decides how much is selected, or where."""

import numpy as np

from compiler_core.ir import Array, Builtin, DType, Op, TensorType, Trait, Value, unknown
from compiler_core.ops.rules import dims_in, require_rank, require_same_dtype, same_dim, sizes


class Where(Op):
    """The int64 coordinates of the elements that are true or not zero, one row for each."""

    builtin = Builtin("WHERE")
    traits = Trait.DISCONTINUOUS

    def infer(self, x: Value) -> TensorType:
        count = unknown() if x.known is None else int(np.count_nonzero(x.known))
        return TensorType(DType.INT64, (count, x.rank))

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x)


def _kept_indices(boxes: Value, scores: Value, limit: Value) -> TensorType:
    require_rank(boxes, 2, "boxes")
    require_rank(scores, 1, "scores")
    same_dim(boxes.shape[1], 4, "the boxes' width and 4")
    same_dim(boxes.shape[0], scores.shape[0], "the numbers of boxes and of scores")
    return TensorType(DType.INT32, sizes(dims_in(limit, 1, "limit"), "the output"))


class NonMaxSuppression(Op):
    """Keeps the best boxes [y1, x1, y2, x2] that score above a threshold and overlap no better
    one too much. Gives their indices, padded with zeros to `limit`, and their number."""

    builtin = Builtin("NON_MAX_SUPPRESSION_V4")
    traits = Trait.DISCONTINUOUS

    def infer(
        self, boxes: Value, scores: Value, limit: Value, max_overlap: Value, min_score: Value
    ) -> list[TensorType]:
        return [_kept_indices(boxes, scores, limit), TensorType(DType.INT32, ())]


class SoftNonMaxSuppression(Op):
    """NonMaxSuppression in which overlap lowers a score. Gives indices, scores and their number."""

    builtin = Builtin("NON_MAX_SUPPRESSION_V5")
    traits = Trait.DISCONTINUOUS

    def infer(
        self,
        boxes: Value,
        scores: Value,
        limit: Value,
        max_overlap: Value,
        min_score: Value,
        sigma: Value,
    ) -> list[TensorType]:
        indices = _kept_indices(boxes, scores, limit)
        return [indices, indices.with_dtype(DType.FLOAT32), TensorType(DType.INT32, ())]


class DynamicUpdateSlice(Op):
    """The input with one box replaced. The box's start is moved so that it fits."""

    builtin = Builtin("DYNAMIC_UPDATE_SLICE")
    traits = Trait.JOINS

    def infer(self, x: Value, box: Value, start: Value) -> TensorType:
        require_same_dtype(x, box)
        require_rank(box, x.rank, "update")
        dims_in(start, x.rank, "start")
        return x.type

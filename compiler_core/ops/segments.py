"""Operators that combine the rows which share an id."""

from dataclasses import dataclass

from compiler_core.ir import Builtin, Op, TensorType, Value
from compiler_core.ops.rules import dims_in, same_shape, sizes


@dataclass(frozen=True)
class UnsortedSegment(Op):
    """Row i of `count` combines the rows whose id is i. A negative id drops its row."""

    def infer(self, x: Value, ids: Value, count: Value) -> TensorType:
        same_shape(x.shape[: ids.rank], ids.shape, "the leading axes and the ids")
        rows = sizes(dims_in(count, 1, "count"), "the output")
        return x.type.with_shape((*rows, *x.shape[ids.rank :]))


class UnsortedSegmentSum(UnsortedSegment):
    """For each id, the sum of its rows."""

    builtin = Builtin("UNSORTED_SEGMENT_SUM")


class UnsortedSegmentProd(UnsortedSegment):
    """For each id, the product of its rows."""

    builtin = Builtin("UNSORTED_SEGMENT_PROD")


class UnsortedSegmentMax(UnsortedSegment):
    """For each id, the maximum of its rows; the lowest number if it has none."""

    builtin = Builtin("UNSORTED_SEGMENT_MAX")


class UnsortedSegmentMin(UnsortedSegment):
    """For each id, the minimum of its rows; the highest number if it has none."""

    builtin = Builtin("UNSORTED_SEGMENT_MIN")

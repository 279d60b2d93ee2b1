from bisect import bisect_right
from itertools import accumulate

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.boxes import box_of, sliced
from compiler_core.passes.analysis.matching import producer, same_scale
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Slice, ops.StridedSlice)
def merge_slices(node: Node, edit: Rewriter) -> Declined | None:
    """Take a slice straight from the tensor that its elements came from.

    x[2:8][1:3]             →  x[3:5]
    concat(a, b)[:len(a)]   →  a
    """
    before = producer(node.inputs[0], ops.Slice, ops.StridedSlice, ops.Concat)
    if before is None:
        return None
    if (box := box_of(node)) is None:
        return Declined("the slice has strides, open bounds or another scale, or drops an axis")
    if not isinstance(before.op, ops.Concat):
        if (outer := box_of(before)) is None:
            return Declined(f"{before} has strides, open bounds or another scale, or drops an axis")
        both = {a: outer[a][kept.start : kept.stop] for a, kept in box.items() if a in outer}
        edit.replace(node.output, sliced(edit, before.inputs[0], outer | box | both))
        return None

    if (wanted := box.get(axis := before.op.axis)) is not None:
        # Summed once, since a wide concatenation may have as many slices as parts.
        if (key := (merge_slices, before)) not in edit.memo:
            edit.memo[key] = [0, *accumulate(part.shape[axis] for part in before.inputs)]
        starts = edit.memo[key]
        at = bisect_right(starts, wanted.start) - 1
        if wanted.stop <= starts[at + 1]:
            if not same_scale(before.inputs[at], node.output):
                return Declined("the concatenation changes the scale")
            within = range(wanted.start - starts[at], wanted.stop - starts[at])
            edit.replace(node.output, sliced(edit, before.inputs[at], box | {axis: within}))
            return None
    return Declined("the slice spans several parts of the concatenation")

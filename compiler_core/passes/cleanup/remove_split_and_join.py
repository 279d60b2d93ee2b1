from itertools import pairwise

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.passes.analysis.boxes import box_of, sliced
from compiler_core.passes.analysis.matching import same_scale
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Concat, ops.Pack, ops.Split, ops.SplitV, ops.Unpack)
def remove_split_and_join(node: Node, edit: Rewriter) -> Declined | None:
    """Cancel taking a tensor apart against putting it together, in either order.

    concat(split(x)), pack(unpack(x)), concat(x[:2], x[2:])  →  x
    split(concat(a, b)), unpack(pack(a, b))                  →  a, b
    """
    op, first = node.op, node.inputs[0].producer
    if first is None:
        return None
    if isinstance(op, ops.Concat) and box_of(first) is not None:
        return _join_slices(node, op.axis, first.inputs[0], edit)
    joins = isinstance(op, ops.Concat | ops.Pack)
    join, split = (op, first.op) if joins else (first.op, op)
    if (isinstance(join, ops.Pack) and isinstance(split, ops.Unpack)) or (
        isinstance(join, ops.Concat) and isinstance(split, ops.Split | ops.SplitV)
    ):
        same_axis = join.axis == split.axis
    else:
        return None
    results = first.inputs[:1] if joins else first.inputs
    if not same_axis:
        return Declined("they work along different axes")
    if joins and node.inputs != list(first.outputs):
        return Declined("the parts are not all there, in their order")
    if [value.shape for value in results] != [value.shape for value in node.outputs]:
        return Declined("the parts have other sizes")
    if not same_scale(*results, *first.outputs, *node.outputs):
        return Declined("the scale changes")

    for old, new in zip(node.outputs, results, strict=True):
        edit.replace(old, new)
    return None


def _join_slices(node: Node, axis: int, x: Value, edit: Rewriter) -> Declined | None:
    cuts = []
    for part in node.inputs:
        box = box_of(part.producer)
        if not (box and part.producer and part.producer.inputs[0] is x and list(box) == [axis]):
            return None
        cuts.append(box[axis])
    if any(a.stop != b.start for a, b in pairwise(cuts)):
        return Declined("the slices are not adjacent, in their order")
    if not same_scale(x, node.output):
        return Declined("the scale changes")
    edit.replace(node.output, sliced(edit, x, {axis: range(cuts[0].start, cuts[-1].stop)}))
    return None

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.rewrite import Declined, Priority, Rewriter, rule


@rule(
    ops.Identity,
    ops.Cast,
    ops.Slice,
    ops.StridedSlice,
    ops.Pad,
    ops.PadV2,
    ops.MirrorPad,
    ops.Tile,
    ops.BroadcastTo,
    ops.Concat,
    ops.Split,
    ops.Reduce,
    priority=Priority.CLEAN_UP,
)
def remove_identities(node: Node, edit: Rewriter) -> Declined | None:
    """Remove operators that hand on their input unchanged.

    These are identities, and casts, slices, paddings, repeats, joins, splits and reductions whose
    result has the type and shape of their input.
    """
    x = node.inputs[0]
    if len(node.outputs) > 1 or node.output.type != x.type:
        return None
    if isinstance(node.op, ops.StridedSlice):
        strides = node.inputs[3].known
        if strides is None or (strides < 0).any():
            return None
    edit.replace(node.output, x)
    return None

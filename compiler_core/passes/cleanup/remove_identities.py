import math

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.rewrite import Declined, Rewriter, rule

# TFLite counts elements in an int32.
_MOST_ELEMENTS = 2**31 - 1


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
    ops.Pool2D,
    ops.LogicalAnd,
)
def remove_identities(node: Node, edit: Rewriter) -> Declined | None:
    """Remove operators that hand on their input unchanged.

    These are identities, and casts, slices, paddings, repeats, joins, splits, reductions and 1×1
    pools whose result has the type and shape of their input, and `x and x`.
    """
    x = node.inputs[0]
    if isinstance(node.op, ops.StridedSlice) and _reaches_past_any_end(node, node.op):
        edit.replace(node.output, x)
        return None
    if len(node.outputs) > 1 or node.output.type != x.type:
        return None
    if isinstance(node.op, ops.LogicalAnd) and node.inputs[1] is not x:
        return None
    if isinstance(node.op, ops.Pool2D) and (node.op.window != (1, 1) or node.op.activation):
        return None
    if isinstance(node.op, ops.StridedSlice):
        strides = node.inputs[3].known
        if strides is None or (strides < 0).any():
            return None
    edit.replace(node.output, x)
    return None


def _reaches_past_any_end(node: Node, op: ops.StridedSlice) -> bool:
    """Exporters write "to the end" of an open axis as a bound that no tensor can reach."""
    x, (begin, end, strides) = node.inputs[0], (value.known for value in node.inputs[1:])
    if begin is None or end is None or strides is None or op.shrink_axis_mask:
        return False
    least = math.prod(dim for dim in x.shape if isinstance(dim, int))
    cuts = [
        op.slice_of(axis, *map(int, cut))
        for axis, cut in enumerate(zip(begin, end, strides, strict=True))
    ]
    return x.type.quantization == node.output.type.quantization and all(
        not cut.start
        and cut.step == 1
        and (
            cut.stop is None
            or cut.stop >= (dim if isinstance(dim, int) else _MOST_ELEMENTS / max(least, 1))
        )
        for cut, dim in zip(cuts, x.shape, strict=True)
    )

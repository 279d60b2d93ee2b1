import numpy as np

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.matching import same_scale
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Squeeze, ops.ExpandDims, ops.Pack, ops.Unpack, ops.StridedSlice, ops.Reduce)
def convert_to_reshape(node: Node, edit: Rewriter) -> Declined | None:
    """Write as a reshape whatever only adds or drops axes of size 1. Every delegate takes one.

    squeeze(x), pack(x), x[:, 0] on an axis of size 1  →  reshape(x)
    """
    x, result = node.inputs[0], node.outputs[0]
    if isinstance(node.op, ops.Pack) and len(node.inputs) > 1:
        return None
    if len(node.outputs) > 1 or x.rank == result.rank or x.content is not None:
        return None
    if [dim for dim in x.shape if dim != 1] != [dim for dim in result.shape if dim != 1]:
        return None
    if isinstance(node.op, ops.StridedSlice) and not np.all(node.inputs[3].known == 1):
        return None
    if not same_scale(x, result) or (x.type.quantization and isinstance(node.op, ops.Reduce)):
        return Declined("the operator rescales")
    if (target := reshape_target(result.shape)) is None:
        return Declined("a reshape cannot keep two dimensions open")

    edit.rebuild(node, ops.Reshape(), [x, edit.ints(target)])
    return None

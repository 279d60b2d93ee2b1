import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node
from compiler_core.ir.sharing import Freedom
from compiler_core.passes.analysis.matching import producer, refusal_to_copy
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Gather, ops.GatherNd)
def narrow_indices(node: Node, edit: Rewriter) -> Declined | None:
    """Use int32 indices, the only ones that delegates take, where int64 holds nothing more.

    gather(x, cast(int32 i, int64))  →  gather(x, i)
    """
    x, indices = node.inputs
    if indices.dtype is not DType.INT64:
        return None
    widening = producer(indices, ops.Cast)
    if widening and widening.inputs[0].dtype is DType.INT32:
        edit.rebuild(node, inputs=[x, widening.inputs[0]])
    elif indices.data is not None:
        if (indices.data != (narrow := indices.data.astype(np.int32))).any():
            return Declined("an index does not fit into int32")
        if refusal := refusal_to_copy(Freedom.REARRANGE, indices):
            return refusal
        edit.rebuild(node, inputs=[x, narrow])
    return None

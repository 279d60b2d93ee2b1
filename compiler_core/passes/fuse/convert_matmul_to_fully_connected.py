from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ir.sharing import Freedom
from compiler_core.passes.analysis.matching import is_float, refusal_to_copy
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.BatchMatMul)
def convert_matmul_to_fully_connected(node: Node, edit: Rewriter) -> Declined | None:
    """Turn a product with a constant matrix into a dense layer, which has faster kernels and can
    take a bias and an activation.

        matmul(x, w)  →  fully_connected(x, wᵀ)
    """
    assert isinstance(node.op, ops.BatchMatMul)
    x, weights = node.inputs
    if weights.data is None:
        return None
    if not (is_float(x) and is_float(weights)):
        return Declined("the tensors are not float32")
    if weights.rank != 2:
        return Declined("the constant is a batch of matrices")
    if node.op.adj_x:
        return Declined("the input is transposed")
    if not weights.data.size:
        return Declined("the constant is empty")
    if not node.op.adj_y and (refusal := refusal_to_copy(Freedom.REARRANGE, weights)):
        return refusal

    rows = weights if node.op.adj_y else weights.data.T
    edit.replace(node.output, edit(ops.FullyConnected(keep_num_dims=x.rank > 2), x, rows))
    return None

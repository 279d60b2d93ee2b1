import math
from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Node, is_static
from compiler_core.passes.analysis.matching import float_weights, is_float, producer
from compiler_core.passes.analysis.permuting import inverse
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.FullyConnected, ops.BatchMatMul)
def fold_transpose_into_product(node: Node, edit: Rewriter) -> Declined | None:
    """Let a dense layer or a matrix product read its input untransposed. This is the flattening
    at the end of a channels-first network, and the keys of attention.

        dense(flatten(transpose(x)), w)  →  dense(flatten(x), w with its columns reordered)
        matmul(a, transpose(b))          →  matmul(a, b, adj_y)
    """
    if isinstance(node.op, ops.BatchMatMul):
        a, b = node.inputs
        swap = (*range(b.rank - 2), b.rank - 1, b.rank - 2)
        if b.producer is None or b.op != ops.Transpose(swap):
            return None
        if not (is_float(a) and is_float(b)):
            return Declined("the tensors are not float32")
        edit.rebuild(node, replace(node.op, adj_y=not node.op.adj_y), [a, *b.producer.inputs])
        return None

    flatten = producer(node.inputs[0], ops.Reshaping)
    transpose = producer(flatten.inputs[0], ops.Transpose) if flatten else None
    if flatten is None or transpose is None or flatten.output.rank != 2:
        return None
    assert isinstance(transpose.op, ops.Transpose)
    (x,), perm, sizes = transpose.inputs, transpose.op.perm, transpose.output.shape[1:]
    if perm[0] != 0 or not is_static(sizes) or math.prod(sizes) != node.inputs[1].shape[1]:
        return Declined("the transpose mixes the layer's rows")
    if len(flatten.output.uses) > 1 or len(transpose.output.uses) > 1:
        return Declined(f"the result of {transpose} is also used elsewhere")
    if isinstance(constants := float_weights(node), Declined):
        return constants

    weights = constants[0].reshape(-1, *sizes).transpose(inverse(perm)).reshape(constants[0].shape)
    rows = edit(ops.Reshape(), x, edit.ints([-1, math.prod(sizes)]))
    edit.rebuild(node, inputs=[rows, weights, *node.inputs[2:]])
    return None

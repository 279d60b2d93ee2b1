import numpy as np

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ops.rules import broadcast
from compiler_core.passes.analysis.matching import is_float, is_pointwise, producer
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.FullyConnected)
def fold_dense_of_fill(node: Node, edit: Rewriter) -> Declined | None:
    """Compute a dense layer on a constant state once, whatever the batch. A recurrent network
    starts so, and this removes its shape arithmetic.

        dense(fill([batch, n], 0), w, b) + y  →  b + y
    """
    assert isinstance(node.op, ops.FullyConnected)
    fill = producer(node.inputs[0], ops.Fill)
    if fill is None or (number := fill.inputs[1].data) is None or not is_pointwise(node):
        return None
    weights, *bias = [value.data for value in node.inputs[1:]]
    if weights is None or any(b is None for b in bias) or not all(map(is_float, node.inputs)):
        return Declined("the weights or the bias are not float32 constants")

    row = node.op.evaluate(np.full((1, weights.shape[1]), number), weights, *bias).ravel()
    for user in node.output.users:
        inputs = [row if value is node.output else value for value in user.inputs]
        shapes = [value.shape for value in inputs]
        if not isinstance(user.op, ops.Binary) or broadcast(*shapes) != user.output.shape:
            return Declined(f"{user} needs the result for the whole batch")
        edit.rebuild(user, inputs=inputs)
    return None

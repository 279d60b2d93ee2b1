from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.ops.bounds import truth_of
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Select, ops.LogicalAnd, ops.LogicalOr)
def fold_certain_conditions(node: Node, edit: Rewriter) -> Declined | None:
    """Remove a choice whose condition is the same for every input, by the range that a tensor is
    proved to have. This is how positions lose the fix-up for negative indices.

        select(i < 0, i + n, i), where i = range(length)  →  i
        and(true, m), or(false, m)                        →  m
    """
    if (chosen := _chosen(node)) is None:
        return None
    if chosen.type != node.output.type:
        return Declined("the condition widens or rescales the result")
    edit.replace(node.output, chosen)
    return None


def _chosen(node: Node) -> Value | None:
    if isinstance(node.op, ops.Select):
        truth = truth_of(node.inputs[0])
        return None if truth is None else node.inputs[1 if truth else 2]
    neutral = isinstance(node.op, ops.LogicalAnd)
    orders = node.inputs, node.inputs[::-1]
    return next((other for one, other in orders if truth_of(one) is neutral), None)

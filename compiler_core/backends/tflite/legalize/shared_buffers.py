"""Works around a fault in LiteRT's memory planner.

A reshape shares its input's buffer, and arithmetic writes over an input that nothing else reads.
Along a chain of such sharing, the planner counts the readers of the first and the last tensor
only, so a tensor in the middle can be overwritten before it is read.
"""

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.ir.costs import byte_size
from compiler_core.rewrite import Declined, Phase, Rewriter, rule

_OVERWRITING = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Softmax)


@rule(*_OVERWRITING, phase=Phase.FINISH)
def copy_before_overwriting(node: Node, edit: Rewriter) -> Declined | None:
    """Give an operator a copy of an input whose buffer is still needed."""
    inputs = list(node.inputs)
    for position, x in enumerate(node.inputs):
        if x.rank and len(x.uses) == 1 and _shares_with_a_later_reader(x, node, edit):
            everything, zeros = (1 << x.rank) - 1, edit.ints([0] * x.rank)
            whole = ops.StridedSlice(everything, everything)
            inputs[position] = edit(whole, x, zeros, zeros, edit.ints([1] * x.rank))
    if inputs != node.inputs:
        edit.rebuild(node, inputs=inputs)
    return None


def _shares_with_a_later_reader(x: Value, writer: Node, edit: Rewriter) -> bool:
    if byte_size(x) != byte_size(writer.output):
        return False
    while x.producer and isinstance(x.op, ops.Reshaping):
        x = x.producer.inputs[0]
        if len(x.uses) > 1 and isinstance(x.op, (*_OVERWRITING, ops.Reshaping, ops.Opaque)):
            if copy_before_overwriting not in edit.sweep_memo:
                order = {node: at for at, node in enumerate(edit.graph.ordered())}
                edit.sweep_memo[copy_before_overwriting] = order
            order = edit.sweep_memo[copy_before_overwriting]
            # Another reshape passes the buffer on, to readers that may come at any time.
            reshapes = sum(isinstance(user.op, ops.Reshaping) for user in x.users)
            now = order.get(writer, 0)
            if reshapes > 1 or any(order.get(user, now + 1) > now for user in x.users):
                return True
    return False

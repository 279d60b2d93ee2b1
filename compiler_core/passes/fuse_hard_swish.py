from math import inf

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes._matching import activation_of, is_float
from compiler_core.passes._scalars import near, ramps, replace_by_multiple, unscaled
from compiler_core.rewrite import Declined, Priority, Rewriter, rule


@rule(ops.Mul, priority=Priority.BEFORE_FOLDING)
def fuse_hard_swish(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise hard-swish, however its gate and its factor are spelled.

    x · relu6(x + 3) / 6          →  hard_swish(x)
    x · clamp(x / 6 + ½, 0, 1)    →  hard_swish(x)
    """
    if not is_float(node.output) or activation_of(node):
        return None
    for first, gate in (node.inputs, node.inputs[::-1]):
        x, factor = unscaled(first)
        ramp = next((ramp for source, ramp in ramps(gate) if source is x), None)
        if ramp is None or ramp.low != 0 or ramp.high == inf:
            continue
        if not (near(ramp.offset, 3 * ramp.slope) and near(ramp.high, 6 * ramp.slope)):
            return Declined("the gate does not rise from x = -3 to x = 3")
        replace_by_multiple(edit, node.output, edit(ops.HardSwish(), x), factor * ramp.high)
        break
    return None

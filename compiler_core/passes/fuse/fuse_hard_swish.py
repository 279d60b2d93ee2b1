from math import inf

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import activation_of, is_float
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.passes.analysis.scalars import multiples, near, ramps, replace_by_multiple
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Mul)
def fuse_hard_swish(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise hard-swish, however its gate and its factor are spelled.

    x · relu6(x + 3) / 6          →  hard_swish(x)
    x · clamp(x / 6 + ½, 0, 1)    →  hard_swish(x)
    """
    if not is_float(node.output) or activation_of(node):
        return None
    declined = None
    for first, gate in (node.inputs, node.inputs[::-1]):
        gates = dict(ramps(gate))
        for x, factor in multiples(first):
            if (ramp := gates.get(x)) is None or ramp.low != 0 or ramp.high == inf:
                continue
            if near(ramp.offset, 3 * ramp.slope) and near(ramp.high, 6 * ramp.slope):
                if refusal := refusal_to_round(node.output):
                    return refusal
                replace_by_multiple(edit, node.output, edit(ops.HardSwish(), x), factor * ramp.high)
                return None
            declined = Declined("the gate does not rise from x = -3 to x = 3")
    return declined

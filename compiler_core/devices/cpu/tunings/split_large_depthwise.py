from dataclasses import replace

from compiler_core import ops
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.ir import Node, is_static
from compiler_core.passes.analysis.matching import float_weights, refusal_to_grow
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.DepthwiseConv2D, phase=Phase.FINISH)
def split_large_depthwise(node: Node, edit: Rewriter) -> Declined | None:
    """Run a depthwise kernel of more than 25 taps as a sum of smaller ones. That adds operators,
    but XNNPACK runs them many times faster.

    Each part is a set of rows, evenly spaced around the centre, so SAME padding suits them all:

        depthwise(x, 7×7)  →  rows 2, 3, 4 + rows 1, 5 + rows 0, 6
    """
    op, (x, kernel, *_) = node.op, node.inputs
    assert isinstance(op, ops.DepthwiseConv2D)
    if not is_static(kernel.shape) or kernel.shape[1] * kernel.shape[2] <= COSTS.most_taps:
        return None
    _, height, width, depth = kernel.shape
    if isinstance(constants := float_weights(node), Declined):
        return constants
    if refusal := refusal_to_grow(edit):
        return refusal
    if op.padding is not ops.Padding.SAME or op.stride != (1, 1):
        return Declined("the parts would line up only with SAME padding and no stride")
    if depth != x.shape[3] or depth < COSTS.lanes:
        return Declined(f"it has a multiplier, or fewer than {COSTS.lanes} channels")
    if 2 * width > COSTS.most_taps:
        return Declined("two rows of the kernel are already too large")

    weights, bias = constants
    pairs = -(-(height - COSTS.most_taps // width) // 2)
    total = edit(replace(op, activation=ops.Activation.NONE), x, weights[:, pairs:-pairs], bias)
    for row in reversed(range(pairs)):
        gap = height - 1 - 2 * row
        part = ops.DepthwiseConv2D(
            padding=op.padding, dilation=(gap * op.dilation[0], op.dilation[1])
        )
        add = ops.Add(ops.Activation.NONE if row else op.activation)
        total = edit(add, total, edit(part, x, weights[:, [row, row + gap]]))
    return edit.propose(node.output, total, COSTS.least_saving)

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.ir import Node, is_static
from compiler_core.ir.costs import macs
from compiler_core.ir.sharing import MAX_GROWTH
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.boxes import sliced
from compiler_core.passes.analysis.matching import float_weights, refusal_to_grow
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Conv2D, phase=Phase.FINISH)
def widen_narrow_convolution(node: Node, edit: Rewriter) -> Declined | None:
    """Let a convolution with at most four output channels compute several neighbouring pixels as
    channels, which fills XNNPACK's vector lanes. Audio filters and mask heads gain most.

        conv(x, w[1, h, 5, c])  →  reshape(conv(x, shifted copies of w [8, h, 12, c], stride 8))
    """
    op, (x, kernel, *_), result = node.op, node.inputs, node.output
    assert isinstance(op, ops.Conv2D)
    if not is_static(kernel.shape) or not 0 < (depth := kernel.shape[0]) <= COSTS.lanes // 2:
        return None
    reach, stride, width = kernel.shape[2], op.stride[1], result.shape[2]
    if macs(node) * COSTS.lanes // depth < COSTS.least_widened_macs or reach <= stride:
        return None
    if isinstance(constants := float_weights(node), Declined):
        return constants
    if refusal := refusal_to_grow(edit):
        return refusal
    if op.dilation[1] != 1 or kernel.shape[3] != x.shape[3]:
        return Declined("it is dilated or grouped")
    if not isinstance(width, int) or reshape_target(result.shape) is None:
        return Declined("the width, or more than one dimension, is open")
    # SAME padding stays as it is only if the pixels divide evenly. VALID can pad, and then crop.
    counts = range(COSTS.lanes // depth, 0, -1)
    is_valid = op.padding is ops.Padding.VALID
    count = next(n for n in counts if is_valid or n == 1 or x.shape[2] == width // n * n * stride)
    wide_reach, steps = reach + (count - 1) * stride, -(-width // count)
    weights, bias = constants
    if weights.nbytes * count * wide_reach // reach > 4 * MAX_GROWTH:
        return Declined("the wider kernel would grow the file")

    shifts = [(n * stride, (count - 1 - n) * stride) for n in range(count)]
    copies = np.concatenate([np.pad(weights, [(0, 0), (0, 0), ends, (0, 0)]) for ends in shifts])
    if spare := steps * count - width:
        x = edit(ops.Pad(), x, edit.ints([[0, 0], [0, 0], [0, spare * stride], [0, 0]]))
    wide = edit(replace(op, stride=(op.stride[0], stride * count)), x, copies, np.tile(bias, count))
    pixels = reshaped(edit, wide, (*result.shape[:2], steps * count, depth))
    return edit.propose(result, sliced(edit, pixels, {2: range(width)}), COSTS.least_saving)

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Operand
from compiler_core.passes.analysis.matching import ChannelConstant, activation_of, channel_constant
from compiler_core.passes.analysis.rounding import refusal_to_absorb, refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Add, ops.Sub, aliases=("UseFuseBiasAddPass",))
def fuse_bias_add(node: Node, edit: Rewriter) -> Declined | None:
    """Fold a scalar or per-channel constant into the bias of the convolution or dense layer
    before it.

        conv(x, w, b) ± c  →  conv(x, w, b ± c)
        c - conv(x, w, b)  →  conv(x, -w, c - b)
    """
    match = channel_constant(node)
    if not isinstance(match, ChannelConstant):
        return match
    if refusal := refusal_to_absorb(match.bias, match.numbers):
        return refusal
    if match.bias.any() and (refusal := refusal_to_round(node.output)):
        return refusal
    weights: Operand | Declined = match.linear.inputs[1]
    if isinstance(node.op, ops.Add):
        bias = match.bias + match.numbers
    elif match.constant_is_first:
        weights, bias = match.scaled_weights(np.array(-1, np.float32)), match.numbers - match.bias
    else:
        bias = match.bias - match.numbers
    if isinstance(weights, Declined):
        return weights

    op = replace(match.op, activation=activation_of(node))
    edit.replace(node.output, edit.variant(match.linear, op, match.inputs(weights, bias)).output)
    return None

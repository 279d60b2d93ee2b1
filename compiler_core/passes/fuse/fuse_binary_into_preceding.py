from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import ChannelConstant, activation_of, channel_constant
from compiler_core.passes.analysis.rounding import (
    is_power_of_two,
    refusal_to_overflow,
    refusal_to_round,
)
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Mul, ops.Div, aliases=("FuseBinaryIntoPreceding",))
def fuse_binary_into_preceding(node: Node, edit: Rewriter) -> Declined | None:
    """Fold a scalar or per-channel factor into the weights and bias of the convolution or dense
    layer before it. With `fuse_bias_add`, this folds batch normalization.

        conv(x, w, b) · c  →  conv(x, w · c, b · c)
        conv(x, w, b) / c  →  conv(x, w / c, b / c)
    """
    match = channel_constant(node)
    if not isinstance(match, ChannelConstant):
        return match
    divides = isinstance(node.op, ops.Div)
    if divides and match.constant_is_first:
        return Declined("the constant is divided by the result, which is not linear")
    if not is_power_of_two(match.numbers) and (refusal := refusal_to_round(node.output)):
        return refusal
    with np.errstate(all="ignore"):
        factors = 1 / match.numbers if divides else match.numbers
        weights, bias = match.scaled_weights(factors), match.bias * factors
    if isinstance(weights, Declined):
        return weights
    if refusal := refusal_to_overflow(weights):
        return refusal
    if not np.isfinite(bias).all():
        return Declined("the scaled bias would not be finite")

    op = replace(match.op, activation=activation_of(node))
    edit.replace(node.output, edit.variant(match.linear, op, match.inputs(weights, bias)).output)
    return None

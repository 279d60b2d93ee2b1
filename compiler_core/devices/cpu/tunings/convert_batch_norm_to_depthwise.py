from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.affine import affine_before, as_affine, per_channel
from compiler_core.passes.analysis.infinities import refusal_to_convolve
from compiler_core.passes.analysis.matching import activation_of
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Arithmetic, phase=Phase.FINISH)
def convert_batch_norm_to_depthwise(node: Node, edit: Rewriter) -> Declined | None:
    """Run a batch normalization that no layer can absorb as a 1×1 depthwise convolution, which
    scales, shifts and clamps in one pass over the image.

        relu(x · s + t)  →  depthwise(x, s, t, activation=RELU)
    """
    last = as_affine(node)
    if last is None or last.shift is None or last.scale is not None:
        return None
    first = affine_before(last.x)
    if first is None or first.scale is None or first.shift is not None or first.x.rank != 4:
        return None
    scale, shift = per_channel(first.scale, first.x), per_channel(last.shift, first.x)
    if scale is None or shift is None:
        return Declined("a constant varies along an axis other than the channels")
    if refusal := refusal_to_round(node.output) or refusal_to_convolve(first.x):
        return refusal

    op = ops.DepthwiseConv2D(activation=activation_of(node))
    return edit.propose(node.output, edit(op, first.x, scale.reshape(1, 1, 1, -1), shift))

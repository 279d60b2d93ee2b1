from itertools import permutations

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ops.rules import broadcast
from compiler_core.passes.analysis.affine import affine_before, as_affine, per_channel
from compiler_core.passes.analysis.matching import activation_of, only_user, producer
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Mul, phase=Phase.FINISH)
def fuse_gain_into_factor(node: Node, edit: Rewriter) -> Declined | None:
    """Apply the gain of a group or instance norm to its few factors, and not to the whole tensor,
    if no layer has absorbed it.

        (d · rsqrt(v)) · g  →  d · (rsqrt(v) · g)
    """
    gain = as_affine(node)
    if gain is None or gain.scale is None or gain.x.op != ops.Mul() or gain.x.producer is None:
        return None
    for x, factor in permutations(gain.x.producer.inputs):
        if producer(factor, ops.Rsqrt) is None or x.shape != node.output.shape:
            continue
        if broadcast(factor.shape, gain.scale.shape) == x.shape:
            return None
        if len(gain.x.uses) > 1:
            return Declined("the result without the gain is also used elsewhere")
        offset = as_affine(only_user(node.output, ops.Add))
        is_image = x.rank == 4 and per_channel(gain.scale, x) is not None
        if offset and is_image and affine_before(node.output):
            return Declined("with the offset after it, it is a batch norm, which takes one pass")
        if refusal := refusal_to_round(node.output):
            return refusal
        scaled = edit(ops.Mul(), factor, gain.scale)
        edit.replace(node.output, edit(ops.Mul(activation_of(node)), x, scaled))
        break
    return None

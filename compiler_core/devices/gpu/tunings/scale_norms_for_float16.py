from compiler_core import ops
from compiler_core.decompositions.normalization import rms_norm_in_range
from compiler_core.ir import Node
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.RmsNorm, phase=Phase.DECOMPOSE)
def scale_norms_for_float16(node: Node, edit: Rewriter) -> Declined | None:
    """Divide the input of a layer, RMS or group norm by its peak before it is squared.

    Phones compute in float16, where the square of 256 is infinite and most epsilons are 0. It
    costs one more reduction for each norm.

        x · rsqrt(mean(x²) + ε)  →  u · rsqrt(mean(u²) + ε / p²), with p = max |x| and u = x / p
    """
    assert isinstance(node.op, ops.RmsNorm)
    edit.replace(node.output, rms_norm_in_range(edit, node.op, node.inputs[0]))
    return None

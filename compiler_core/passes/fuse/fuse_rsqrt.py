from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ops.signs import is_positive
from compiler_core.passes.analysis.matching import activation_of, is_float, producer, scalar
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Div)
def fuse_rsqrt(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise the reciprocal of a square root, where that cannot be 0: there, XNNPACK's operator
    gives NaN for infinity.

        1 / sqrt(x² + ε)  →  rsqrt(x² + ε)
    """
    one, root = node.inputs[0], producer(node.inputs[1], ops.Sqrt)
    if root is None or scalar(one, root.output) != 1:
        return None
    if not is_float(node.output) or activation_of(node):
        return Declined("the result is not plain float32")
    if not is_positive(root.inputs[0]):
        return Declined("the root may be 0, where XNNPACK's RSQRT gives NaN")
    if refusal := refusal_to_round(node.output):
        return refusal

    edit.replace(node.output, edit(ops.Rsqrt(), root.inputs[0]))
    return None

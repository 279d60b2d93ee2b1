from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import activation_of, is_float, producer
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Div)
def fuse_softmax(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise a softmax along the last axis.

    e / sum(e), where e = exp(x - max(x))  →  softmax(x)
    """
    powers, total = producer(node.inputs[0], ops.Exp), producer(node.inputs[1], ops.Sum)
    if powers is None or total is None or total.inputs[0] is not powers.output:
        return None
    last = (powers.output.rank - 1,)
    if not is_float(node.output) or activation_of(node):
        return Declined("the result is not plain float32")
    if total.op != ops.Sum(last, keep_dims=True):
        return Declined("the sum is not along the last axis alone")
    shifted = powers.inputs[0].producer
    peak = shifted.inputs[1].producer if shifted and shifted.op == ops.Sub() else None
    if not (shifted and peak and peak.inputs[:1] == shifted.inputs[:1]):
        return Declined("the largest element is not subtracted, so it overflows differently")
    if peak.op != ops.ReduceMax(last, keep_dims=True):
        return Declined("what is subtracted is not the largest element along the last axis")

    edit.replace(node.output, edit(ops.Softmax(), shifted.inputs[0]))
    return None

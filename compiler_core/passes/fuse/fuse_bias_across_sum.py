import numpy as np

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.affine import as_affine, per_channel
from compiler_core.passes.analysis.matching import activation_of
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Add, ops.Sub)
def fuse_bias_across_sum(node: Node, edit: Rewriter) -> Declined | None:
    """Fold a constant that follows a sum into the bias of one of its terms, as in a recurrent cell.

    (dense(x, w, b) + y) + c  →  dense(x, w, b + c) + y
    """
    step = as_affine(node)
    if step is None or step.shift is None or step.scale is not None:
        return None
    total = step.x.producer
    if total is None or total.op != ops.Add():
        return None
    declined = None
    for term, other in (total.inputs, total.inputs[::-1]):
        if (layer := term.producer) is None or not isinstance(layer.op, ops.Linear):
            continue
        bias, numbers = layer.op.bias_of(layer), per_channel(step.shift, term)
        if len(term.uses) > 1 or len(step.x.uses) > 1:
            declined = Declined("the sum or its term is also used elsewhere")
        elif activation_of(layer):
            declined = Declined("an activation lies between them")
        elif numbers is None:
            declined = Declined("the constant varies along an axis other than the channels")
        elif bias is not None and bias.data is None:
            declined = Declined("the bias is not a constant")
        elif refusal := refusal_to_round(node.output):
            declined = refusal
        else:
            merged = numbers if bias is None else np.ravel(np.asarray(bias.data)) + numbers
            biased = edit.variant(layer, inputs=[*layer.inputs[: layer.op.bias_position], merged])
            edit.replace(node.output, edit(ops.Add(activation_of(node)), biased.output, other))
            return None
    return declined

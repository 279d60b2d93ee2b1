import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Value, is_static
from compiler_core.passes.analysis.affine import as_affine, per_channel
from compiler_core.passes.analysis.matching import activation_of, only_user, producer
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Split, ops.SplitV)
def fuse_bias_across_split(node: Node, edit: Rewriter) -> Declined | None:
    """Fold a constant added to one part of a dense layer's result into its bias, as with the
    forget gate of an LSTM.

        split(dense(x, w, b))[k] + c  →  split(dense(x, w, b + c on part k))[k]
    """
    assert isinstance(node.op, ops.Split | ops.SplitV)
    whole = node.inputs[0]
    if (layer := producer(whole, ops.FullyConnected)) is None or node.op.axis != whole.rank - 1:
        return None
    shifts = []
    sums: dict[int, Value] = {}
    for position, part in enumerate(node.outputs):
        user = only_user(part, ops.Add, ops.Sub)
        step = as_affine(user) if user and not activation_of(user) else None
        shift = None
        if user and step and step.scale is None and step.shift is not None:
            shift = per_channel(step.shift, part)
            sums |= {} if shift is None else {position: user.output}
        shifts.append(shift)
    if not sums:
        return None
    if activation_of(layer):
        return Declined("an activation lies between them")
    if len(whole.uses) > 1:
        return Declined(f"the result of {layer} is also used elsewhere")
    sizes, bias = tuple(part.shape[-1] for part in node.outputs), [v.data for v in layer.inputs[2:]]
    if not is_static(sizes) or any(numbers is None for numbers in bias):
        return Declined("the sizes or the bias are computed at run time")
    if refusal := next(filter(None, map(refusal_to_round, sums.values())), None):
        return refusal

    pieces = [
        np.zeros(n, np.float32) if s is None else s for n, s in zip(sizes, shifts, strict=True)
    ]
    merged = sum((np.ravel(np.asarray(numbers)) for numbers in bias), np.concatenate(pieces))
    biased = edit.variant(layer, inputs=[*layer.inputs[:2], merged]).output
    parts = edit.variant(node, inputs=[biased, *node.inputs[1:]]).outputs
    for position, (old, new) in enumerate(zip(node.outputs, parts, strict=True)):
        edit.replace(sums.get(position, old), new)
    return None

from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import is_float, producer
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Reduce, ops.Reshaping)
def merge_reductions(node: Node, edit: Rewriter) -> Declined | None:
    """Merge a reduction with a like one after it, or with a reshape that restores or drops its
    axes.

        mean(mean(x, 1), 1)          →  mean(x, [1, 2])
        expand_dims(mean(x, 1), 1)   →  mean(x, 1, keep_dims)
    """
    op = node.op
    first = producer(node.inputs[0], type(op) if isinstance(op, ops.Reduce) else ops.Reduce)
    if first is None:
        return None
    assert isinstance(first.op, ops.Reduce)
    x, axes = first.inputs[0], set(first.op.axes)
    if isinstance(op, ops.Reduce):
        left = [axis for axis in range(x.rank) if first.op.keep_dims or axis not in axes]
        axes.update(left[axis] for axis in op.axes)
    forms = (replace(first.op, axes=tuple(sorted(axes)), keep_dims=keep) for keep in (False, True))
    merged = next((form for form in forms if form.infer(x).shape == node.output.shape), None)
    if merged is None:
        return Declined("only one of them keeps its axes") if isinstance(op, ops.Reduce) else None
    if len(first.output.uses) > 1:
        return Declined(f"the result of {first} is also used elsewhere")
    if x.type.quantization or (isinstance(op, ops.Mean) and not is_float(x)):
        return Declined("the tensors are integers, and would round differently")
    if isinstance(op, ops.Mean) and (refusal := refusal_to_round(node.output)):
        return refusal

    edit.replace(node.output, edit(merged, x))
    return None

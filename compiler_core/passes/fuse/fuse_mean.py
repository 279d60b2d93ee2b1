from compiler_core import ops
from compiler_core.ir import Node, product
from compiler_core.passes.analysis.matching import is_float, producer
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.passes.analysis.scalars import near, unscaled
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Mul, ops.Div)
def fuse_mean(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise a mean that is spelled as a sum.

    sum(x) / n  →  mean(x)
    """
    result, factor = unscaled(node.output, depth=1)
    if (total := producer(result, ops.Sum)) is None or not is_float(result):
        return None
    assert isinstance(total.op, ops.Sum)
    count = product(total.inputs[0].shape[axis] for axis in total.op.axes)
    if not isinstance(count, int) or not near(factor * count, 1):
        return Declined("the divisor is not the number of elements")
    if len(result.uses) > 1:
        return Declined(f"the result of {total} is also used elsewhere")
    if refusal := refusal_to_round(node.output):
        return refusal

    edit.replace(node.output, edit(ops.Mean(total.op.axes, total.op.keep_dims), *total.inputs))
    return None

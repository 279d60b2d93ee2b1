from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import activation_of, is_float, producer
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Square)
def fuse_squared_difference(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise the square of a difference.

    square(a - b)  →  squared_difference(a, b)
    """
    if (difference := producer(node.inputs[0], ops.Sub)) is None:
        return None
    if not is_float(node.output) or activation_of(difference):
        return Declined("the difference is not plain float32")
    if len(difference.output.uses) > 1:
        return Declined(f"the result of {difference} is also used elsewhere")

    edit.replace(node.output, edit(ops.SquaredDifference(), *difference.inputs))
    return None

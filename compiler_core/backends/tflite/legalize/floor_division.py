"""Floor division of floats, as TensorFlow rounds it."""

from compiler_core import ops
from compiler_core.ir import DType, Node
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.FloorDiv)
def floor_the_float32_quotient(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel divides in float64, where 1 / float32(0.1) is just below 10.

    A TFLite upload keeps it, since that is what its model computes.
    """
    if node.output.dtype is DType.FLOAT32 and not edit.graph.from_tflite:
        edit.replace(node.output, edit(ops.Floor(), edit(ops.Div(), *node.inputs)))
    return None

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.matching import producer
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Reshaping)
def remove_redundant_reshapes(node: Node, edit: Rewriter) -> Declined | None:
    """Collapse a chain of reshapes, squeezes and added axes into one, or into none.

    Only the last shape of a chain matters:

        reshape(squeeze(x), s)  →  reshape(x, s)
        reshape(x, shape(x))    →  x
    """
    x, result = node.inputs[0], node.output
    if x.type == result.type:
        edit.replace(result, x)
        return None
    if (earlier := producer(x, ops.Reshaping)) is None:
        return None
    source = earlier.inputs[0]
    if source.type.quantization != result.type.quantization:
        return Declined("the scale changes along the chain")
    if source.type == result.type:
        edit.replace(result, source)
    elif isinstance(node.op, ops.Reshape):
        edit.rebuild(node, inputs=[source, node.inputs[1]])
    elif (target := reshape_target(result.shape)) is not None:
        edit.rebuild(node, ops.Reshape(), [source, edit.ints(target)])
    else:
        return Declined("one reshape cannot keep two dimensions open")
    return None

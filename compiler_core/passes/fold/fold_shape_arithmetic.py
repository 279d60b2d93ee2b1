from compiler_core import ops
from compiler_core.ir import Node, Op
from compiler_core.ops.compose import reshape_target
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(Op)
def fold_shape_arithmetic(node: Node, edit: Rewriter) -> Declined | None:
    """Remove computations on shapes, without pinning the dimensions that are open.

    For x of shape [batch, 7, 7, 64]:

        shape(x)[1]                              →  7
        reshape(x, pack(shape(x)[0], -1, 64))    →  reshape(x, [-1, 49, 64])
    """
    if _reads_shapes(node):
        for output in node.outputs:
            if output.uses and output.known is not None:
                edit.replace(output, edit.constant(output.known))
    elif isinstance(node.op, ops.Reshape) and node.inputs[1].data is None:
        if (target := reshape_target(node.output.shape)) is None:
            return Declined(f"{node.output.type} has more than one open dimension")
        edit.rebuild(node, inputs=[node.inputs[0], edit.ints(target)])
    return None


def _reads_shapes(node: Node) -> bool:
    if not node.outputs or node.outputs[0].content is None:
        return False
    symbolic = any(value.content is not None and value.known is None for value in node.inputs)
    return symbolic or node.op.content_from_types(node.inputs) is not None

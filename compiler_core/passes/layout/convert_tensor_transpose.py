from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ops.compose import reshape_target
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Transpose, aliases=("ConvertTensorTranspose",))
def convert_tensor_transpose(node: Node, edit: Rewriter) -> Declined | None:
    """Merge or cancel transposes, and turn one that moves no data into a reshape.

    A transpose moves no data when it only moves axes of size 1.

        transpose(transpose(x, p), q)     →  transpose(x, p∘q), or x
        transpose([n,1,1,c] → [n,c,1,1])  →  reshape
    """
    assert isinstance(node.op, ops.Transpose)
    (x,), perm = node.inputs, node.op.perm
    if x.type.quantization != node.output.type.quantization:
        return Declined("the transpose changes the scale")
    if perm == tuple(range(x.rank)):
        edit.replace(node.output, x)
    elif x.producer and isinstance(x.op, ops.Transpose):
        merged = ops.Transpose(tuple(x.op.perm[axis] for axis in perm))
        edit.rebuild(node, merged, x.producer.inputs)
    elif x.data is None and _keeps_order([axis for axis in perm if x.shape[axis] != 1]):
        if (target := reshape_target(node.output.shape)) is None:
            return Declined("it moves no data, but a reshape cannot keep two dimensions open")
        edit.rebuild(node, ops.Reshape(), [x, edit.ints(target)])
    return None


def _keeps_order(axes: list[int]) -> bool:
    return axes == sorted(axes)

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ir.sharing import Freedom
from compiler_core.passes.analysis.matching import is_float, refusal_to_copy
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Conv2D)
def convert_grouped_to_depthwise(node: Node, edit: Rewriter) -> Declined | None:
    """Turn a convolution with one group for each channel into a depthwise one, which older
    runtimes and more delegates have.

        conv(x, w[C, h, w, 1])  →  depthwise(x, w[1, h, w, C])
    """
    assert isinstance(node.op, ops.Conv2D)
    x, weights, *bias = node.inputs
    if weights.shape[3] != 1 or x.shape[3] == 1 or not isinstance(x.shape[3], int):
        return None
    if weights.data is None or not is_float(weights):
        return Declined("the weights are not a float32 constant")
    if node.op.stride[0] != node.op.stride[1]:
        return Declined("the depthwise kernel needs equal strides")
    if refusal := refusal_to_copy(Freedom.REARRANGE, weights):
        return refusal

    edit.rebuild(
        node, ops.DepthwiseConv2D(**vars(node.op)), [x, weights.data.swapaxes(0, 3), *bias]
    )
    return None

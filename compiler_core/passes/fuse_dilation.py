from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes._matching import is_float, producer, same_scale
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.BatchToSpaceND)
def fuse_dilation(node: Node, edit: Rewriter) -> Declined | None:
    """Turn the space-to-batch wrapper with which TensorFlow dilates a convolution into dilation.

    batch_to_space(conv(space_to_batch(x, d)), d)  →  conv(pad(x), dilation=d)
    """
    layer = producer(node.inputs[0], ops.Conv2D, ops.DepthwiseConv2D)
    if layer is None or (spread := producer(layer.inputs[0], ops.SpaceToBatchND)) is None:
        return None
    assert isinstance(layer.op, ops.Convolution)
    x, (block, pads, block_back, crops) = (
        spread.inputs[0],
        (value.known for value in (*spread.inputs[1:], *node.inputs[1:])),
    )
    if block is None or pads is None or block_back is None or crops is None:
        return Declined("the blocks or margins are computed at run time")
    if (layer.op.stride, layer.op.dilation) != ((1, 1), (1, 1)) or (block != block_back).any():
        return Declined("the convolution has a stride or a dilation, or the blocks differ")
    if layer.op.padding is not ops.Padding.VALID:
        return Declined("the convolution pads each block")
    if len(layer.output.uses) > 1:
        return Declined(f"the result of {layer} is also used elsewhere")
    if not (same_scale(x, spread.output) and same_scale(layer.output, node.output)):
        return Declined("the wrapper changes the scale")
    if is_float(x) and not is_float(layer.inputs[1]):
        return Declined("the kernel would quantize its input over other groups of pixels")
    if ((margins := pads - crops) < 0).any():
        return Declined("more is cropped than was padded")

    if margins.any():
        x = edit(ops.Pad(), x, edit.ints([[0, 0], *margins.tolist(), [0, 0]]))
    op = replace(layer.op, dilation=tuple(block.tolist()))
    edit.replace(node.output, edit.variant(layer, op, [x, *layer.inputs[1:]]).output)
    return None

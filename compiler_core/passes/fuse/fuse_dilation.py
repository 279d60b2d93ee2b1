from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Array, Node, Symbol, Value
from compiler_core.passes.analysis.matching import is_float, producer, same_scale
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.BatchToSpaceND)
def fuse_dilation(node: Node, edit: Rewriter) -> Declined | None:
    """Turn the space-to-batch wrapper with which TensorFlow dilates a convolution into dilation.

    A one-dimensional convolution has an axis of size 1 added inside the wrapper.

        batch_to_space(conv(space_to_batch(x, d)), d)  →  conv(pad(x), dilation=d)
    """
    is_line = node.output.rank == 3
    result = _across_height(node.inputs[0]) if is_line else node.inputs[0]
    if result is None or (layer := producer(result, ops.Conv2D, ops.DepthwiseConv2D)) is None:
        return None
    blocks = _across_height(layer.inputs[0]) if is_line else layer.inputs[0]
    if blocks is None or (spread := producer(blocks, ops.SpaceToBatchND)) is None:
        return None
    assert isinstance(layer.op, ops.Convolution)
    x, block, block_back = spread.inputs[0], spread.inputs[1].known, node.inputs[1].known
    margins = _fixed_difference(spread.inputs[2], node.inputs[2])
    if block is None or block_back is None or margins is None:
        return Declined("the blocks or margins are computed at run time")
    if (layer.op.stride, layer.op.dilation) != ((1, 1), (1, 1)) or (block != block_back).any():
        return Declined("the convolution has a stride or a dilation, or the blocks differ")
    if layer.op.padding is not ops.Padding.VALID:
        return Declined("the convolution pads each block")
    if len(result.uses) > 1 or len(node.inputs[0].uses) > 1:
        return Declined(f"the result of {layer} is also used elsewhere")
    if not (
        same_scale(x, blocks, layer.inputs[0]) and same_scale(result, node.inputs[0], node.output)
    ):
        return Declined("the wrapper changes the scale")
    if is_float(x) and not is_float(layer.inputs[1]):
        return Declined("the kernel would quantize its input over other groups of pixels")
    if (margins < 0).any():
        return Declined("more is cropped than was padded")

    if margins.any():
        x = edit(ops.Pad(), x, edit.ints([[0, 0], *margins.tolist(), [0, 0]]))
    x = edit(ops.ExpandDims(1), x) if is_line else x
    op = replace(layer.op, dilation=(1, *block.tolist())[-2:])
    dilated = edit.variant(layer, op, [x, *layer.inputs[1:]]).output
    edit.replace(node.output, edit(ops.Squeeze((1,)), dilated) if is_line else dilated)
    return None


def _fixed_difference(pads: Value, crops: Value) -> Array | None:
    """With open sizes, both hold what fills the last block, which cancels."""
    if pads.content is None or crops.content is None:
        return None
    margins = pads.content - crops.content
    return None if any(isinstance(m, Symbol) for m in margins.flat) else margins.astype(int)


def _across_height(value: Value) -> Value | None:
    """What `value` was reshaped from, if one is [n, w, c] and the other [n, 1, w, c]."""
    if (reshape := producer(value, ops.Reshaping)) is None:
        return None
    line, image = sorted((value.shape, reshape.inputs[0].shape), key=len)
    return reshape.inputs[0] if len(line) == 3 and image[1:] == (1, *line[1:]) else None

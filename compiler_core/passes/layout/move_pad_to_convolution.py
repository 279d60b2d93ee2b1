import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Operand
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.matching import feeds_only_windows, producer, same_scale
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Reshaping)
def move_pad_to_convolution(node: Node, edit: Rewriter) -> Declined | None:
    """Pad after adding axes of size 1, not before, when a convolution follows. The reshapes
    between one-dimensional convolutions then cancel, and the padding can fold.

        conv(expand_dims(pad(x)))  →  conv(pad(expand_dims(x)))
    """
    pad, result = producer(node.inputs[0], ops.Pad, ops.PadV2, ops.MirrorPad), node.output
    if pad is None or (margins := pad.inputs[1].data) is None:
        return None
    if not feeds_only_windows(result):
        return None
    x = pad.inputs[0]
    old_axes = [axis for axis, size in enumerate(pad.output.shape) if size != 1]
    new_axes = [axis for axis, size in enumerate(result.shape) if size != 1]
    if [pad.output.shape[a] for a in old_axes] != [result.shape[a] for a in new_axes]:
        return Declined("the reshape does more than add or drop axes of size 1")
    if len(pad.output.uses) > 1:
        return Declined(f"the result of {pad} is also used elsewhere")
    if not same_scale(x, pad.output, result):
        return Declined("the scale changes")
    shape, moved = list(result.shape), np.zeros((result.rank, 2), margins.dtype)
    for old, new in zip(old_axes, new_axes, strict=True):
        shape[new], moved[new] = x.shape[old], margins[old]
    if reshape_target(tuple(shape)) is None or 0 in x.shape:
        return Declined("a reshape cannot keep two dimensions open")

    inputs: list[Operand] = [reshaped(edit, x, tuple(shape)), moved, *pad.inputs[2:]]
    edit.replace(result, edit.variant(pad, inputs=inputs).output)
    return None

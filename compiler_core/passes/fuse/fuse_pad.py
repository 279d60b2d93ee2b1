from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Dim, Node, Value, is_static
from compiler_core.ops.compose import lowest
from compiler_core.passes.analysis.matching import activation_of, is_float, producer
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Convolution, ops.MaxPool2D)
def fuse_pad(node: Node, edit: Rewriter) -> Declined | None:
    """Fold a padding into the convolution or max pool after it, where it equals SAME padding.

    For a max pool, the border must be unable to win: it is the lowest number, or it is zero and
    follows a ReLU.

        conv(pad(x), VALID)  →  conv(x, SAME)
    """
    op = node.op
    assert isinstance(op, ops.Convolution | ops.MaxPool2D)
    pad = producer(node.inputs[0], ops.Pad, ops.PadV2)
    if pad is None or (margins := pad.inputs[1].data) is None:
        return None
    x, margins = pad.inputs[0], margins.reshape(-1, 2)
    if op.padding is not ops.Padding.VALID:
        return Declined("the operator adds padding of its own")
    if margins[[0, -1]].any():
        return Declined("the batch or the channels are padded")
    if x.type.quantization != pad.output.type.quantization:
        return Declined("the padding changes the scale")
    if not _border_is_neutral(pad, node):
        return Declined("the border's value would change the result")
    if (reaches := _reaches(node)) is None:
        return Declined("the kernel's size is open")
    for size, reach, stride, (before, after) in zip(
        x.shape[1:-1], reaches, op.stride, margins[1:-1].tolist(), strict=True
    ):
        if not isinstance(size, int) and stride > 1:
            return Declined("with a stride, SAME padding depends on a size that is open")
        if not _is_same(size, reach, stride, before, after):
            return Declined(f"a border of {before} and {after} is not what SAME padding adds")

    edit.rebuild(node, replace(op, padding=ops.Padding.SAME), [x, *node.inputs[1:]])
    return None


def _reaches(node: Node) -> tuple[int, ...] | None:
    """How far one window extends along each spatial axis."""
    if isinstance(node.op, ops.Pool2D):
        return node.op.window
    assert isinstance(node.op, ops.Convolution)
    kernel = node.inputs[1].shape
    window = kernel[:3] if isinstance(node.op, ops.Conv3D) else kernel[1:3]
    if not is_static(window):
        return None
    return tuple((size - 1) * step + 1 for size, step in zip(window, node.op.dilation, strict=True))


def _is_same(size: Dim, reach: int, stride: int, before: int, after: int) -> bool:
    """The windows start at the same place, and are as many. Padding past the last is unread."""
    length = size if isinstance(size, int) else reach  # Without a stride, any size will do.
    positions = -(-length // stride)
    needed = max(0, (positions - 1) * stride + reach - length)
    return before == needed // 2 and (length + before + after - reach) // stride + 1 == positions


def _border_is_neutral(pad: Node, user: Node) -> bool:
    x = pad.inputs[0]
    fill = np.zeros(()) if isinstance(pad.op, ops.Pad) else pad.inputs[2].data
    if fill is None or (isinstance(pad.op, ops.PadV2) and not is_float(x)):
        return False
    if isinstance(user.op, ops.Convolution):
        return bool(fill.item() == 0)
    return is_float(x) and bool(fill.item() <= _floor(x))


def _floor(x: Value) -> float:
    if isinstance(x.op, ops.Clamp):
        return x.op.bounds[0]
    return max(lowest(x.dtype), activation_of(x.producer).bounds[0] if x.producer else -np.inf)

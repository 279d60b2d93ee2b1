"""Layers that are wider than a kernel's fixed buffer."""

from compiler_core import ops
from compiler_core.ir import DType, Node, Value
from compiler_core.ops.compose import slice_axes
from compiler_core.rewrite import Declined, Rewriter, rule

_MOST_DEPTHWISE_CHANNELS = 4832


@rule(ops.DepthwiseConv2D)
def split_wide_depthwise(node: Node, edit: Rewriter) -> Declined | None:
    """With more channels than its buffer holds, the builtin float kernel never returns."""
    x, *parameters = node.inputs
    channels, depth = x.shape[3], node.output.shape[3]
    if edit.graph.from_tflite or parameters[0].dtype is not DType.FLOAT32:
        return None
    if not (isinstance(channels, int) and isinstance(depth, int)):
        return None
    if depth <= _MOST_DEPTHWISE_CHANNELS or channels == 1:
        return None

    multiplier = depth // channels
    step = max(_MOST_DEPTHWISE_CHANNELS // multiplier, 1)
    parts = []
    for start in range(0, channels, step):
        stop = min(start + step, channels)
        own = [_channels(edit, each, start * multiplier, stop * multiplier) for each in parameters]
        parts.append(edit(node.op, _channels(edit, x, start, stop), *own))
    edit.replace(node.output, edit(ops.Concat(3), *parts))
    return None


def _channels(edit: Rewriter, value: Value, start: int, stop: int) -> Value:
    if value.data is not None:
        return edit.constant(value.data[..., start:stop])
    return slice_axes(edit, value, {value.rank - 1: slice(start, stop)})

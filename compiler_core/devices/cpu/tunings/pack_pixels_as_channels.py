from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from compiler_core import ops
from compiler_core.devices.cpu.choosing import cost_of, is_negligible, sketch
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.ir import Array, Builder, DType, Graph, Node, Quantization, Value, is_static
from compiler_core.ir.costs import element_count, sizes
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.rewrite import Declined, Phase, Rewriter, rule

# What a channel takes in the file beside its weights: its bias, scales and zero points.
_CHANNEL_BYTES = 28
# The copies may take this share of the graph's weights.
_GROWTH = 0.25
_TO_CHANNELS_LAST = ops.Transpose((0, 2, 3, 1))


@dataclass(frozen=True)
class _Input:
    """What a convolution reads, from before its padding and its change of layout."""

    image: Value
    is_channels_first: bool
    # Before and after the rows, and before and after the columns.
    margins: list[list[int]]


@rule(ops.Conv2D, phase=Phase.QUANTIZED)
def pack_pixels_as_channels(node: Node, edit: Rewriter) -> Declined | None:
    """Let an int8 convolution with few channels take neighbouring pixels as channels. XNNPACK
    reads 8 channels and computes 16 at once, however few there are, so a network's first layer
    gains most. A transpose from NCHW before it then moves several pixels at once too.

        conv(x[h, w, 3], k[3, 3], stride 2)  →  conv(x[h, w / 2, 6], k[3, 2], stride (2, 1))
    """
    op, (x, kernel, *_) = node.op, node.inputs
    assert isinstance(op, ops.Conv2D)
    depth, stride = sizes(kernel)[3], op.stride[1]
    if x.dtype is not DType.INT8 or is_negligible(node):
        return None
    to_fill_reads = COSTS.int8_depth // max(depth, 1)
    to_fill_results = COSTS.lanes // max(sizes(kernel)[0], 1)
    if max(to_fill_reads, to_fill_results) < 2:
        return None
    if any(constant.data is None for constant in node.inputs[1:]):
        return Declined("its weights are computed")
    if op.dilation != (1, 1) or x.shape[3] != depth:
        return Declined("it is dilated or grouped")
    if not is_static(x.shape[1:]):
        return Declined("the height or the width is open")
    source = _input_of(node, op)
    most = max(to_fill_reads, to_fill_results * stride)
    counts = [n for n in range(max(stride, 2), most + 1, stride) if _divides(n, node, op, source)]
    if not counts:
        return Declined("the pixels do not divide evenly")
    counts = [count for count in counts if _fits_the_file(count // stride, kernel, edit.graph)]
    if not counts:
        return Declined("copies of its channels would grow the file")

    forms = (partial(_packed, node, source, count) for count in counts)
    form = min(forms, key=lambda form: cost_of(sketch(form, source.image)))
    return edit.propose(node.output, form(edit, source.image), COSTS.least_saving_for_speed)


def _input_of(node: Node, op: ops.Conv2D) -> _Input:
    x, kernel, result = *node.inputs[:2], node.output
    margins = np.zeros((4, 2), int)
    if op.padding is ops.Padding.SAME:
        for axis in (1, 2):
            reach = (sizes(result)[axis] - 1) * op.stride[axis - 1] + sizes(kernel)[axis]
            total = max(reach - sizes(x)[axis], 0)
            margins[axis] = total // 2, total - total // 2
    if x.producer and isinstance(x.op, ops.Pad) and len(x.uses) == 1:
        unpadded, explicit = x.producer.inputs[0], x.producer.inputs[1].data
        if explicit is not None and not explicit[::3].any():
            x, margins = unpadded, margins + explicit
    if x.producer and x.op == _TO_CHANNELS_LAST and len(x.uses) == 1:
        return _Input(x.producer.inputs[0], True, margins[1:3].tolist())
    return _Input(x, False, margins[1:3].tolist())


def _divides(count: int, node: Node, op: ops.Conv2D, source: _Input) -> bool:
    """Whether the input's rows and the result's are whole packs, none of which goes unread."""
    width = sizes(source.image)[3 if source.is_channels_first else 2]
    covered, (_, (left, _)) = sizes(node.output)[2] * op.stride[1], source.margins
    read = covered - op.stride[1] + sizes(node.inputs[1])[2] - left
    return not width % count and not covered % count and read > width - count


def _fits_the_file(copies: int, kernel: Value, graph: Graph) -> bool:
    weights = sum(element_count(x) for node in graph for x in node.inputs if x.data is not None)
    # Zeros make a shifted copy about twice as wide.
    copy_bytes = 2 * element_count(kernel) + _CHANNEL_BYTES * sizes(kernel)[0]
    return (copies - 1) * copy_bytes <= _GROWTH * weights


def _packed(node: Node, source: _Input, count: int, build: Builder, image: Value) -> Value:
    """Each position has `count` pixels of the input, and as many results as start among them."""
    op, (_, kernel, *biases), result = node.op, node.inputs, node.output
    assert isinstance(op, ops.Conv2D) and kernel.data is not None
    stride, (rows, (left, _)) = op.stride[1], source.margins
    results, before = count // stride, -(-left // count)
    offsets = [before * count - left + at * stride for at in range(results)]
    weights = _shifted_copies(kernel.data, offsets, count, source.is_channels_first)

    x = _pack(build, image, count, source.is_channels_first)
    after = sizes(result)[2] // results + weights.shape[2] - 1 - before - sizes(x)[2]
    margins = [[0, 0], rows, [before, after], [0, 0]]
    if np.any(margins):
        x = build(ops.Pad(), x, build.ints(margins), quantization=x.type.quantization)
    packed = build(
        replace(op, stride=(op.stride[0], 1), padding=ops.Padding.VALID),
        x,
        build.constant(weights, _repeated(kernel, results)),
        *(_tiled(build, bias, results) for bias in biases),
        quantization=result.type.quantization,
    )
    return reshaped(build, packed, result.shape)


def _pack(build: Builder, image: Value, count: int, is_channels_first: bool) -> Value:
    batch = image.shape[0]
    if not is_channels_first:
        _, height, width, depth = sizes(image)
        return reshaped(build, image, (batch, height, width // count, count * depth))
    _, depth, height, width = sizes(image)
    runs = reshaped(build, image, (batch, depth, height * width // count, count))
    moved = build(ops.Transpose((0, 2, 1, 3)), runs)
    return reshaped(build, moved, (batch, height, width // count, depth * count))


def _shifted_copies(kernel: Array, offsets: list[int], count: int, by_plane: bool) -> Array:
    """The kernel for packed pixels, with a copy of the output channels for each offset."""
    reach = kernel.shape[2]
    width = -(-(offsets[-1] + reach) // count) * count
    shifts = [[(0, 0), (0, 0), (at, width - reach - at), (0, 0)] for at in offsets]
    copies = np.concatenate([np.pad(kernel, margins) for margins in shifts])
    pixels = copies.reshape(*copies.shape[:2], width // count, count, -1)
    return (pixels.swapaxes(3, 4) if by_plane else pixels).reshape(*pixels.shape[:3], -1)


def _tiled(build: Builder, bias: Value, times: int) -> Value:
    assert bias.data is not None
    return build.constant(np.tile(bias.data, times), _repeated(bias, times))


def _repeated(constant: Value, times: int) -> Quantization:
    own = constant.type.quantization
    assert own is not None
    if not own.per_channel:
        return own
    return replace(own, scales=own.scales * times, zero_points=own.zero_points * times)

"""Which rows, or columns, a node must read to give some of its result's.

A layer keeps its own padding on a patch. Where the patch ends inside the image, the outermost
results are then wrong, and are cut off. That takes less memory than a padded copy of the input.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from compiler_core import ops
from compiler_core.decompositions.operands import static_shape
from compiler_core.ir import DType, Node, Trait, Value

# Of an NHWC tensor.
ROWS, COLUMNS = 1, 2
_SLICEABLE = (DType.FLOAT32, DType.INT8, DType.INT16)
_WINDOWED = (ops.Conv2D, ops.DepthwiseConv2D, ops.Pool2D)


@dataclass(frozen=True)
class Cut:
    """A node's part in one patch, along one axis."""

    # Of each of its `images`.
    reads: list[range]
    # What it computes from those. Only the part that was asked for is sure to be right.
    gives: range
    # What a PAD still adds before and after.
    margins: tuple[int, int] = (0, 0)


def images(node: Node) -> list[Value]:
    """The node's first inputs: those that it reads by position."""
    if isinstance(node.op, ops.Concat) or node.op.has(Trait.ELEMENTWISE):
        return node.inputs
    return node.inputs[:1]


def is_local(node: Node) -> bool:
    """Whether each pixel of its result depends only on the pixels near it."""
    if len(node.outputs) != 1 or node.output.rank != 4 or not node.inputs:
        return False
    if not all(_can_be_cut(value) for value in (*images(node), node.output)):
        return False
    match node.op:
        case ops.Pad() | ops.PadV2():
            return node.inputs[1].data is not None
        case ops.Concat(axis):
            return axis not in (ROWS, COLUMNS)
        case ops.FullyConnected(keep_num_dims=keeps_axes):
            return keeps_axes
    return isinstance(node.op, _WINDOWED) or node.op.has(Trait.ELEMENTWISE)


def _can_be_cut(value: Value) -> bool:
    scales = value.type.quantization
    is_one_pixel = all(size == 1 for size in value.shape[-3:-1])
    has_one_scale = scales is None or not scales.per_channel
    return value.dtype in _SLICEABLE and (is_one_pixel or (value.rank == 4 and has_one_scale))


def extent(value: Value, axis: int) -> int:
    return static_shape(value)[axis] if value.rank == 4 else 1


def divide(size: int, parts: int) -> list[range]:
    return [range(a, b) for a, b in pairwise(size * part // parts for part in range(parts + 1))]


def trace_back(nodes: Sequence[Node], axis: int, span: range) -> dict[Node, Cut]:
    """Each node's cut, for this span of the last one's result. No other leaves the run."""
    needed, cuts = {nodes[-1].output: span}, {}
    for node in reversed(nodes):
        cuts[node] = cut = _cut(node, axis, needed[node.output])
        for x, read in zip(images(node), cut.reads, strict=True):
            other = needed.get(x, read)
            needed[x] = range(min(read.start, other.start), max(read.stop, other.stop))
    return cuts


def _cut(node: Node, axis: int, wanted: range) -> Cut:
    op, size = node.op, extent(node.inputs[0], axis)
    if isinstance(op, ops.Pad | ops.PadV2):
        margins = node.inputs[1].data
        assert margins is not None
        return _through_margins(wanted, size, int(margins[axis, 0]))
    if not isinstance(op, _WINDOWED):
        return Cut([range(1) if extent(x, axis) == 1 else wanted for x in images(node)], wanted)
    stride = op.stride[axis - 1]
    if isinstance(op, ops.Pool2D):
        window = op.window[axis - 1]
    else:
        window = (static_shape(node.inputs[1])[axis] - 1) * op.dilation[axis - 1] + 1
    if op.padding is ops.Padding.VALID:
        return Cut([range(wanted.start * stride, wanted[-1] * stride + window)], wanted)
    return _with_same_padding(wanted, size, window, stride)


def _through_margins(wanted: range, size: int, before: int) -> Cut:
    """A patch that lies wholly in a margin still reads one pixel."""
    start = min(max(wanted.start - before, 0), size - 1)
    stop = max(min(wanted.stop - before, size), start + 1)
    gives = range(min(wanted.start, start + before), max(wanted.stop, stop + before))
    margins = start + before - gives.start, gives.stop - stop - before
    return Cut([range(start, stop)], gives, margins)


def _with_same_padding(wanted: range, size: int, window: int, stride: int) -> Cut:
    """The patch's padding follows from its length. So it grows, until its windows fall where those
    of the whole image do."""

    def results(length: int) -> int:
        return -(-length // stride)

    def padding_before(length: int) -> int:
        return max((results(length) - 1) * stride + window - length, 0) // 2

    least_start = wanted.start * stride - padding_before(size)
    least_stop = wanted[-1] * stride + window - padding_before(size)
    for earlier, later in sorted(product(range(stride + 1), repeat=2), key=sum):
        read = range(max(least_start - earlier, 0), min(least_stop + later, size))
        first, misfit = divmod(
            read.start - padding_before(len(read)) + padding_before(size), stride
        )
        gives = range(first, first + results(len(read)))
        if not misfit and wanted.start in gives and wanted[-1] in gives:
            return Cut([read], gives)
    return Cut([range(size)], range(results(size)))

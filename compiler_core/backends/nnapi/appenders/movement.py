"""Operators that move elements and leave their values alone."""

import math
from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.appenders.table import appends, require_same_quantization
from compiler_core.backends.nnapi.geometry import (
    MAX_RANK,
    SLICING,
    Box,
    around,
    boxes,
    constant,
    merge_broadcast,
    merge_transpose,
    require,
    shape_of,
)
from compiler_core.backends.nnapi.model import Operand, Type
from compiler_core.backends.nnapi.subnet import (
    Argument,
    SubnetBuilder,
    like,
    stored_dims,
)
from compiler_core.decompositions.operands import aligned
from compiler_core.ir import DType, Node, Value


@appends(ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Identity)
def reshape(node: Node, net: SubnetBuilder) -> None:
    """RESHAPE"""
    require_same_quantization(node.inputs[0], node.output)
    net.define(node.output, "RESHAPE", [net.tensor(node.inputs[0]), list(stored_dims(node.output))])


@appends(ops.Transpose)
def transpose(node: Node, net: SubnetBuilder) -> None:
    """TRANSPOSE; several above rank 4"""
    assert isinstance(node.op, ops.Transpose)
    require_same_quantization(node.inputs[0], node.output)
    dims, perm = shape_of(node.inputs[0]), tuple(map(int, node.op.perm))
    if not 1 <= len(dims) <= MAX_RANK:
        dims, perm = merge_transpose(dims, perm)
    x = net.tensor(node.inputs[0])
    while len(dims) > MAX_RANK:
        # Bring the first axis that is out of place behind the one that it should follow.
        at = next(i for i, axis in enumerate(perm) if axis != i)
        moved = perm[at]
        parts = [math.prod(dims[:at]), math.prod(dims[at:moved]), *around(dims, moved)[1:]]
        swapped = like(x, [parts[axis] for axis in (0, 2, 1, 3)])
        x = net.add("TRANSPOSE", [net.reshaped(x, parts), [0, 2, 1, 3]], swapped)
        order = [*range(at), moved, *(axis for axis in range(at, len(dims)) if axis != moved)]
        dims, perm = merge_transpose(
            tuple(dims[axis] for axis in order), [order.index(axis) for axis in perm]
        )
    result = [dims[axis] for axis in perm]
    net.define(node.output, "TRANSPOSE", [net.reshaped(x, dims), list(perm)], result)


@appends(ops.Concat, ops.Pack)
def concatenation(node: Node, net: SubnetBuilder) -> None:
    """CONCATENATION"""
    assert isinstance(node.op, ops.Concat | ops.Pack)
    require_same_quantization(*node.inputs, node.output)
    dims, axis, packs = shape_of(node.output), node.op.axis, isinstance(node.op, ops.Pack)
    lengths = [1 if packs else shape_of(part)[axis] for part in node.inputs]
    if len(dims) > MAX_RANK:
        dims, axis = around(dims, axis), 1
    parts = [
        net.tensor(part, (*dims[:axis], length, *dims[axis + 1 :]))
        for part, length in zip(node.inputs, lengths, strict=True)
        if length
    ]
    net.define(node.output, "CONCATENATION", [*parts, axis], dims)


def _slicing(x: Operand, box: Box, net: SubnetBuilder) -> tuple[str, list[Argument]]:
    starts = [span.start for span in box]
    steps = [span.step if len(span) > 1 else 1 for span in box]
    if net.level >= 29 and set(steps) == {1}:
        return "SLICE", [x, starts, [len(span) for span in box]]
    ends = [span[-1] + (1 if step > 0 else -1) for span, step in zip(box, steps, strict=True)]
    # An end of -1 would count from the back, so a mask says "past the first".
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return "STRIDED_SLICE", [x, starts, [max(end, 0) for end in ends], steps, 0, end_mask, 0]


def _take(net: SubnetBuilder, x: Operand, shape: Sequence[int], box: Box, output: Value) -> None:
    net.tensor(output)  # Refuses an empty box.
    sizes = list(shape)
    if not 1 <= len(sizes) <= MAX_RANK:
        sizes, box = [1, *sizes], [range(1), *box]
        *early, last = [i for i, span in enumerate(box) if span != range(sizes[i])] or [0]
        for axis in (*early, last):
            before, length, after = around(tuple(sizes), axis)
            x, cut = (
                net.reshaped(x, (before, length, after)),
                [range(before), box[axis], range(after)],
            )
            if axis != last:
                sizes[axis] = len(box[axis])
                x = net.add(*_slicing(x, cut, net), like(x, [len(span) for span in cut]))
        box = cut
    net.define(output, *_slicing(x, box, net), [len(span) for span in box])


@appends(*SLICING)
def slices(node: Node, net: SubnetBuilder) -> None:
    """SLICE, STRIDED_SLICE or SPLIT, with constant bounds"""
    require_same_quantization(node.inputs[0], *node.outputs)
    x, shape = net.tensor(node.inputs[0]), shape_of(node.inputs[0])
    is_split = isinstance(node.op, ops.Split) and all(y.uses for y in node.outputs)
    if isinstance(node.op, ops.Split) and is_split and x.dims == shape and net.level >= 29:
        net.add("SPLIT", [x, node.op.axis, len(node.outputs)], *map(net.tensor, node.outputs))
        return
    for box, output in zip(boxes(node), node.outputs, strict=True):
        if output.uses:
            _take(net, x, shape, box, output)


@appends(ops.Pad, ops.PadV2)
def pad(node: Node, net: SubnetBuilder) -> None:
    """PAD or PAD_V2, with constant paddings"""
    require_same_quantization(node.inputs[0], node.output, *node.inputs[2:])
    x, sizes = net.tensor(node.inputs[0]), list(shape_of(node.inputs[0]))
    margins = constant(node.inputs[1], "paddings").reshape(-1, 2).tolist()
    fill = [constant(value, "fill value").item() for value in node.inputs[2:]]
    code = "PAD_V2" if fill else "PAD"
    if 1 <= len(sizes) <= MAX_RANK:
        net.define(node.output, code, [x, margins, *fill])
        return
    for axis in (axis for axis, margin in enumerate(margins) if any(margin)):
        x = net.reshaped(x, around(tuple(sizes), axis))
        sizes[axis] += sum(margins[axis])
        padded = like(x, around(tuple(sizes), axis))
        x = net.add(code, [x, [[0, 0], margins[axis], [0, 0]], *fill], padded)
    net.define(node.output, "RESHAPE", [x, list(stored_dims(node.output))])


@appends(ops.Tile, ops.BroadcastTo)
def tile(node: Node, net: SubnetBuilder) -> None:
    """TILE"""
    require_same_quantization(node.inputs[0], node.output)
    after = shape_of(node.output) or (1,)
    before = aligned(shape_of(node.inputs[0]), len(after))
    if len(after) > MAX_RANK and isinstance(node.op, ops.BroadcastTo):
        after, before = merge_broadcast(after, [before])
    if node.output.dtype is DType.BOOL and isinstance(node.op, ops.BroadcastTo):
        nothing = Operand(Type.TENSOR_BOOL8, after, value=np.broadcast_to(False, after))
        net.define(node.output, "LOGICAL_OR", [net.tensor(node.inputs[0]), nothing], after)
        return
    x = net.tensor(node.inputs[0], before)
    net.define(
        node.output, "TILE", [x, [a // b for a, b in zip(after, before, strict=True)]], after
    )


@appends(ops.Gather, ops.GatherNd)
def gather(node: Node, net: SubnetBuilder) -> None:
    """GATHER, along one axis"""
    table, indices = node.inputs
    require_same_quantization(table, node.output)
    require(indices.dtype is DType.INT32, "the indices must be int32")
    if isinstance(node.op, ops.Gather):
        require(not node.op.batch_dims, "NNAPI's GATHER has no batch dimensions")
    else:
        require(indices.shape[-1] == 1, "NNAPI's GATHER takes one coordinate")
    dims, axis = shape_of(table), node.op.axis if isinstance(node.op, ops.Gather) else 0
    picks = net.tensor(indices)
    if len(dims) + len(picks.dims) - 1 > MAX_RANK:
        before, length, after = around(dims, axis)
        dims, axis = ((before, length, after), 1) if before > 1 else ((length, after), 0)
    result = (*dims[:axis], *picks.dims, *dims[axis + 1 :])
    net.define(node.output, "GATHER", [net.tensor(table, dims), axis, picks], result)


@appends(ops.DepthToSpace, ops.SpaceToDepth)
def depth_and_space(node: Node, net: SubnetBuilder) -> None:
    """DEPTH_TO_SPACE or SPACE_TO_DEPTH"""
    assert isinstance(node.op, ops.DepthToSpace | ops.SpaceToDepth)
    require_same_quantization(node.inputs[0], node.output)
    code = "DEPTH_TO_SPACE" if isinstance(node.op, ops.DepthToSpace) else "SPACE_TO_DEPTH"
    net.define(node.output, code, [net.tensor(node.inputs[0]), int(node.op.block_size)])


@appends(ops.SpaceToBatchND, ops.BatchToSpaceND)
def batch_and_space(node: Node, net: SubnetBuilder) -> None:
    """SPACE_TO_BATCH_ND, or BATCH_TO_SPACE_ND and a slice for its crops"""
    require_same_quantization(node.inputs[0], node.output)
    before, after = shape_of(node.inputs[0]), shape_of(node.output)
    block = constant(node.inputs[1], "block shape").tolist()
    margins = constant(node.inputs[2], "margins").reshape(-1, 2).tolist()
    if len(before) == 3:
        before, after = ((*shape[:2], 1, shape[2]) for shape in (before, after))
        block, margins = [*block, 1], [*margins, [0, 0]]
    x = net.tensor(node.inputs[0], before)
    if isinstance(node.op, ops.SpaceToBatchND):
        net.define(node.output, "SPACE_TO_BATCH_ND", [x, block, margins], after)
    elif not np.any(margins):
        net.define(node.output, "BATCH_TO_SPACE_ND", [x, block], after)
    else:
        whole = (after[0], before[1] * block[0], before[2] * block[1], after[3])
        starts = (0, margins[0][0], margins[1][0], 0)
        box = [range(start, start + size) for start, size in zip(starts, after, strict=True)]
        _take(
            net, net.add("BATCH_TO_SPACE_ND", [x, block], like(x, whole)), whole, box, node.output
        )

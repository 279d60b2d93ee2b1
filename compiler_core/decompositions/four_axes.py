"""Operators on at most four axes, or on exactly four, for runtimes whose tensors are all images.

Each form reshapes before and after. Where two such reshapes meet, the tensor between them is gone.
"""

import math
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import FEW_AXES, aligned, static_shape
from compiler_core.decompositions.ranks import along_middle_axis
from compiler_core.ir import DType, Node, Value
from compiler_core.ir.costs import element_count
from compiler_core.ops.compose import reshape
from compiler_core.rewrite import Declined, Rewriter

_ALONG_AN_AXIS = (ops.Gather, ops.ArgExtreme, ops.Cumsum, ops.SplitV)
_PADS = (ops.Pad, ops.PadV2, ops.MirrorPad)


@decomposition(ops.Binary, ops.Select, ops.Softmax, needs=Needs.STATIC, on_request=True)
def add_leading_axes(node: Node, edit: Rewriter) -> Declined | None:
    """Every operand gets four axes, except for a constant scalar."""

    def widened(x: Value) -> Value:
        is_number = x.data is not None and x.rank == 0
        return x if is_number else reshape(edit, x, aligned(static_shape(x), FEW_AXES))

    operands = [widened(x) for x in node.inputs]
    if operands != node.inputs and node.output.rank <= FEW_AXES:
        _restore_shape(edit, node.output, edit.variant(node, inputs=operands).output)
    return None


@decomposition(*_PADS, needs=Needs.STATIC, on_request=True)
def pad_on_four_axes(node: Node, edit: Rewriter) -> Declined | None:
    """The leading axes that are added get no margins."""
    x, margins, *fill = node.inputs
    if x.rank < FEW_AXES and margins.data is not None:
        image = reshape(edit, x, aligned(static_shape(x), FEW_AXES))
        every = np.pad(margins.data, ((FEW_AXES - x.rank, 0), (0, 0)))
        _restore_shape(edit, node.output, edit.variant(node, inputs=[image, every, *fill]).output)
    return None


@decomposition(ops.DynamicUpdateSlice, needs=Needs.STATIC, on_request=True)
def update_on_four_axes(node: Node, edit: Rewriter) -> Declined | None:
    """On the leading axes that are added, the box starts at 0."""
    *tensors, start = node.inputs
    if (added := FEW_AXES - node.output.rank) > 0:
        images = [reshape(edit, x, aligned(static_shape(x), FEW_AXES)) for x in tensors]
        place = edit(ops.Concat(0), edit.like(start, [0] * added), start)
        _restore_shape(edit, node.output, edit.variant(node, inputs=[*images, place]).output)
    return None


@decomposition(ops.Unary, ops.FullyConnected, ops.TopK, needs=Needs.STATIC, on_request=True)
def merge_leading_axes(node: Node, edit: Rewriter) -> Declined | None:
    """These treat all axes but the last alike."""
    x, *others = node.inputs
    if x.rank > FEW_AXES:
        *lead, width = static_shape(x)
        rows = reshape(edit, x, (1, math.prod(lead), width))
        results = edit.variant(node, inputs=[rows, *others]).outputs
        for old, new in zip(node.outputs, results, strict=True):
            _restore_shape(edit, old, new)
    return None


@decomposition(*_ALONG_AN_AXIS, needs=Needs.STATIC, on_request=True)
def work_along_middle_axis(node: Node, edit: Rewriter) -> Declined | None:
    """The tensor is seen as [before, axis, after]."""
    assert isinstance(node.op, _ALONG_AN_AXIS)
    (x, *others), axis = node.inputs, node.op.axis
    if (x.rank, axis) == (3, 1) or any(other.rank != 1 for other in others):
        return None
    shape = static_shape(x)
    folded = reshape(edit, x, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))
    results = edit.variant(node, replace(node.op, axis=1), [folded, *others]).outputs
    for old, new in zip(node.outputs, results, strict=True):
        _restore_shape(edit, old, new)
    return None


@decomposition(ops.Tile, needs=Needs.STATIC, on_request=True)
def tile_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Each axis is repeated with the tensor seen as [before, axis, after]."""
    x, repeats = node.inputs
    if x.rank > FEW_AXES and repeats.data is not None:
        for axis, count in enumerate(repeats.data.tolist()):
            if count != 1:
                (x,) = along_middle_axis(edit, ops.Tile(), axis, [x], edit.ints([1, count, 1]))
        edit.rebuild(node, ops.Identity(), [x])
    return None


@decomposition(ops.Transpose, needs=Needs.STATIC, on_request=True)
def transpose_on_four_axes(node: Node, edit: Rewriter) -> Declined | None:
    """Axes that stay neighbours move as one. While more than four such runs are left, the first
    that is out of place changes places with the runs before it."""
    assert isinstance(node.op, ops.Transpose)
    (x,), shape = node.inputs, static_shape(node.inputs[0])
    if 1 < x.rank <= FEW_AXES:
        return None
    wanted = [axis for axis in node.op.perm if shape[axis] != 1]
    order = sorted(wanted)
    while order != wanted:
        runs = _runs(wanted, order)
        if len(runs) <= FEW_AXES:
            parts = sorted(runs, key=lambda run: order.index(run[0]))
            perm = tuple(parts.index(run) for run in runs)
        else:
            placed = len(runs[0]) if runs[0][0] == order[0] else 0
            moved = runs[1] if placed else runs[0]
            start = order.index(moved[0])
            parts = [order[:placed], order[placed:start], moved, order[start + len(moved) :]]
            perm = (0, 2, 1, 3)
        sizes = [math.prod(shape[axis] for axis in part) for part in parts]
        x = edit(ops.Transpose(perm), reshape(edit, x, sizes))
        order = [axis for position in perm for axis in parts[position]]
    edit.rebuild(node, ops.Reshape(), [x, edit.ints(static_shape(node.output))])
    return None


def _runs(wanted: list[int], order: list[int]) -> list[list[int]]:
    """`wanted`, cut wherever it leaves `order`."""
    runs = [[wanted[0]]]
    for axis in wanted[1:]:
        if order.index(axis) == order.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


@decomposition(ops.Reshape, needs=Needs.STATIC, on_request=True)
def make_scalar_by_reducing(node: Node, edit: Rewriter) -> Declined | None:
    """The largest of one element."""
    x = node.inputs[0]
    if node.output.rank == 0 and element_count(x) == 1:
        kind = ops.ReduceAny if x.dtype is DType.BOOL else ops.ReduceMax
        edit.rebuild(node, kind((0,)), [reshape(edit, x, (1,))])
    return None


def _restore_shape(edit: Rewriter, old: Value, new: Value) -> None:
    edit.replace(old, reshape(edit, new, static_shape(old)))

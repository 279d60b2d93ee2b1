"""Operators along one axis, on few axes: those that they do not touch are merged."""

from collections.abc import Sequence
from dataclasses import replace

from compiler_core import ops
from compiler_core.decompositions.library import decomposition
from compiler_core.decompositions.operands import (
    FEW_AXES,
    quantization_of,
)
from compiler_core.ir import (
    Node,
    Op,
    Operand,
    Value,
)
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter


def along_middle_axis(
    edit: Rewriter, op: Op, axis: int, data: Sequence[Value], *others: Operand
) -> list[Value]:
    """Applies `op` to the data seen as [before, axis, after], and restores the other axes."""
    sizes = compose.sizes_of(edit, data[0])
    before, after = sizes[:axis], sizes[axis + 1 :]
    lead, tail = compose.size_product(edit, before), compose.size_product(edit, after)
    folded = [compose.reshape(edit, x, [lead, compose.size_of(edit, x, axis), tail]) for x in data]
    return [
        compose.reshape(edit, result, [*before, compose.size_of(edit, result, 1), *after])
        for result in edit.node(op, [*folded, *others]).outputs
    ]


@decomposition(ops.Concat, ops.Split, on_request=True)
def fold_around_axis(node: Node, edit: Rewriter) -> Declined | None:
    """The parts are joined or split as [before, axis, after]."""
    assert isinstance(node.op, ops.Concat | ops.Split)
    if node.inputs[0].rank > FEW_AXES:
        results = along_middle_axis(edit, replace(node.op, axis=1), node.op.axis, node.inputs)
        for old, new in zip(node.outputs, results, strict=True):
            edit.replace(old, new)
    return None


@decomposition(ops.Reduce, on_request=True)
def reduce_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Each axis is reduced with the tensor seen as [before, axis, after]."""
    assert isinstance(node.op, ops.Reduce)
    (x,), axes = node.inputs, node.op.axes
    rounds_each_step = isinstance(node.op, ops.Mean) and not x.dtype.is_float
    if x.rank <= FEW_AXES or rounds_each_step or quantization_of(x) or not axes:
        return None
    for axis in axes:
        (x,) = along_middle_axis(edit, replace(node.op, axes=(1,), keep_dims=True), axis, [x])
    kept = [
        n for a, n in enumerate(compose.sizes_of(edit, x)) if node.op.keep_dims or a not in axes
    ]
    edit.replace(node.output, compose.reshape(edit, x, kept))
    return None


@decomposition(ops.Pad, ops.PadV2, on_request=True)
def pad_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Each axis is padded with the tensor seen as [before, axis, after]."""
    x, paddings, *fill = node.inputs
    if x.rank <= FEW_AXES:
        return None
    for axis in range(x.rank):
        if paddings.known is None or paddings.known[axis].any() or axis == 0:
            own = edit(ops.Gather(), paddings, edit.ints([axis]))
            margins = edit(ops.Pad(), own, edit.ints([[1, 1], [0, 0]]))
            (x,) = along_middle_axis(
                edit, node.op, axis, [x], margins if margins.known is None else margins.known, *fill
            )
    edit.replace(node.output, x)
    return None


@decomposition(ops.AlongLastAxis, on_request=True)
def normalize_rows(node: Node, edit: Rewriter) -> Declined | None:
    """All axes but the last become one."""
    (x,) = node.inputs
    if x.rank > FEW_AXES:
        *lead, width = sizes = compose.sizes_of(edit, x)
        rows = compose.reshape(edit, x, [compose.size_product(edit, lead), width])
        result = edit.variant(node, inputs=[rows]).output
        edit.replace(node.output, compose.reshape(edit, result, sizes))
    return None


@decomposition(ops.Slice, ops.StridedSlice, on_request=True)
def slice_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Each axis is cut with the tensor seen as [before, axis, after]."""
    x = node.inputs[0]
    if x.rank <= FEW_AXES:
        return None
    dropped = node.op.shrink_axis_mask if isinstance(node.op, ops.StridedSlice) else 0
    sizes = compose.sizes_of(edit, x)
    for axis in range(x.rank):
        if _takes_whole_axis(node, axis):
            continue
        before, after = (compose.size_product(edit, s) for s in (sizes[:axis], sizes[axis + 1 :]))
        x = _cut_middle(edit, node, axis, compose.reshape(edit, x, [before, sizes[axis], after]))
        sizes[axis] = 1 if dropped >> axis & 1 else compose.size_of(edit, x, 1)
    kept = [size for axis, size in enumerate(sizes) if not dropped >> axis & 1]
    edit.replace(node.output, compose.reshape(edit, x, kept))
    return None


def _takes_whole_axis(node: Node, axis: int) -> bool:
    x, last = node.inputs[0], node.inputs[-1]
    if isinstance(node.op, ops.Slice):
        return node.output.shape[axis] == x.shape[axis]
    assert isinstance(node.op, ops.StridedSlice)
    if node.op.shrink_axis_mask >> axis & 1 or last.known is None or last.known[axis] != 1:
        return False
    dropped_before = (node.op.shrink_axis_mask % (1 << axis)).bit_count()
    return node.output.shape[axis - dropped_before] == x.shape[axis]


def _cut_middle(edit: Rewriter, node: Node, axis: int, x: Value) -> Value:
    """Does to the middle axis of x what `node` does to `axis`."""

    def bounds(*outer: int) -> list[Value]:
        """Each operand's entry for the axis, between two entries that take everything."""
        pairs = zip(node.inputs[1:], outer, strict=True)
        return [
            compose.vector(edit, [n, compose.int32(edit, compose.element(edit, v, axis)), n])
            for v, n in pairs
        ]

    if isinstance(op := node.op, ops.Slice):
        return edit(op, x, *bounds(0, -1))
    assert isinstance(op, ops.StridedSlice)
    begin, end, shrink = (
        (mask >> axis & 1) << 1 for mask in (op.begin_mask, op.end_mask, op.shrink_axis_mask)
    )
    middle = replace(op, begin_mask=0b101 | begin, end_mask=0b101 | end, shrink_axis_mask=shrink)
    return edit(middle, x, *bounds(0, 0, 1))

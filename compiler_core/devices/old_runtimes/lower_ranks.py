"""Operators on more axes than old kernels take, written on fewer. Only shapes change, so these are
exact for every type."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter, rule

_OLD_RANK = 4


@rule(ops.Binary, ops.Select, ops.Prelu)
def broadcast_on_four_axes(node: Node, edit: Rewriter) -> Declined | None:
    """Neighbouring axes on which the same operands are stretched become one axis."""
    if node.output.rank <= _OLD_RANK:
        return None
    operands, sizes = _on_few_axes(edit, node, _OLD_RANK, kept=0)
    result = edit.variant(node, inputs=operands).output
    edit.replace(node.output, compose.reshape(edit, result, sizes))
    return None


@rule(ops.BatchMatMul)
def multiply_on_four_axes(node: Node, edit: Rewriter) -> Declined | None:
    """The batch axes are merged as those of a broadcast are."""
    if node.output.rank <= _OLD_RANK:
        return None
    operands, batch = _on_few_axes(edit, node, _OLD_RANK - 2, kept=2)
    result = edit.variant(node, inputs=operands).output
    matrix = compose.sizes_of(edit, result)[-2:]
    edit.replace(node.output, compose.reshape(edit, result, [*batch, *matrix]))
    return None


def _on_few_axes(
    edit: Rewriter, node: Node, most: int, kept: int
) -> tuple[list[Value], list[compose.Size]]:
    """The operands on at most `most` axes, not counting their last `kept`; and the sizes that the
    result had on the axes that were merged."""
    rank = node.output.rank
    operands = [
        _reshaped(edit, x, [*[1] * (rank - x.rank), *compose.sizes_of(edit, x)])
        for x in node.inputs
    ]
    shapes = [(*[1] * (rank - x.rank), *x.shape) for x in node.inputs]
    sizes = [compose.sizes_of(edit, x) for x in operands]
    full = [_broadcast_size(edit, node, sizes, axis) for axis in range(rank - kept)]

    def stretched(axis: int) -> object:
        dims = [shape[axis] for shape in shapes]
        # Of two open sizes, either may turn out to be 1, so such an axis merges with no other.
        return axis if len(set(dims) - {1}) > 1 else [dim == 1 for dim in dims]

    axes = [axis for axis, size in enumerate(full) if size != 1]
    groups = [list(group) for _, group in groupby(axes, stretched)]
    tiled: list[int] = []
    if len(groups) > most:  # Too many are left, so the last few are stretched by copying.
        tiled = [axis for group in groups[most - 1 :] for axis in group]
        groups = [*groups[: most - 1], tiled]

    merged = []
    for x, own in zip(operands, sizes, strict=True):
        if any(own[axis] != 1 for axis in tiled):
            x, own = _tiled(edit, x, own, {axis: full[axis] for axis in tiled})
        lead = [compose.size_product(edit, [own[axis] for axis in group]) for group in groups]
        merged.append(_reshaped(edit, x, [*(lead or [1]), *own[rank - kept :]]))
    return merged, full


def _reshaped(edit: Rewriter, x: Value, sizes: list[compose.Size]) -> Value:
    """A constant stays one: no pass folds it after this, and the quantizer needs its values."""
    if x.data is None:
        return compose.reshape(edit, x, sizes)
    fixed = [size for size in sizes if isinstance(size, int)]
    return edit.constant(x.data.reshape(fixed), x.type.quantization)


def _broadcast_size(
    edit: Rewriter, node: Node, sizes: list[list[compose.Size]], axis: int
) -> compose.Size:
    if isinstance(dim := node.output.shape[axis], int):
        return dim
    size, *others = (own[axis] for own in sizes if own[axis] != 1)
    for other in others:
        size = edit(ops.Maximum(), compose.scalar(edit, size), compose.scalar(edit, other))
    return size


def _tiled(
    edit: Rewriter, x: Value, own: list[compose.Size], wanted: dict[int, compose.Size]
) -> tuple[Value, list[compose.Size]]:
    def copies(axis: int) -> compose.Size:
        if axis not in wanted or (isinstance(own[axis], int) and own[axis] != 1):
            return 1
        if own[axis] == 1:
            return wanted[axis]
        return edit(ops.Div(), compose.scalar(edit, wanted[axis]), compose.scalar(edit, own[axis]))

    counts = [copies(axis) for axis in range(x.rank)]
    fixed = [count for count in counts if isinstance(count, int)]
    if x.data is not None and fixed == counts:
        x = edit.constant(np.tile(x.data, fixed), x.type.quantization)
    elif any(count != 1 for count in counts):
        x = edit(ops.Tile(), x, compose.vector(edit, counts))
    return x, [wanted.get(axis, size) for axis, size in enumerate(own)]


@rule(ops.AlongLastAxis)
def normalize_rows(node: Node, edit: Rewriter) -> Declined | None:
    """All axes but the last become one."""
    (x,) = node.inputs
    if x.rank > _OLD_RANK:
        *lead, width = sizes = compose.sizes_of(edit, x)
        rows = compose.reshape(edit, x, [compose.size_product(edit, lead), width])
        result = edit.variant(node, inputs=[rows]).output
        edit.replace(node.output, compose.reshape(edit, result, sizes))
    return None


@rule(ops.Slice, ops.StridedSlice)
def slice_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Each axis is cut with the tensor seen as [before, axis, after]."""
    x = node.inputs[0]
    if x.rank <= _OLD_RANK:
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


LOWER_RANKS = (broadcast_on_four_axes, multiply_on_four_axes, normalize_rows, slice_axis_by_axis)

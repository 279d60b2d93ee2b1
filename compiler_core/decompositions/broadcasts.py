"""Operators that broadcast, on few axes. Only shapes change, so these are exact for every type."""

from itertools import groupby

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import (
    FEW_AXES,
    broadcast_shape,
    static_shape,
)
from compiler_core.ir import (
    Node,
    Value,
)
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter


@decomposition(ops.Binary, ops.Select, ops.Prelu, on_request=True)
def broadcast_on_four_axes(node: Node, edit: Rewriter) -> Declined | None:
    """Neighbouring axes on which the same operands are stretched become one axis."""
    if node.output.rank <= FEW_AXES:
        return None
    operands, sizes = _on_few_axes(edit, node, FEW_AXES, kept=0)
    result = edit.variant(node, inputs=operands).output
    edit.replace(node.output, compose.reshape(edit, result, sizes))
    return None


@decomposition(ops.BatchMatMul, on_request=True)
def multiply_on_four_axes(node: Node, edit: Rewriter) -> Declined | None:
    """The batch axes are merged as those of a broadcast are."""
    if node.output.rank <= FEW_AXES:
        return None
    operands, batch = _on_few_axes(edit, node, FEW_AXES - 2, kept=2)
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


@decomposition(ops.Binary, ops.Select, on_request=True)
def flatten_high_rank(node: Node, edit: Rewriter) -> Declined | None:
    """Broadcast first, and compute on one axis."""
    if node.output.rank <= FEW_AXES:
        return None
    full = broadcast_shape(edit, node)
    flat = []
    for value in node.inputs:
        if value.data is not None and value.data.size == 1:
            flat.append(edit.constant(value.data.reshape(()), value.type.quantization))
            continue
        wide = value if value.shape == node.output.shape else edit(ops.BroadcastTo(), value, full)
        flat.append(edit(ops.Reshape(), wide, edit.ints([-1])))
    edit.replace(node.output, edit(ops.Reshape(), edit.variant(node, inputs=flat).output, full))
    return None


@decomposition(ops.BatchMatMul, on_request=True)
def flatten_matmul_batch(node: Node, edit: Rewriter) -> Declined | None:
    """Broadcast the batch axes first, and merge them into one."""
    if node.output.rank <= FEW_AXES:
        return None
    own = [compose.sizes_of(edit, x) for x in node.inputs]
    both = edit(ops.BroadcastArgs(), *(compose.vector(edit, sizes[:-2] or [1]) for sizes in own))
    batch = [
        dim if isinstance(dim, int) else compose.element(edit, both, axis)
        for axis, dim in enumerate(node.output.shape[:-2])
    ]
    stacks = []
    for x, sizes in zip(node.inputs, own, strict=True):
        if x.rank > 2 and x.shape[:-2] != node.output.shape[:-2]:
            x = edit(ops.BroadcastTo(), x, compose.vector(edit, [*batch, *sizes[-2:]]))
        count = [compose.size_product(edit, batch)] if x.rank > 2 else []
        stacks.append(compose.reshape(edit, x, [*count, *sizes[-2:]]))
    result = edit.variant(node, inputs=stacks).output
    edit.replace(
        node.output, compose.reshape(edit, result, batch + compose.sizes_of(edit, result)[1:])
    )
    return None


@decomposition(ops.Binary, ops.Select, ops.BatchMatMul, needs=Needs.STATIC, on_request=True)
def broadcast_operands(node: Node, edit: Rewriter) -> Declined | None:
    """They take the result's shape first, or a product's batch axes. An elementwise operator's
    constant stays as it is where every runtime broadcasts it."""
    full = static_shape(node.output)

    def wanted(x: Value) -> tuple[int, ...]:
        own = static_shape(x)
        if isinstance(node.op, ops.BatchMatMul):
            return (*full[:-2], *own[-2:])
        stays = x.data is not None and (isinstance(node.op, ops.Binary) or x.rank == 0)
        return own if stays else full

    operands = [
        x if x.shape == wanted(x) else edit(ops.BroadcastTo(), x, edit.ints(wanted(x)))
        for x in node.inputs
    ]
    if operands != node.inputs:
        edit.rebuild(node, inputs=operands)
    return None

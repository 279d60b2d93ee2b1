"""Operators on more axes than their kernels take. The axes that they do not touch are merged."""

from collections.abc import Sequence
from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Node, Op, Operand, Value
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter, rule

_XNNPACK_RANK = 6
_PAD_RANK = _MATMUL_RANK = 5


def _along(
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


@rule(ops.Concat, ops.Split)
def fold_around_axis(node: Node, edit: Rewriter) -> Declined | None:
    """XNNPACK claims these at any rank, and then fails above six."""
    assert isinstance(node.op, ops.Concat | ops.Split)
    if node.inputs[0].rank > _XNNPACK_RANK:
        results = _along(edit, replace(node.op, axis=1), node.op.axis, node.inputs)
        for old, new in zip(node.outputs, results, strict=True):
            edit.replace(old, new)
    return None


@rule(ops.Reduce)
def reduce_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """XNNPACK claims these at any rank, and then fails above six."""
    assert isinstance(node.op, ops.Reduce)
    (x,), axes = node.inputs, node.op.axes
    if x.rank <= _XNNPACK_RANK or not x.dtype.is_float or not axes:
        return None
    for axis in axes:
        (x,) = _along(edit, replace(node.op, axes=(1,), keep_dims=True), axis, [x])
    kept = [
        n for a, n in enumerate(compose.sizes_of(edit, x)) if node.op.keep_dims or a not in axes
    ]
    edit.replace(node.output, compose.reshape(edit, x, kept))
    return None


@rule(ops.Softmax)
def softmax_of_rows(node: Node, edit: Rewriter) -> Declined | None:
    """XNNPACK claims it at any rank, and then fails above six."""
    (x,) = node.inputs
    if x.rank > _XNNPACK_RANK:
        *lead, width = sizes = compose.sizes_of(edit, x)
        rows = compose.reshape(edit, x, [compose.size_product(edit, lead), width])
        result = edit.variant(node, inputs=[rows]).output
        edit.replace(node.output, compose.reshape(edit, result, sizes))
    return None


@rule(ops.Pad, ops.PadV2)
def pad_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel stops at rank five."""
    x, paddings, *fill = node.inputs
    if x.rank <= _PAD_RANK:
        return None
    for axis in range(x.rank):
        if paddings.known is None or paddings.known[axis].any() or axis == 0:
            own = edit(ops.Gather(), paddings, edit.ints([axis]))
            margins = edit(ops.Pad(), own, edit.ints([[1, 1], [0, 0]]))
            (x,) = _along(
                edit, node.op, axis, [x], margins if margins.known is None else margins.known, *fill
            )
    edit.replace(node.output, x)
    return None


@rule(ops.BatchMatMul)
def flatten_matmul_batch(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel stops at rank five."""
    if node.output.rank <= _MATMUL_RANK:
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

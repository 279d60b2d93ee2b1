"""Matrix products, as dense layers or as sums."""

import math
from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import (
    aligned,
    static_shape,
)
from compiler_core.ir import (
    Builder,
    Node,
    Value,
)
from compiler_core.ir.costs import element_count
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter

# Up to this many matrices get a FULLY_CONNECTED each.
_MAX_UNROLLED = 64
# More are multiplied elementwise and summed, if the products have at most this many elements.
_MAX_PRODUCTS = 2**24


@decomposition(ops.BatchMatMul, needs=Needs.FLOAT)
def multiply_by_dense_layer(node: Node, edit: Rewriter) -> Declined | None:
    """A dense layer may take computed weights, but only one matrix of them."""
    assert isinstance(node.op, ops.BatchMatMul)
    a, b = node.inputs
    if b.rank != 2:
        return Declined("the second input is a batch of matrices")
    a = compose.move_axis(edit, a, a.rank - 1, a.rank - 2) if node.op.adj_x else a
    rows = b if node.op.adj_y else edit(ops.Transpose((1, 0)), b)
    edit.replace(node.output, edit(ops.FullyConnected(keep_num_dims=a.rank > 2), a, rows))
    return None


@decomposition(ops.BatchMatMul, needs=Needs.FLOAT | Needs.STATIC)
def matmul_by_fully_connected(node: Node, edit: Rewriter) -> Declined | None:
    """Each matrix of the batch gets a dense layer."""
    a, b = _rows_and_columns(edit, node)
    *batch, _, columns = shape = static_shape(node.output)
    count, width = math.prod(batch), static_shape(a)[-1]
    if element_count(b) == columns * width:
        result = edit(ops.FullyConnected(), a, _reshape(edit, b, (columns, width)))
    elif count > _MAX_UNROLLED and math.prod(shape) * width <= _MAX_PRODUCTS:
        result = _summed_products(edit, a, b)
    else:
        pairs = zip(_matrices(edit, a, batch), _matrices(edit, b, batch), strict=True)
        result = edit(ops.Concat(0), *(edit(ops.FullyConnected(), *pair) for pair in pairs))
    edit.replace(node.output, _reshape(edit, result, shape))
    return None


@decomposition(ops.BatchMatMul, needs=Needs.UNQUANTIZED, on_request=True)
def matmul_by_summing(node: Node, edit: Rewriter) -> Declined | None:
    """All products at once, and then their sums. It suits any dtype, and takes much memory."""
    edit.replace(node.output, _summed_products(edit, *_rows_and_columns(edit, node)))
    return None


def _rows_and_columns(build: Builder, node: Node) -> tuple[Value, Value]:
    """The two factors, each with the axis that is summed over last."""
    assert isinstance(node.op, ops.BatchMatMul)
    a, b = node.inputs
    return _swap_last(build, a) if node.op.adj_x else a, b if node.op.adj_y else _swap_last(
        build, b
    )


def _summed_products(build: Builder, rows: Value, columns: Value) -> Value:
    terms = build(ops.Mul(), build(ops.ExpandDims(-2), rows), build(ops.ExpandDims(-3), columns))
    return build(ops.Sum((-1,)), terms)


def _matrices(build: Builder, x: Value, batch: list[int]) -> list[Value]:
    """The matrix that x gives at each place of the broadcast batch."""
    *own, _, width = aligned(static_shape(x), len(batch) + 2)
    count, rows = math.prod(own), _reshape(build, x, (-1, width))
    parts = build.node(ops.Split(0, count), [rows]).outputs if count > 1 else (rows,)
    return [parts[index] for index in np.broadcast_to(np.arange(count).reshape(own), batch).flat]


def _reshape(build: Builder, x: Value, shape: Sequence[int]) -> Value:
    return build(ops.Reshape(), x, build.ints(shape))


def _swap_last(build: Builder, x: Value) -> Value:
    return build(ops.Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)), x)


@decomposition(ops.BatchMatMul, on_request=True)
def swap_factors(node: Node, edit: Rewriter) -> Declined | None:
    """a · b = (bᵀ · aᵀ)ᵀ, which puts a constant on the right."""
    assert isinstance(node.op, ops.BatchMatMul)
    a, b = node.inputs
    if a.data is not None and b.data is None:
        swapped = ops.BatchMatMul(adj_x=not node.op.adj_y, adj_y=not node.op.adj_x)
        edit.replace(node.output, _swap_last(edit, edit.variant(node, swapped, [b, a]).output))
    return None


@decomposition(ops.FullyConnected, needs=Needs.FLOAT | Needs.STATIC, on_request=True)
def dense_layer_as_product(node: Node, edit: Rewriter) -> Declined | None:
    """x · weightsᵀ + bias"""
    assert isinstance(node.op, ops.FullyConnected)
    x, weights, *_ = node.inputs
    rows = compose.reshape(edit, x, (-1, static_shape(weights)[1]))
    result = edit(ops.BatchMatMul(adj_y=True), rows, weights)
    if (bias := node.op.bias_of(node)) or node.op.activation:
        result = edit(ops.Add(node.op.activation), result, bias or 0)
    edit.replace(node.output, compose.reshape(edit, result, static_shape(node.output)))
    return None


@decomposition(ops.FullyConnected, needs=Needs.STATIC, on_request=True)
def reshape_into_rows(node: Node, edit: Rewriter) -> Declined | None:
    """The layer gets a matrix that is as wide as its weights."""
    x, weights, *bias = node.inputs
    width = static_shape(weights)[1]
    if x.rank != 2 or x.shape[1] != width:
        rows = _reshape(edit, x, (element_count(x) // width, width))
        result = edit.variant(node, inputs=[rows, weights, *bias]).output
        edit.replace(node.output, compose.reshape(edit, result, static_shape(node.output)))
    return None

"""Matrix products and convolutions that NNAPI lacks."""

import math

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import Shape, aligned, shape_of, size_of
from compiler_core.ir import Builder, Node, Value
from compiler_core.rewrite import Declined, Rewriter, rule

# Up to this many matrices get a FULLY_CONNECTED each.
_MAX_UNROLLED = 64
# More are multiplied elementwise and summed, if the products have at most this many elements.
_MAX_PRODUCTS = 2**24


def _reshape(build: Builder, x: Value, shape: Shape) -> Value:
    return build(ops.Reshape(), x, build.ints(shape))


def _swap_last(build: Builder, x: Value) -> Value:
    return build(ops.Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)), x)


@rule(ops.BatchMatMul)
def matmul_by_fully_connected(node: Node, edit: Rewriter) -> Declined | None:
    """BATCH_MATMUL is in no API level, so each matrix gets a FULLY_CONNECTED."""
    assert isinstance(node.op, ops.BatchMatMul)
    a, b = node.inputs
    a, b = _swap_last(edit, a) if node.op.adj_x else a, b if node.op.adj_y else _swap_last(edit, b)
    *batch, _, columns = shape = shape_of(node.output)
    count, width = math.prod(batch), shape_of(a)[-1]
    if size_of(b) == columns * width:
        result = edit(ops.FullyConnected(), a, _reshape(edit, b, (columns, width)))
    elif count > _MAX_UNROLLED and math.prod(shape) * width <= _MAX_PRODUCTS:
        products = edit(ops.Mul(), edit(ops.ExpandDims(-2), a), edit(ops.ExpandDims(-3), b))
        result = edit(ops.Sum((-1,)), products)
    else:
        pairs = zip(_matrices(edit, a, batch), _matrices(edit, b, batch), strict=True)
        result = edit(ops.Concat(0), *(edit(ops.FullyConnected(), *pair) for pair in pairs))
    edit.replace(node.output, _reshape(edit, result, shape))
    return None


def _matrices(build: Builder, x: Value, batch: list[int]) -> list[Value]:
    """The matrix that x gives at each place of the broadcast batch."""
    *own, _, width = aligned(shape_of(x), len(batch) + 2)
    count, rows = math.prod(own), _reshape(build, x, (-1, width))
    parts = build.node(ops.Split(0, count), [rows]).outputs if count > 1 else (rows,)
    return [parts[index] for index in np.broadcast_to(np.arange(count).reshape(own), batch).flat]


@rule(ops.Conv3D)
def convolve_plane_by_plane(node: Node, edit: Rewriter) -> Declined | None:
    """The sum of one 2-D convolution for each plane of the kernel, with the depth as a batch."""
    op = node.op
    assert isinstance(op, ops.Conv3D)
    x, weights, *bias = node.inputs
    depth, planes, count = shape_of(x)[1], shape_of(weights)[0], shape_of(node.output)[1]
    starts = np.arange(count, dtype=np.int32) * op.stride[0]
    if (excess := int(starts[-1]) + (planes - 1) * op.dilation[0] + 1 - depth) > 0:
        margins = [[0, 0], [excess // 2, excess - excess // 2], *[[0, 0]] * 3]
        x = edit(ops.Pad(), x, edit.ints(margins))
    flat = ops.Conv2D(padding=op.padding, stride=op.stride[1:], dilation=op.dilation[1:])
    total = None
    for plane, kernel in enumerate(edit.node(ops.Unpack(0, planes), [weights]).outputs):
        images = edit(ops.Gather(1), x, starts + plane * op.dilation[0])
        images = _reshape(edit, images, (-1, *shape_of(x)[2:]))
        term = edit(flat, images, edit(ops.Transpose((3, 0, 1, 2)), kernel))
        total = term if total is None else edit(ops.Add(), total, term)
    assert total is not None
    total = edit(ops.Add(op.activation), total, bias[0] if bias else edit.like(total, 0))
    edit.replace(node.output, _reshape(edit, total, shape_of(node.output)))
    return None

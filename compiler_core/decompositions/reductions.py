"""Reductions, in other operators."""

import math

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import (
    quantization_of,
    static_shape,
)
from compiler_core.ir import (
    Node,
    Quantization,
)
from compiler_core.ir.costs import element_count
from compiler_core.rewrite import Declined, Rewriter


@decomposition(ops.Reduce, needs=Needs.STATIC)
def reduce_nothing(node: Node, edit: Rewriter) -> Declined | None:
    """Over axes of size 1, a reduction is a reshape."""
    x, y = node.inputs[0], node.output
    if element_count(x) == element_count(y) and x.type.quantization == y.type.quantization:
        edit.rebuild(node, ops.Reshape(), [x, edit.ints(static_shape(y))])
    return None


@decomposition(ops.Mean, needs=Needs.STATIC)
def mean_by_summing(node: Node, edit: Rewriter) -> Declined | None:
    """The sum over the count."""
    assert isinstance(node.op, ops.Mean)
    (x,) = node.inputs
    count = math.prod(static_shape(x)[axis] for axis in node.op.axes)
    if quantization_of(x) is None and x.dtype.numpy.itemsize >= 4:
        total = edit(ops.Sum(node.op.axes, node.op.keep_dims), x)
        edit.replace(node.output, edit(ops.Div(), total, edit.like(x, count)))
    return None


@decomposition(ops.Mean, needs=Needs.STATIC, on_request=True)
def mean_by_convolving(node: Node, edit: Rewriter) -> Declined | None:
    """A depthwise kernel of ones can change the scale, and rounds only once."""
    assert isinstance(node.op, ops.Mean)
    (x,), y = node.inputs, node.output
    if x.rank != 4 or node.op.axes != (1, 2) or x.dtype.numpy.itemsize != 1:
        return None
    _, height, width, depth = static_shape(x)
    if not quantization_of(x) or height * width > 2**16:
        return None
    ones = np.ones((1, height, width, depth), x.dtype.numpy)
    kernel = edit.constant(ones, Quantization((1 / (height * width),), (0,)))
    means = edit(ops.DepthwiseConv2D(), x, kernel, quantization=y.type.quantization)
    edit.replace(y, edit(ops.Reshape(), means, edit.ints(static_shape(y))))
    return None

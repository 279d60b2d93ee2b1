"""Newer operators, written with older ones."""

from dataclasses import replace
from math import pi, sqrt

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node, Value, is_static
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter, rule

_MOST_GROUPS = 64


def _times(edit: Rewriter, x: Value, factor: float) -> Value:
    return edit(ops.Mul(), x, edit.like(x, factor))


@rule(ops.Gelu)
def spell_out_gelu(node: Node, edit: Rewriter) -> Declined | None:
    """x · Φ(x). The logistic form of the approximation stays precise below zero."""
    assert isinstance(node.op, ops.Gelu)
    (x,) = node.inputs
    if node.op.approximate:
        factor = 2 * sqrt(2 / pi)
        cubic = compose.polynomial(edit, x, (factor * 0.044715, 0, factor))
        gate = edit(ops.Logistic(), edit(ops.Mul(), x, cubic))
    else:
        erf = edit(ops.Erf(), _times(edit, x, 1 / sqrt(2)))
        gate = compose.polynomial(edit, erf, (0.5, 0.5))
    edit.replace(node.output, edit(ops.Mul(), x, gate))
    return None


@rule(ops.HardSwish)
def spell_out_hard_swish(node: Node, edit: Rewriter) -> Declined | None:
    """x · relu6(x + 3) / 6"""
    (x,) = node.inputs
    gate = edit(ops.Add(ops.Activation.RELU6), x, edit.like(x, 3))
    edit.replace(node.output, edit(ops.Mul(), x, _times(edit, gate, 1 / 6)))
    return None


@rule(ops.Relu0To1)
def clamp_twice(node: Node, edit: Rewriter) -> Declined | None:
    """To [0, ∞), and then to [-1, 1]."""
    edit.replace(node.output, edit(ops.ReluN1To1(), edit(ops.Relu(), *node.inputs)))
    return None


@rule(ops.Sign)
def sign_by_comparing(node: Node, edit: Rewriter) -> Declined | None:
    """(x > 0) - (x < 0)"""
    (x,) = node.inputs
    sides = (edit(op, x, edit.like(x, 0)) for op in (ops.Greater(), ops.Less()))
    edit.replace(node.output, edit(ops.Sub(), *(compose.cast(edit, s, x.dtype) for s in sides)))
    return None


@rule(ops.BroadcastTo)
def broadcast_by_multiplying(node: Node, edit: Rewriter) -> Declined | None:
    """x · fill(shape, 1)"""
    x, shape = node.inputs
    edit.replace(node.output, edit(ops.Mul(), x, edit(ops.Fill(), shape, edit.like(x, 1))))
    return None


@rule(ops.FullyConnected)
def restore_axes_by_reshaping(node: Node, edit: Rewriter) -> Declined | None:
    """The first dense layers gave rows only."""
    assert isinstance(node.op, ops.FullyConnected)
    if node.op.keep_num_dims:
        rows = edit.variant(node, replace(node.op, keep_num_dims=False)).output
        sizes = [*compose.sizes_of(edit, node.inputs[0])[:-1], compose.size_of(edit, rows, 1)]
        edit.replace(node.output, compose.reshape(edit, rows, sizes))
    return None


@rule(ops.BatchMatMul)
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


@rule(ops.Conv2D)
def convolve_group_by_group(node: Node, edit: Rewriter) -> Declined | None:
    """Split the channels, convolve each part, and join the results."""
    x, *constants = node.inputs
    channels = x.shape[3], constants[0].shape[3]
    if not is_static(channels) or (groups := channels[0] // channels[1]) == 1:
        return None
    arrays = [value.data for value in constants if value.data is not None]
    if len(arrays) < len(constants) or groups > _MOST_GROUPS:
        return Declined(f"the weights are computed, or there are over {_MOST_GROUPS} groups")
    parts = edit.node(ops.Split(3, groups), [x]).outputs
    operands = zip(parts, *(np.split(array, groups) for array in arrays), strict=True)
    edit.replace(node.output, edit(ops.Concat(3), *(edit(node.op, *each) for each in operands)))
    return None


@rule(ops.TransposeConv)
def add_bias_afterwards(node: Node, edit: Rewriter) -> Declined | None:
    """The first transposed convolutions took neither a bias nor an activation."""
    assert isinstance(node.op, ops.TransposeConv)
    plain = edit(replace(node.op, activation=ops.Activation.NONE), *node.inputs[:3])
    bias = node.op.bias_of(node) or edit.like(plain, 0)
    if node.op.activation or node.op.bias_of(node):
        edit.replace(node.output, edit(ops.Add(node.op.activation), plain, bias))
    return None


@rule(ops.Split)
def split_by_sizes(node: Node, edit: Rewriter) -> Declined | None:
    """XNNPACK leaves SPLIT_V alone, so it cannot stumble over a part that nothing reads."""
    assert isinstance(node.op, ops.Split)
    (x,), axis, count = node.inputs, node.op.axis, node.op.num_splits
    whole = compose.size_of(edit, x, axis)
    part = whole // count if isinstance(whole, int) else edit(ops.Div(), whole, edit.ints(count))
    edit.rebuild(node, ops.SplitV(axis, count), [x, compose.vector(edit, [part] * count)])
    return None


def is_plain_float(node: Node) -> bool:
    data = node.inputs[:1] if isinstance(node.op, ops.BroadcastTo) else node.inputs[:2]
    return all(value.dtype is DType.FLOAT32 for value in data)


# These compute the very same numbers, so they also suit a model whose accuracy has been measured.
EXACT_FORMS = (restore_axes_by_reshaping, split_by_sizes)
FLOAT_FORMS = (
    add_bias_afterwards,
    broadcast_by_multiplying,
    clamp_twice,
    convolve_group_by_group,
    multiply_by_dense_layer,
    sign_by_comparing,
    spell_out_gelu,
    spell_out_hard_swish,
)

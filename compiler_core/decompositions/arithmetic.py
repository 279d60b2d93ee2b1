"""Elementwise functions, in simpler ones."""

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import (
    broadcast_shape,
    negative_part,
    plus,
    times,
)
from compiler_core.ir import (
    DType,
    Node,
)
from compiler_core.ops import compose
from compiler_core.ops.signs import is_positive
from compiler_core.rewrite import Declined, Rewriter


@decomposition(ops.Square, ops.SquaredDifference, needs=Needs.UNQUANTIZED)
def square_by_multiplying(node: Node, edit: Rewriter) -> Declined | None:
    """x · x"""
    x = node.inputs[0] if len(node.inputs) == 1 else edit(ops.Sub(), *node.inputs)
    edit.replace(node.output, edit(ops.Mul(), x, x))
    return None


@decomposition(ops.Neg, needs=Needs.FLOAT)
def negate_by_multiplying(node: Node, edit: Rewriter) -> Declined | None:
    """x · -1"""
    edit.replace(node.output, times(edit, node.inputs[0], -1))
    return None


@decomposition(ops.Abs, needs=Needs.FLOAT)
def spell_out_abs(node: Node, edit: Rewriter) -> Declined | None:
    """relu(x) + relu(-x)"""
    (x,) = node.inputs
    edit.replace(node.output, edit(ops.Add(), edit(ops.Relu(), x), negative_part(edit, x)))
    return None


@decomposition(ops.Sign, needs=Needs.FLOAT)
def sign_by_comparing(node: Node, edit: Rewriter) -> Declined | None:
    """(x > 0) - (x < 0)"""
    (x,) = node.inputs
    sides = (edit(op, x, edit.like(x, 0)) for op in (ops.Greater(), ops.Less()))
    edit.replace(node.output, edit(ops.Sub(), *(compose.cast(edit, s, x.dtype) for s in sides)))
    return None


@decomposition(ops.Cos, needs=Needs.FLOAT)
def cosine_by_sine(node: Node, edit: Rewriter) -> Declined | None:
    """1 - 2 sin²(x / 2). Halving is exact, where adding π/2 would round a large angle."""
    sine = edit(ops.Sin(), times(edit, node.inputs[0], 0.5))
    edit.replace(node.output, plus(edit, times(edit, edit(ops.Mul(), sine, sine), -2), 1))
    return None


@decomposition(ops.Ceil, needs=Needs.FLOAT)
def ceil_by_floor(node: Node, edit: Rewriter) -> Declined | None:
    """-floor(-x)"""
    edit.replace(node.output, times(edit, edit(ops.Floor(), times(edit, node.inputs[0], -1)), -1))
    return None


@decomposition(ops.FloorDiv, needs=Needs.FLOAT)
def spell_out_floor_div(node: Node, edit: Rewriter) -> Declined | None:
    """floor(a / b)"""
    edit.replace(node.output, edit(ops.Floor(), edit(ops.Div(), *node.inputs)))
    return None


@decomposition(ops.Cast, needs=Needs.FLOAT)
def cast_bool_by_select(node: Node, edit: Rewriter) -> Declined | None:
    """select(x, 1, 0)"""
    if node.inputs[0].dtype is DType.BOOL:
        one, zero = edit.like(node.output, 1), edit.like(node.output, 0)
        edit.replace(node.output, edit(ops.Select(), node.inputs[0], one, zero))
    return None


@decomposition(ops.Atan2, on_request=True)
def broadcast_for_atan2(node: Node, edit: Rewriter) -> Declined | None:
    """Both inputs take the result's shape first."""
    if node.inputs[0].shape != node.inputs[1].shape:
        full = broadcast_shape(edit, node)
        a, b = (edit(ops.BroadcastTo(), value, full) for value in node.inputs)
        b.type = a.type
        edit.rebuild(node, inputs=[a, b])
    return None


@decomposition(ops.Rsqrt, needs=Needs.FLOAT)
def divide_by_root(node: Node, edit: Rewriter) -> Declined | None:
    """1 / √x"""
    (x,) = node.inputs
    edit.replace(node.output, edit(ops.Div(), edit.like(x, 1), edit(ops.Sqrt(), x)))
    return None


@decomposition(ops.Sqrt, needs=Needs.FLOAT)
def root_by_power(node: Node, edit: Rewriter) -> Declined | None:
    """x ^ ½"""
    (x,) = node.inputs
    root = edit(ops.Pow(), x, edit.like(x, 0.5))
    if not is_positive(x):
        # The power of -0 is 0 and that of -∞ is ∞, where the roots are -0 and NaN.
        at_most_zero = edit(ops.Mul(), times(edit, x, 0), root)
        root = edit(ops.Select(), edit(ops.Greater(), x, edit.like(x, 0)), root, at_most_zero)
    edit.replace(node.output, root)
    return None


@decomposition(ops.Pow, needs=Needs.FLOAT, on_request=True)
def power_of_magnitude(node: Node, edit: Rewriter) -> Declined | None:
    """|x| ^ y, negated where x is negative and y is odd."""
    x, y = node.inputs
    if x.data is not None:
        return None
    power = edit(ops.Pow(), edit(ops.Abs(), x), y)
    is_odd = edit(ops.Equal(), edit(ops.FloorMod(), y, 2), 1)
    sign = edit(ops.Select(), is_odd, edit(ops.Sign(), x), 1)
    edit.replace(node.output, edit(ops.Mul(), power, sign))
    return None


@decomposition(ops.Pow, needs=Needs.FLOAT, on_request=True)
def power_by_exponential(node: Node, edit: Rewriter) -> Declined | None:
    """exp(y · log x), for a constant x over 0."""
    x, y = node.inputs
    if x.data is not None and (x.data > 0).all():
        edit.replace(node.output, edit(ops.Exp(), edit(ops.Mul(), y, edit.like(y, np.log(x.data)))))
    return None


@decomposition(ops.Softmax, needs=Needs.FLOAT, on_request=True)
def scale_before_softmax(node: Node, edit: Rewriter) -> Declined | None:
    """softmax(beta · x)"""
    assert isinstance(node.op, ops.Softmax)
    edit.rebuild(node, ops.Softmax(), [times(edit, node.inputs[0], node.op.beta)])
    return None

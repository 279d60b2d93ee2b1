"""Activation functions, in simpler ones."""

import math

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.error_functions import erfc_of_nonnegative
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import (
    negative_part,
    plus,
    quantization_of,
    times,
)
from compiler_core.ir import (
    Node,
    Quantization,
)
from compiler_core.rewrite import Declined, Rewriter

# The normal distribution has nothing left in float32 this far out.
_NORMAL_REACH = 16


@decomposition(ops.Relu0To1)
def clamp_twice(node: Node, edit: Rewriter) -> Declined | None:
    """RELU, then RELU1."""
    edit.rebuild(node, ops.ReluN1To1(), [edit(ops.Relu(), node.inputs[0])])
    return None


@decomposition(ops.LeakyRelu)
def leaky_relu_as_prelu(node: Node, edit: Rewriter) -> Declined | None:
    """PRELU with one slope."""
    assert isinstance(node.op, ops.LeakyRelu)
    (x,), alpha = node.inputs, node.op.alpha
    if quantization_of(x) is None:
        slope = edit.like(x, alpha)
    elif x.dtype.numpy.itemsize == 1:
        # One step to either side of the zero point gives the slope exactly.
        steps = Quantization((abs(alpha) or 1.0,), (1,))
        slope = edit.constant(np.array(1 + np.sign(alpha), x.dtype.numpy), steps)
    else:
        return None
    edit.rebuild(node, ops.Prelu(), [x, slope])
    return None


@decomposition(ops.Prelu, needs=Needs.FLOAT)
def spell_out_prelu(node: Node, edit: Rewriter) -> Declined | None:
    """relu(x) - alpha · relu(-x)"""
    x, alpha = node.inputs
    below = edit(ops.Mul(), negative_part(edit, x), times(edit, alpha, -1))
    edit.replace(node.output, edit(ops.Add(), edit(ops.Relu(), x), below))
    return None


@decomposition(ops.HardSwish, needs=Needs.FLOAT)
def spell_out_hard_swish(node: Node, edit: Rewriter) -> Declined | None:
    """x · relu6(x + 3) / 6"""
    (x,) = node.inputs
    gate = times(edit, edit(ops.Add(ops.Activation.RELU6), x, edit.like(x, 3)), 1 / 6)
    edit.replace(node.output, edit(ops.Mul(), x, gate))
    return None


@decomposition(ops.Elu, needs=Needs.FLOAT)
def spell_out_elu(node: Node, edit: Rewriter) -> Declined | None:
    """relu(x) + 2t / (1 - t), with t = tanh(min(x, 0) / 2): exp(x) - 1 would cancel near 0."""
    (x,) = node.inputs
    t = edit(ops.Tanh(), times(edit, negative_part(edit, x), -0.5))
    below = edit(ops.Div(), t, plus(edit, times(edit, t, -0.5), 0.5))
    edit.replace(node.output, edit(ops.Add(), edit(ops.Relu(), x), below))
    return None


@decomposition(ops.Gelu, needs=Needs.FLOAT)
def spell_out_gelu(node: Node, edit: Rewriter) -> Declined | None:
    """x · Φ(x), in forms that keep their precision in the negative tail."""
    assert isinstance(node.op, ops.Gelu)
    (x,) = node.inputs
    if node.op.approximate:
        factor = plus(edit, times(edit, edit(ops.Mul(), x, x), 0.044715), 1)
        inner = edit(ops.Mul(), times(edit, x, math.sqrt(8 / math.pi)), factor)
        result = edit(ops.Mul(), x, edit(ops.Logistic(), inner))
    else:
        # relu(x) - |x| · Φ(-|x|) takes no selection, which old runtimes lack.
        size = edit(ops.Minimum(), edit(ops.Abs(), x), edit.like(x, _NORMAL_REACH))
        tails = erfc_of_nonnegative(edit, times(edit, size, math.sqrt(0.5)))
        shortfall = edit(ops.Mul(), times(edit, size, 0.5), tails)
        result = edit(ops.Sub(), edit(ops.Relu(), x), shortfall)
    edit.replace(node.output, result)
    return None


@decomposition(ops.LogSoftmax, needs=Needs.FLOAT)
def spell_out_log_softmax(node: Node, edit: Rewriter) -> Declined | None:
    """z - log(Σ exp(z)), with z = x - max(x)"""
    (x,) = node.inputs
    last = (x.rank - 1,)
    shifted = edit(ops.Sub(), x, edit(ops.ReduceMax(last, True), x))
    total = edit(ops.Sum(last, True), edit(ops.Exp(), shifted))
    edit.replace(node.output, edit(ops.Sub(), shifted, edit(ops.Log(), total)))
    return None


FORMS = (
    clamp_twice,
    leaky_relu_as_prelu,
    spell_out_elu,
    spell_out_gelu,
    spell_out_hard_swish,
    spell_out_log_softmax,
    spell_out_prelu,
)

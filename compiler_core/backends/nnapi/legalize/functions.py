"""Float functions that NNAPI lacks, in ones that it has."""

import math

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import shape_of
from compiler_core.ir import Builder, DType, Node, Value
from compiler_core.rewrite import Declined, Rewriter, rule

_RELU6 = ops.Activation.RELU6
# Up to here, float32 holds every integer.
_EXACT = 2**24


def _times(build: Builder, x: Value, factor: float) -> Value:
    return build(ops.Mul(), x, build.like(x, factor))


def _plus(build: Builder, x: Value, term: float) -> Value:
    return build(ops.Add(), x, build.like(x, term))


def _negative_part(build: Builder, x: Value) -> Value:
    """max(-x, 0), in operations of API level 27."""
    return build(ops.Mul(ops.Activation.RELU), x, build.like(x, -1))


@rule(ops.Prelu)
def spell_out_prelu(node: Node, edit: Rewriter) -> Declined | None:
    """relu(x) - alpha · relu(-x)"""
    x, alpha = node.inputs
    below = edit(ops.Mul(), _negative_part(edit, x), _times(edit, alpha, -1))
    edit.replace(node.output, edit(ops.Add(), edit(ops.Relu(), x), below))
    return None


@rule(ops.HardSwish)
def spell_out_hard_swish(node: Node, edit: Rewriter) -> Declined | None:
    """x · relu6(x + 3) / 6"""
    (x,) = node.inputs
    gate = _times(edit, edit(ops.Add(_RELU6), x, edit.like(x, 3)), 1 / 6)
    edit.replace(node.output, edit(ops.Mul(), x, gate))
    return None


@rule(ops.Elu)
def spell_out_elu(node: Node, edit: Rewriter) -> Declined | None:
    """relu(x) + 2t / (1 - t), with t = tanh(min(x, 0) / 2): exp(x) - 1 would cancel near 0."""
    (x,) = node.inputs
    t = edit(ops.Tanh(), _times(edit, _negative_part(edit, x), -0.5))
    below = edit(ops.Div(), t, _plus(edit, _times(edit, t, -0.5), 0.5))
    edit.replace(node.output, edit(ops.Add(), edit(ops.Relu(), x), below))
    return None


@rule(ops.Gelu)
def spell_out_gelu(node: Node, edit: Rewriter) -> Declined | None:
    """x · Φ(x), in forms that keep their precision in the negative tail."""
    assert isinstance(node.op, ops.Gelu)
    (x,) = node.inputs
    if node.op.approximate:
        factor = _plus(edit, _times(edit, edit(ops.Mul(), x, x), 0.044715), 1)
        inner = edit(ops.Mul(), _times(edit, x, math.sqrt(8 / math.pi)), factor)
        share = edit(ops.Logistic(), inner)
    else:
        share = _times(edit, edit(ops.Erfc(), _times(edit, x, -math.sqrt(0.5))), 0.5)
    edit.replace(node.output, edit(ops.Mul(), x, share))
    return None


@rule(ops.Square, ops.SquaredDifference)
def square_by_multiplying(node: Node, edit: Rewriter) -> Declined | None:
    """x · x"""
    x = node.inputs[0] if len(node.inputs) == 1 else edit(ops.Sub(), *node.inputs)
    edit.replace(node.output, edit(ops.Mul(), x, x))
    return None


@rule(ops.Neg)
def negate_by_multiplying(node: Node, edit: Rewriter) -> Declined | None:
    """x · -1"""
    edit.replace(node.output, _times(edit, node.inputs[0], -1))
    return None


@rule(ops.Abs)
def spell_out_abs(node: Node, edit: Rewriter) -> Declined | None:
    """relu(x) + relu(-x)"""
    (x,) = node.inputs
    edit.replace(node.output, edit(ops.Add(), edit(ops.Relu(), x), _negative_part(edit, x)))
    return None


@rule(ops.Cos)
def cosine_by_sine(node: Node, edit: Rewriter) -> Declined | None:
    """1 - 2 sin²(x / 2). Halving is exact, where adding π/2 would round a large angle."""
    sine = edit(ops.Sin(), _times(edit, node.inputs[0], 0.5))
    edit.replace(node.output, _plus(edit, _times(edit, edit(ops.Mul(), sine, sine), -2), 1))
    return None


@rule(ops.Ceil)
def ceil_by_floor(node: Node, edit: Rewriter) -> Declined | None:
    """-floor(-x)"""
    edit.replace(node.output, _times(edit, edit(ops.Floor(), _times(edit, node.inputs[0], -1)), -1))
    return None


@rule(ops.FloorDiv)
def spell_out_floor_div(node: Node, edit: Rewriter) -> Declined | None:
    """floor(a / b)"""
    edit.replace(node.output, edit(ops.Floor(), edit(ops.Div(), *node.inputs)))
    return None


@rule(ops.LogSoftmax)
def spell_out_log_softmax(node: Node, edit: Rewriter) -> Declined | None:
    """z - log(Σ exp(z)), with z = x - max(x)"""
    (x,) = node.inputs
    last = (x.rank - 1,)
    shifted = edit(ops.Sub(), x, edit(ops.ReduceMax(last, True), x))
    total = edit(ops.Sum(last, True), edit(ops.Exp(), shifted))
    edit.replace(node.output, edit(ops.Sub(), shifted, edit(ops.Log(), total)))
    return None


@rule(ops.Cast)
def cast_bool_by_select(node: Node, edit: Rewriter) -> Declined | None:
    """NNAPI does not cast bool, but selects 1 or 0 by it."""
    if node.inputs[0].dtype is DType.BOOL:
        one, zero = edit.like(node.output, 1), edit.like(node.output, 0)
        edit.replace(node.output, edit(ops.Select(), node.inputs[0], one, zero))
    return None


@rule(ops.Resize)
def resize_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """Rows and then columns are picked, or blended from two picks."""
    op, x = node.op, node.inputs[0]
    assert isinstance(op, ops.Resize)
    for axis in (1, 2):
        before, after = shape_of(x)[axis], shape_of(node.output)[axis]
        if before >= _EXACT:
            return Declined("the image is too large")
        ends = int(op.align_corners and after > 1)
        half = np.float32(0.5 * op.half_pixel_centers)
        scale = np.float32(before - ends) / np.float32(after - ends)
        places = (np.arange(after, dtype=np.float32) + half) * scale
        if isinstance(op, ops.ResizeNearestNeighbor):
            nearest = np.floor(places + 0.5 * op.align_corners).clip(0, before - 1)
            x = edit(ops.Gather(axis), x, nearest.astype(np.int32))
            continue
        places = (places - half).clip(0, before - 1)
        low, high = (
            edit(ops.Gather(axis), x, side(places).astype(np.int32)) for side in (np.floor, np.ceil)
        )
        share = (places % 1).reshape(-1, *[1] * (3 - axis))
        x = edit(ops.Add(), edit(ops.Mul(), low, 1 - share), edit(ops.Mul(), high, share))
    edit.replace(node.output, x)
    return None

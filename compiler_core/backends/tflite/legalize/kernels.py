"""Forms that TFLite's kernels lack."""

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node, Value, product
from compiler_core.ops.compose import reshape_like, shape_of
from compiler_core.rewrite import Declined, Rewriter, rule

_LONG_SUM = 2**14
# Past the range of every quantized type.
_MANY_STEPS = 2**17
_UNBOUNDED = (ops.Div, ops.Exp, ops.Log, ops.Pow, ops.Rsqrt)


@rule(ops.Identity)
def identity_as_reshape(node: Node, edit: Rewriter) -> Declined | None:
    """TFLite has no identity."""
    edit.replace(node.output, reshape_like(edit, node.inputs[0], node.inputs[0]))
    return None


@rule(ops.Conv2D, ops.DepthwiseConv2D)
def add_zero_bias(node: Node, edit: Rewriter) -> Declined | None:
    """The convolution kernels insist on a bias."""
    depth = node.output.shape[3]
    if len(node.inputs) == 2 and node.output.dtype is DType.FLOAT32 and isinstance(depth, int):
        edit.rebuild(node, inputs=[*node.inputs, np.zeros(depth, np.float32)])
    return None


@rule(ops.Sum, ops.Mean)
def split_long_sum(node: Node, edit: Rewriter) -> Declined | None:
    """The kernels add one float after another, so a long sum drifts. Two shorter ones do not.

    A sum that came from a TFLite file stays: its drift is part of what that model computes.
    """
    assert isinstance(node.op, ops.Reduce)
    (x,), axes = node.inputs, node.op.axes
    count = product(x.shape[axis] for axis in axes)
    is_long = isinstance(count, int) and count >= _LONG_SUM and len(axes) > 1
    if is_long and x.dtype.is_float and not node.output.from_tflite:
        inner = edit(replace(node.op, axes=axes[-1:]), x)
        edit.replace(node.output, edit(replace(node.op, axes=axes[:-1]), inner))
    return None


@rule(ops.Quantize)
def round_before_quantizing(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel multiplies by 1 / scale and rounds ties away from zero. Given whole steps, it has
    nothing left to decide."""
    assert isinstance(node.op, ops.Quantize)
    (x,), scales = node.inputs, node.output.type.quantization
    if node.op.rounds_to_even and x.dtype.is_float and scales and not scales.per_channel:
        step = edit.like(x, scales.scales[0])
        if _may_be_huge(x):  # The kernel counts steps in int32 before it saturates.
            x = edit(ops.Minimum(), edit.like(x, _MANY_STEPS * scales.scales[0]), x)
            x = edit(ops.Maximum(), edit.like(x, -_MANY_STEPS * scales.scales[0]), x)
        whole = edit(ops.Mul(), edit(ops.Round(), edit(ops.Div(), x, step)), step)
        edit.rebuild(node, replace(node.op, rounds_to_even=False), [whole])
    return None


def _may_be_huge(x: Value) -> bool:
    """Sums and products of quantized numbers are not. Inputs, quotients and masks may be."""
    pending, seen = [x], {x}
    while pending:
        value = pending.pop()
        if value.data is not None:
            if value.dtype.is_float and np.abs(value.data).max(initial=0) > _MANY_STEPS:
                return True
        elif value.producer is None or isinstance(value.op, _UNBOUNDED):
            return True
        elif not isinstance(value.op, ops.Dequantize | ops.Softmax | ops.Logistic | ops.Tanh):
            pending += (a for a in value.producer.inputs if a.dtype.is_float and a not in seen)
            seen.update(value.producer.inputs)
    return False


@rule(ops.Reverse)
def reverse_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Older kernels reverse one axis, and newer ones only adjacent axes."""
    assert isinstance(node.op, ops.Reverse)
    if len(node.op.axes) != 1:
        x = node.inputs[0] if node.op.axes else edit(ops.Identity(), node.inputs[0])
        for axis in node.op.axes:
            x = edit(ops.Reverse((axis,)), x)
        edit.replace(node.output, x)
    return None


@rule(ops.Binary, ops.Select)
def flatten_high_rank(node: Node, edit: Rewriter) -> Declined | None:
    """Elementwise kernels broadcast up to some rank; above it, broadcast first and flatten."""
    if node.output.rank <= _max_rank(node):
        return None
    full = _broadcast_shape(edit, node)
    flat = []
    for value in node.inputs:
        if value.data is not None and value.data.size == 1:
            flat.append(edit.constant(value.data.reshape(()), value.type.quantization))
            continue
        wide = value if value.shape == node.output.shape else edit(ops.BroadcastTo(), value, full)
        flat.append(edit(ops.Reshape(), wide, edit.ints([-1])))
    edit.replace(node.output, edit(ops.Reshape(), edit.variant(node, inputs=flat).output, full))
    return None


def _max_rank(node: Node) -> int:
    if isinstance(node.op, ops.Add | ops.Sub | ops.Mul | ops.SquaredDifference):
        return 6
    return 5 if isinstance(node.op, ops.Div | ops.Maximum | ops.Minimum | ops.Select) else 4


def _broadcast_shape(edit: Rewriter, node: Node) -> Value:
    if node.output.type.is_static:
        return shape_of(edit, node.output)
    total = shape_of(edit, node.inputs[0])
    for value in node.inputs[1:]:
        total = edit(ops.BroadcastArgs(), total, shape_of(edit, value))
    return total


@rule(ops.Atan2)
def broadcast_for_atan2(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel does not broadcast."""
    if node.inputs[0].shape != node.inputs[1].shape:
        full = _broadcast_shape(edit, node)
        a, b = (edit(ops.BroadcastTo(), value, full) for value in node.inputs)
        b.type = a.type
        edit.rebuild(node, inputs=[a, b])
    return None

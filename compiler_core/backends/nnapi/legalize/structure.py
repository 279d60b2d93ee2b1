"""Stand-ins that hold for any element type."""

import math
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import quantization_of, shape_of, size_of
from compiler_core.ir import DType, Node, Quantization
from compiler_core.rewrite import Declined, Rewriter, rule

_MAX_SPREAD = 2**24


@rule(ops.LeakyRelu)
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


@rule(ops.Relu0To1)
def clamp_twice(node: Node, edit: Rewriter) -> Declined | None:
    """RELU, then RELU1."""
    edit.rebuild(node, ops.ReluN1To1(), [edit(ops.Relu(), node.inputs[0])])
    return None


@rule(ops.Conv2D, ops.DepthwiseConv2D)
def spread_dilated_kernel(node: Node, edit: Rewriter) -> Declined | None:
    """Where NNAPI has no dilation, zeros go between the kernel's taps."""
    assert isinstance(node.op, ops.Convolution)
    (x, weights, *bias), (down, across) = node.inputs, node.op.dilation
    if (down, across) == (1, 1) or weights.data is None or x.dtype is DType.INT16:
        return None
    count, height, width, depth = weights.data.shape
    quantization = quantization_of(weights)
    shape = count, (height - 1) * down + 1, (width - 1) * across + 1, depth
    if math.prod(shape) > _MAX_SPREAD:
        return Declined(f"the kernel would grow to {list(shape)}")
    spread = np.full(shape, quantization.zero_points[0] if quantization else 0, weights.data.dtype)
    spread[:, ::down, ::across] = weights.data
    kernel = edit.constant(spread, quantization)
    edit.rebuild(node, replace(node.op, dilation=(1, 1)), [x, kernel, *bias])
    return None


@rule(ops.MirrorPad)
def mirror_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """A GATHER on each padded axis."""
    x, paddings = node.inputs
    if paddings.data is None:
        return Declined("the paddings are not constant")
    for axis, margins in enumerate(paddings.data.reshape(-1, 1, 2)):
        if margins.any():
            indices = node.op.evaluate(np.arange(shape_of(x)[axis], dtype=np.int32), margins)
            x = edit(ops.Gather(axis), x, np.asarray(indices))
    edit.rebuild(node, ops.Identity(), [x])
    return None


@rule(ops.Select)
def broadcast_for_select(node: Node, edit: Rewriter) -> Declined | None:
    """SELECT takes three tensors of one shape."""
    size, shape = size_of(node.output), shape_of(node.output)
    if any(size_of(x) != size for x in node.inputs):
        inputs = [
            x if size_of(x) == size else edit(ops.BroadcastTo(), x, edit.ints(shape))
            for x in node.inputs
        ]
        edit.rebuild(node, inputs=inputs)
    return None


@rule(ops.Fill)
def fill_by_broadcasting(node: Node, edit: Rewriter) -> Declined | None:
    """A TILE of the one value."""
    edit.rebuild(node, ops.BroadcastTo(), [node.inputs[1], edit.ints(shape_of(node.output))])
    return None


@rule(ops.OneHot)
def one_hot_by_comparing(node: Node, edit: Rewriter) -> Declined | None:
    """select(indices = 0, 1, 2..., on, off)"""
    assert isinstance(node.op, ops.OneHot)
    (indices, _, on, off), shape, axis = node.inputs, shape_of(node.output), node.op.axis
    if shape[axis] <= 2**24:
        # Exact for every index that can match, and NNAPI reshapes floats but not integers.
        indices = edit(ops.Cast(DType.FLOAT32), indices)
    places = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
    hits = edit(ops.Equal(), edit(ops.ExpandDims(axis), indices), edit.like(indices, places))
    edit.rebuild(node, ops.Select(), [hits, on, off])
    return None


@rule(ops.Slice)
def slice_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """A window whose start is computed is a GATHER on each axis that it cuts."""
    x, begin, _ = node.inputs
    if begin.data is not None:
        return None
    for axis, (whole, size) in enumerate(zip(shape_of(x), shape_of(node.output), strict=True)):
        if size != whole:
            start = edit(ops.Slice(), begin, edit.ints([axis]), edit.ints([1]))
            x = edit(ops.Gather(axis), x, edit(ops.Add(), start, edit.like(start, range(size))))
    edit.rebuild(node, ops.Identity(), [x])
    return None


@rule(ops.ReverseSequence)
def reverse_sequence_by_gathering(node: Node, edit: Rewriter) -> Declined | None:
    """Step i reads step length - 1 - i, or itself if that is negative."""
    assert isinstance(node.op, ops.ReverseSequence)
    (x, lengths), leading = node.inputs, (node.op.batch_dim, node.op.seq_dim)
    perm = (*leading, *(axis for axis in range(x.rank) if axis not in leading))
    steps = np.arange(shape_of(x)[node.op.seq_dim])
    mirrored = edit(ops.Sub(), edit(ops.ExpandDims(1), lengths), edit.like(lengths, steps + 1))
    is_past = edit(ops.Less(), mirrored, edit.like(lengths, 0))
    indices = edit(ops.Select(), is_past, edit.like(lengths, steps), mirrored)
    picked = edit(ops.Gather(1, 1), edit(ops.Transpose(perm), x), indices)
    edit.rebuild(node, ops.Transpose(tuple(map(perm.index, range(x.rank)))), [picked])
    return None


@rule(ops.Reduce)
def reduce_nothing(node: Node, edit: Rewriter) -> Declined | None:
    """Over axes of size 1, a reduction is a reshape."""
    x, y = node.inputs[0], node.output
    if size_of(x) == size_of(y) and x.type.quantization == y.type.quantization:
        edit.rebuild(node, ops.Reshape(), [x, edit.ints(shape_of(y))])
    return None


@rule(ops.Mean)
def mean_by_summing(node: Node, edit: Rewriter) -> Declined | None:
    """The sum over the count, for the host."""
    assert isinstance(node.op, ops.Mean)
    (x,) = node.inputs
    count = math.prod(shape_of(x)[axis] for axis in node.op.axes)
    if quantization_of(x) is None and x.dtype.numpy.itemsize >= 4:
        total = edit(ops.Sum(node.op.axes, node.op.keep_dims), x)
        edit.replace(node.output, edit(ops.Div(), total, edit.like(x, count)))
    return None

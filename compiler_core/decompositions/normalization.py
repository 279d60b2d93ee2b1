"""Layer, RMS and group normalization in arithmetic, on no more than four axes or the input's."""

import math

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import fixed
from compiler_core.ops import compose

_LEAST_NORMAL_FLOAT16 = 2**-14


def rms_norm(build: Builder, op: ops.RmsNorm, x: Value) -> Value:
    """x · rsqrt(mean(x²) + ε)"""
    power = build(ops.Mean(op.axes, keep_dims=True), build(ops.Mul(), x, x))
    return build(ops.Mul(), x, build(ops.Rsqrt(), build(ops.Add(), power, op.epsilon)))


def layer_norm(build: Builder, op: ops.LayerNorm, x: Value) -> Value:
    """rms_norm(x - mean(x))"""
    centred = build(ops.Sub(), x, build(ops.Mean(op.axes, keep_dims=True), x))
    return build(ops.RmsNorm(op.epsilon, op.axes), centred)


def group_norm(build: Builder, op: ops.GroupNorm, x: Value) -> Value:
    """A LayerNorm of x seen as [batch, positions, groups, the rest], or without the positions."""
    sizes = compose.sizes_of(build, x)
    width = fixed(x.shape[op.axis], "channels") // op.groups
    rest = compose.size_product(build, [width, *sizes[op.axis + 1 :]])
    if op.axis == 1:
        shape, axes = [sizes[0], op.groups, rest], [2]
    else:
        positions = compose.size_product(build, sizes[1 : op.axis])
        shape, axes = [sizes[0], positions, op.groups, rest], [1, 3]
    result = build(ops.LayerNorm(op.epsilon, tuple(axes)), compose.reshape(build, x, shape))
    return compose.reshape_like(build, result, x)


def rms_norm_in_range(build: Builder, op: ops.RmsNorm, x: Value) -> Value:
    """`rms_norm`, with x divided by its peak first. In float16 the square of 256 is infinite, and
    that of 0.005, like most epsilons, has lost its digits."""
    least = max(math.sqrt(op.epsilon), _LEAST_NORMAL_FLOAT16)
    peak = build(ops.Maximum(), build(ops.ReduceMax(op.axes, True), build(ops.Abs(), x)), least)
    unit = build(ops.Div(), x, peak)
    power = build(ops.Mean(op.axes, keep_dims=True), build(ops.Square(), unit))
    epsilon = build(ops.Square(), build(ops.Div(), least, peak))
    if least**2 > op.epsilon:
        epsilon = build(ops.Mul(), epsilon, op.epsilon / least**2)
    return build(ops.Mul(), unit, build(ops.Rsqrt(), build(ops.Add(), power, epsilon)))

"""Batch normalization, as one product and one sum that later fold into the layer before."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.sizes import along_channels


def batch_norm(
    build: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    epsilon: float,
    axis: int = 1,
) -> Value:
    """(x - mean) / √(variance + epsilon) · scale + bias.

    The four are vectors along the channel `axis`. With more axes, they broadcast as they are.
    """
    stored = [part.data for part in (scale, bias, mean, variance) if part.data is not None]
    if len(stored) == 4:
        gamma, beta, centre, spread = (array.astype(np.float64) for array in stored)
        with np.errstate(all="ignore"):
            gain = gamma / np.sqrt(spread + epsilon)
            factor, offset = build.like(x, gain), build.like(x, beta - centre * gain)
    else:
        factor = build(ops.Mul(), scale, build(ops.Rsqrt(), build(ops.Add(), variance, epsilon)))
        offset = build(ops.Sub(), bias, build(ops.Mul(), mean, factor))
    if factor.rank == 1 and x.rank > 1:
        factor, offset = (along_channels(build, part, x, axis) for part in (factor, offset))
    return build(ops.Add(), build(ops.Mul(), x, factor), offset)


def batch_statistics(build: Builder, x: Value, axis: int = 1) -> tuple[Value, Value]:
    """The mean and the variance of each channel, over the batch at hand."""
    average = ops.Mean(tuple(other for other in range(x.rank) if other != axis % x.rank))
    mean = build(average, x)
    squares = build(ops.SquaredDifference(), x, along_channels(build, mean, x, axis))
    return mean, build(average, squares)

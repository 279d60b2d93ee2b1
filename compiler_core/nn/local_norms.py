"""Normalizations that learn nothing."""

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.windows import Window, taps
from compiler_core.ops import compose


def lp_normalize(build: Builder, x: Value, axis: int, p: int) -> Value:
    """x over its p-norm along the axis. Zeros stay zeros."""
    total = ops.Sum((axis,), keep_dims=True)
    if p == 1:
        norm = build(total, build(ops.Abs(), x))
    elif p == 2:
        norm = build(ops.Sqrt(), build(total, build(ops.Mul(), x, x)))
    else:
        raise Unsupported(f"p = {p}")
    return build(ops.Div(), x, build(ops.Select(), build(ops.Equal(), norm, 0), 1, norm))


def local_response_norm(
    build: Builder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """x / (bias + alpha · the mean of x² over `size` nearby channels)^beta, channels first."""
    share = alpha / size
    if size % 2 and x.rank == 4:
        op = ops.LocalResponseNormalization(size // 2, bias, share, beta)
        return compose.to_channels_first(build, build(op, compose.to_channels_last(build, x)))
    squares = padded(build, build(ops.Mul(), x, x), {1: ((size - 1) // 2, size // 2)})
    total = build.like(x, bias)
    for neighbours in taps(build, squares, 1, Window(x.shape[1], size)):
        total = build(ops.Add(), build(ops.Mul(), neighbours, share), total)
    return build(ops.Mul(), x, build(ops.Pow(), total, -beta))

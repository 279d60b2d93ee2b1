"""Activations."""

import math

from compiler_core import ops
from compiler_core.ir import Builder, Value


def scaled(build: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build(ops.Mul(), x, factor)


def scaled_elu(build: Builder, x: Value, alpha: float) -> Value:
    if alpha == 1:
        return build(ops.Elu(), x)
    below = build(ops.Elu(), build(ops.Minimum(), x, 0))
    return build(ops.Add(), build(ops.Relu(), x), scaled(build, below, alpha))


def clipped_line(build: Builder, x: Value, alpha: float, beta: float) -> Value:
    """clip(alpha · x + beta, 0, 1), by way of RELU6, which fuses and which every runtime has."""
    slope = 1 if math.isclose(alpha, 1 / 6, rel_tol=1e-7) else 6 * alpha
    line = build(ops.Add(), scaled(build, x, slope), 6 * beta)
    return build(ops.Mul(), build(ops.Relu6(), line), 1 / 6)

"""What can be proved about the sign of a float tensor from the operators that compute it."""

from math import inf, sqrt

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Trait, Value

# XNNPACK takes anything nearer to zero for zero.
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
_REACH = 8


def is_positive(value: Value) -> bool:
    return _lower_bound(value, _REACH) >= SMALLEST_NORMAL


def is_never_negative(value: Value) -> bool:
    return _lower_bound(value, _REACH) >= 0


def _lower_bound(value: Value, reach: int) -> float:
    """A number that no element is below."""
    if value.dtype is not DType.FLOAT32:
        return -inf
    if value.known is not None:
        return -inf if np.isnan(least := value.known.min(initial=inf)) else float(least)
    if value.producer is None or not reach:
        return -inf
    op, operands = value.producer.op, value.producer.inputs

    def bound_of(position: int) -> float:
        return _lower_bound(operands[position], reach - 1)

    least = -inf
    if op.has(Trait.NEVER_NEGATIVE):
        least = 0
    elif isinstance(op, ops.Sqrt):
        least = sqrt(max(bound_of(0), 0))
    elif isinstance(op, ops.Clamp):
        least = op.bounds[0]
    elif op.has(Trait.REARRANGES):
        least = bound_of(0)
    elif isinstance(op, ops.Sum | ops.Mean | ops.AveragePool2D):  # The axis may be empty.
        least = 0 if bound_of(0) >= 0 else -inf
    elif isinstance(op, ops.Maximum):
        least = max(bound_of(0), bound_of(1))
    elif isinstance(op, ops.Minimum):
        least = min(bound_of(0), bound_of(1))
    elif isinstance(op, ops.Add):
        bounds = bound_of(0), bound_of(1)
        least = -inf if -inf in bounds else float(np.float32(bounds[0]) + np.float32(bounds[1]))
    elif isinstance(op, ops.Mul) and operands[0] is operands[1]:
        least = 0
    elif isinstance(op, ops.Mul | ops.Div):  # The result may underflow.
        least = 0 if bound_of(0) >= 0 and bound_of(1) >= 0 else -inf
    low, high = getattr(op, "activation", ops.Activation.NONE).bounds
    return float(min(max(least, low), high))

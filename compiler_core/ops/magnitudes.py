"""What the operators that compute a float tensor say about its size."""

import math
from collections import deque

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Value

_BOUNDED = (ops.Dequantize, ops.Softmax, ops.Logistic, ops.Tanh)
_UNBOUNDED = (ops.Exp, ops.Log, ops.Pow, ops.Rsqrt)


def may_be_huge(x: Value, limit: float, reach: int | None = None) -> bool:
    """Whether x comes from a constant over the limit, such as a mask's -1e9, from an operator that
    makes infinities, or from an input. Sums and products of quantized numbers do not.

    With a `reach`, it looks back over that many operators, and takes inputs to be ordinary.
    """
    pending, seen = deque([(x, math.inf if reach is None else reach)]), {x}
    while pending:
        value, steps_left = pending.popleft()
        if value.known is not None:
            if value.dtype.is_float and (np.abs(value.known) > limit).any():
                return True
        elif value.producer is None:
            if reach is None:
                return True
        elif steps_left and not isinstance(value.op, _BOUNDED):
            if _is_unbounded(value.producer, limit):
                return True
            operands = [a for a in value.producer.inputs if a.dtype.is_float and a not in seen]
            pending += ((operand, steps_left - 1) for operand in operands)
            seen.update(operands)
    return False


def _is_unbounded(node: Node, limit: float) -> bool:
    if not isinstance(node.op, ops.Div):
        return isinstance(node.op, _UNBOUNDED)
    divisor = node.inputs[1].known
    return divisor is None or bool((np.abs(divisor) < 1 / limit).any())

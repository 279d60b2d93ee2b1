"""Where a tensor may hold infinities that the model goes on to clamp or mask."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.ops.signs import is_positive
from compiler_core.rewrite import Declined

_MOST_TENSORS_SEARCHED = 32
# No model feeds these an infinity on purpose, since their sums make NaN of it.
_LAYERS = (ops.Linear, ops.BatchMatMul)


def refusal_to_convolve(x: Value, trusts_inputs: bool = False) -> Declined | None:
    """For rules that make a convolution of something else. XNNPACK fills up a small kernel with
    zero weights, which turn the -∞ of a log(0) into NaN.

    A rule may trust the graph's inputs if the source feeds x to a convolution itself.
    """
    reached = [x]
    for value in reached:
        if _may_start_infinite(value, trusts_inputs):
            return Declined(f"{value.name!r} may be infinite, which a convolution turns into NaN")
        node = value.producer
        if node is None or isinstance(node.op, _LAYERS):
            continue
        if len(reached) < _MOST_TENSORS_SEARCHED:
            reached += [v for v in node.inputs if v.dtype.is_float and v not in reached]
    return None


def _may_start_infinite(value: Value, trusts_inputs: bool) -> bool:
    if value.data is not None:
        return not np.isfinite(value.data).all()
    return _may_hit_pole(value.producer) if value.producer else not trusts_inputs


def _may_hit_pole(node: Node) -> bool:
    if isinstance(node.op, ops.Log | ops.Rsqrt | ops.Pow):
        return not is_positive(node.inputs[0])
    if isinstance(node.op, ops.Div):
        divisor = node.inputs[1]
        return not (is_positive(divisor) if divisor.data is None else divisor.data.all())
    return isinstance(node.op, ops.Exp)

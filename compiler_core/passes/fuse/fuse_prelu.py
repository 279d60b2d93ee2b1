from collections.abc import Iterator

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.passes.analysis.affine import as_affine
from compiler_core.passes.analysis.matching import (
    activation_of,
    is_float,
    producer,
    scalar,
)
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule

_REACH = 5

# A function that is linear on each side of 0: its slopes for x > 0 and for x < 0.
Slopes = tuple[Array, Array]


@rule(ops.Add, ops.Sub, ops.Maximum, ops.Minimum, ops.Select)
def fuse_prelu(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise PReLU and leaky ReLU: whatever is x above zero and a constant times x below.

    relu(x) + a · (x - |x|) / 2  →  prelu(x, a)
    relu(x) - a · relu(-x)       →  prelu(x, a)
    max(x, 0.2 · x)              →  leaky_relu(x, 0.2)
    select(x > 0, x, a · x)      →  prelu(x, a)
    """
    variables = [value for value in node.inputs[-2:] if value.data is None]
    if not is_float(node.output) or len(variables) < 2 - isinstance(node.op, ops.Select):
        return None
    for x in _ancestors(variables[-1]):
        slopes = _slopes(node.output, x, _REACH)
        if slopes is None or not np.all(slopes[0] == 1) or np.all(slopes[1] == 1):
            continue
        if x.shape != node.output.shape:
            return Declined("the slope widens the result")
        alpha = np.asarray(slopes[1], np.float32)
        if not np.isfinite(alpha).all():
            return Declined("the slope is not finite")
        if alpha.any() and (refusal := refusal_to_round(node.output)):
            return refusal
        if not alpha.any():
            edit.replace(node.output, edit(ops.Relu(), x))
        elif (alpha == alpha.flat[0]).all():
            edit.replace(node.output, edit(ops.LeakyRelu(float(alpha.flat[0])), x))
        elif x.rank > 4:
            return Declined("the kernel broadcasts slopes only up to rank 4")
        else:
            edit.replace(node.output, edit(ops.Prelu(), x, alpha))
        break
    return None


def _ancestors(value: Value) -> Iterator[Value]:
    """Candidates for x, which two branches read, along one path back."""
    for _ in range(_REACH):
        if len(value.uses) > 1:
            yield value
        if producer(value, ops.Binary, ops.Relu, ops.Abs, ops.Neg) is None or not value.producer:
            return
        value = next((v for v in value.producer.inputs if v.data is None), value.producer.inputs[0])


def _slopes(value: Value, x: Value, reach: int) -> Slopes | None:
    if value is x:
        return np.ones((), np.float32), np.ones((), np.float32)
    if scalar(value, x) == 0:
        return np.zeros((), np.float32), np.zeros((), np.float32)
    if (node := value.producer) is None or not reach:
        return None
    slopes = _before_activation(node, x, reach - 1)
    if slopes is None or not activation_of(node):
        return slopes
    return _rectified(slopes) if activation_of(node) is ops.Activation.RELU else None


def _before_activation(node: Node, x: Value, reach: int) -> Slopes | None:
    op, step = node.op, as_affine(node)
    if step and step.scale is not None and step.shift is None:
        inner = _slopes(step.x, x, reach)
        with np.errstate(all="ignore"):
            return inner and (inner[0] * step.scale, inner[1] * step.scale)
    if isinstance(op, ops.Relu | ops.Abs):
        if (inner := _slopes(node.inputs[0], x, reach)) is None:
            return None
        return _rectified(inner) if isinstance(op, ops.Relu) else (abs(inner[0]), -abs(inner[1]))
    if not isinstance(op, ops.Add | ops.Sub | ops.Maximum | ops.Minimum | ops.Select):
        return None
    a = _slopes(node.inputs[-2], x, reach)
    if a is None or (b := _slopes(node.inputs[-1], x, reach)) is None:
        return None
    match op:
        case ops.Add():
            return a[0] + b[0], a[1] + b[1]
        case ops.Sub():
            return a[0] - b[0], a[1] - b[1]
        case ops.Maximum():
            return np.maximum(a[0], b[0]), np.minimum(a[1], b[1])
        case ops.Minimum():
            return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])
    test = producer(node.inputs[0], ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual)
    if test is None or x not in test.inputs:
        return None
    if node.inputs[2].data is not None:  # NaN fails the test, and so is replaced by a number.
        return None
    is_first = test.inputs[0] is x
    if scalar(test.inputs[is_first], x) != 0:
        return None
    asks_if_positive = isinstance(test.op, ops.Greater | ops.GreaterEqual) == is_first
    return (a[0], b[1]) if asks_if_positive else (b[0], a[1])


def _rectified(slopes: Slopes) -> Slopes:
    return np.maximum(slopes[0], 0), np.minimum(slopes[1], 0)

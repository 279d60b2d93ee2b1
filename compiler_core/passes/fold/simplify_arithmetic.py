import math

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Value, is_static
from compiler_core.ir.sharing import MAX_GROWTH
from compiler_core.ops.signs import is_never_negative, is_positive
from compiler_core.passes.analysis.matching import activation_of, is_float, producer, scalar
from compiler_core.passes.analysis.rounding import refusal_to_round, shows_sign_of_zero
from compiler_core.rewrite import Declined, Rewriter, rule

_CLAMPS = {op.bounds: op for op in (ops.Relu(), ops.Relu6(), ops.ReluN1To1())}
_NEUTRAL: dict[type, float] = {
    ops.Add: 0,
    ops.Sub: 0,
    ops.Mul: 1,
    ops.Div: 1,
    ops.Pow: 1,
    ops.Maximum: -math.inf,
    ops.Minimum: math.inf,
}


@rule(ops.Binary, ops.Relu, ops.Neg, ops.LogicalNot, ops.Select)
def simplify_arithmetic(node: Node, edit: Rewriter) -> Declined | None:
    """Apply identities of arithmetic. A product with 0 stays, since ∞ · 0 is no 0, unless the other
    factor is a gate, which cannot be infinite.

        x · 1, x + 0, x¹, -(-x), select(true, x, y)  →  x
        a + (-b)                                     →  a - b
        a · (1 / b)                                  →  a / b
        x², x · x                                    →  square(x)
        pow(x² + ε, -0.5)                            →  rsqrt(x² + ε)
        max(mean(x²), 0)                             →  mean(x²)
    """
    if (simpler := _simplified(node, edit)) is None:
        return None
    if any(value.type.quantization for value in (*node.inputs, node.output, simpler)):
        return Declined("the tensors are quantized")
    if simpler.shape != node.output.shape:
        return Declined("the other operand widens the result")
    adds_zero = isinstance(node.op, ops.Add) and simpler in node.inputs
    if adds_zero and any(map(shows_sign_of_zero, node.output.users)):
        return Declined("adding 0 turns -0 into 0, and the next operator tells them apart")
    if activation := activation_of(node):
        if not is_float(simpler):
            return Declined(f"TFLite has no separate activation for {simpler.dtype}")
        simpler = edit(_CLAMPS[activation.bounds], simpler)
    edit.replace(node.output, simpler)
    return None


def _simplified(node: Node, edit: Rewriter) -> Value | None:
    op = node.op
    if isinstance(op, ops.Relu):
        return node.inputs[0] if is_never_negative(node.inputs[0]) else None
    if isinstance(op, ops.Unary):
        inner = producer(node.inputs[0], type(op))
        return inner.inputs[0] if inner else None
    if isinstance(op, ops.Select):
        condition = _uniform(node.inputs[0])
        return None if condition is None else node.inputs[1 if condition else 2]
    assert isinstance(op, ops.Binary)
    for a, b in [node.inputs, node.inputs[::-1]] if op.commutes else [node.inputs]:
        number = _uniform(b)
        if number is not None and number == _NEUTRAL.get(type(op)):
            return a
        if isinstance(op, ops.Mul) and number == 0 and _is_gate(a) and is_static(node.output.shape):
            zeros = np.broadcast_to(np.float32(0), node.output.shape)
            may_be_tested_for_nan = refusal_to_round(node.output) is not None
            fits = zeros.nbytes <= MAX_GROWTH and not may_be_tested_for_nan
            return edit.constant(zeros) if fits else None
        if isinstance(op, ops.Maximum) and number == 0 and is_never_negative(a):
            return a
        if is_float(node.output) and (found := _cheaper(node, a, b, edit)):
            return found
    return None


def _cheaper(node: Node, a: Value, b: Value, edit: Rewriter) -> Value | None:
    op, inner = node.op, b.producer if len(b.uses) == 1 else None
    match op:
        case ops.Mul() if a is b:
            return edit(ops.Square(), a)
        case ops.Add() | ops.Sub() if inner and isinstance(inner.op, ops.Neg):
            return edit(ops.Sub() if isinstance(op, ops.Add) else ops.Add(), a, inner.inputs[0])
        case ops.Pow():
            return _cheaper_power(node, a, _uniform(b), edit)
        case ops.Mul() if inner and inner.op == ops.Div() and scalar(*inner.inputs) == 1:
            return None if refusal_to_round(node.output) else edit(ops.Div(), a, inner.inputs[1])
    return None


def _cheaper_power(node: Node, x: Value, power: float | None, edit: Rewriter) -> Value | None:
    if power == 2:
        return edit(ops.Square(), x)
    if refusal_to_round(node.output):
        return None
    if power == 3:
        return edit(ops.Mul(), edit(ops.Square(), x), x)
    if power == 0.5 and is_never_negative(x):  # The power of -∞ is ∞, and its root NaN.
        return edit(ops.Sqrt(), x)
    if power == -0.5 and is_positive(x):  # At 0, XNNPACK's RSQRT gives NaN.
        return edit(ops.Rsqrt(), x)
    return None


def _is_gate(value: Value) -> bool:
    if split := producer(value, ops.Split):
        value = split.inputs[0]
    return is_float(value) and isinstance(value.op, ops.Logistic | ops.Tanh)


def _uniform(value: Value) -> float | None:
    """The number that fills a constant."""
    data = value.data
    if data is None or not data.size or data.dtype.kind not in "biuf":
        return None
    first = data.flat[0]
    return float(first) if first == data.flat[-1] and (data == first).all() else None

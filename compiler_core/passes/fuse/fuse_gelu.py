from math import copysign, pi, sqrt

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.passes.analysis.matching import activation_of, is_float, producer, scalar
from compiler_core.passes.analysis.scalars import (
    Ramp,
    multiples,
    near,
    ramps,
    replace_by_multiple,
    scaled,
)
from compiler_core.rewrite import Declined, Rewriter, rule

_TANH_ARGUMENT = sqrt(2 / pi) * np.array([0.044715, 0, 1, 0])
_POLYNOMIAL_REACH = 6


@rule(ops.Mul)
def fuse_gelu(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise GELU where it is spelled out with the error function, or with its tanh
    approximation. Each keeps its own formula.

    Any order of the factors is recognised:

        x · (1 + erf(x / √2)) / 2  →  gelu(x)
        x · erfc(-x / √2) / 2      →  gelu(x)
        x · (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2  →  gelu(x, approximate)
    """
    if not is_float(node.output) or activation_of(node):
        return None
    for first, second in (node.inputs, node.inputs[::-1]):
        if (gate := _as_gate(second)) is None:
            continue
        curve, sign, height = gate
        for x, factor in multiples(first):
            if isinstance(curve.op, ops.Tanh):
                input_scale = 1.0 if sign > 0 and _is_tanh_argument(curve.inputs[0], x) else None
            else:
                # x · (1 + erf(k·x)) is a multiple of gelu(s·x), where s = k·√2.
                slope = dict(multiples(curve.inputs[0])).get(x)
                input_scale = slope and sign * slope * sqrt(2)
            if input_scale:
                gelu = edit(ops.Gelu(isinstance(curve.op, ops.Tanh)), scaled(edit, x, input_scale))
                replace_by_multiple(edit, node.output, gelu, 2 * factor * height / input_scale)
                return None
    return None


def _as_gate(value: Value) -> tuple[Node, float, float] | None:
    """(f(z), ±1, h) such that value = h · (1 ± f(z)), for tanh or erf. erfc counts as 1 - erf."""
    *_, (inner, ramp) = ramps(value)
    curve = producer(inner, ops.Tanh, ops.Erf, ops.Erfc)
    if curve is None or ramp != Ramp(ramp.slope, ramp.offset):
        return None
    if isinstance(curve.op, ops.Erfc):
        return None if ramp.offset else (curve, -1, ramp.slope)
    sign = copysign(1, ramp.slope * ramp.offset)
    return (curve, sign, ramp.offset) if near(sign * ramp.slope, ramp.offset) else None


def _is_tanh_argument(value: Value, x: Value) -> bool:
    found = _polynomial(value, x, _POLYNOMIAL_REACH)
    # Exporters write √(2/π) to as few as six digits.
    return found is not None and len(found) == 4 and np.allclose(found, _TANH_ARGUMENT, 2e-6, 0)


def _polynomial(value: Value, x: Value, reach: int) -> Array | None:
    """The coefficients, highest power first, with which `value` follows from x."""
    if value is x:
        return np.array([1.0, 0.0])
    if (number := scalar(value, x)) is not None:
        return np.array([number])
    node = producer(value, ops.Add, ops.Mul, ops.Square)
    if node is None or not reach or activation_of(node):
        return None
    a = _polynomial(node.inputs[0], x, reach - 1)
    if a is None or (b := _polynomial(node.inputs[-1], x, reach - 1)) is None:
        return None
    return np.polyadd(a, b) if isinstance(node.op, ops.Add) else np.polymul(a, b)

from math import pi, sqrt

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.passes._matching import activation_of, is_float, producer, scalar
from compiler_core.passes._scalars import Ramp, ramps, replace_by_multiple, scaled, unscaled
from compiler_core.rewrite import Declined, Priority, Rewriter, rule

_TANH_ARGUMENT = sqrt(2 / pi) * np.array([0.044715, 0, 1, 0])
_POLYNOMIAL_REACH = 6


@rule(ops.Mul, priority=Priority.BEFORE_FOLDING)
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
        gate, gate_factor = unscaled(second)
        x, x_factor = unscaled(first)
        if _is_tanh_gate(gate, x):
            gelu = edit(ops.Gelu(approximate=True), x)
            replace_by_multiple(edit, node.output, gelu, 2 * x_factor * gate_factor)
            break
        if (match := _one_plus_erf(gate)) is None:
            continue
        argument, inner_factor = match
        if argument is not x:
            continue
        # a·x · g·(1 + erf(k·x)) is a multiple of gelu(s·x), where s = k·√2.
        stretch = inner_factor * sqrt(2)
        gelu = edit(ops.Gelu(), scaled(edit, x, stretch))
        replace_by_multiple(edit, node.output, gelu, 2 * x_factor * gate_factor / stretch)
        break
    return None


def _is_tanh_gate(value: Value, x: Value) -> bool:
    *_, (inner, ramp) = ramps(value)
    if ramp != Ramp(offset=1) or (tanh := producer(inner, ops.Tanh)) is None:
        return False
    found = _polynomial(tanh.inputs[0], x, _POLYNOMIAL_REACH)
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


def _one_plus_erf(value: Value) -> tuple[Value, float] | None:
    """(x, k) such that value = 1 + erf(k · x). erf is odd, so 1 - erf(z) counts too."""
    if erfc := producer(value, ops.Erfc):
        x, factor = unscaled(erfc.inputs[0])
        return x, -factor
    node = producer(value, ops.Add, ops.Sub)
    if node is None or activation_of(node):
        return None
    subtracts = isinstance(node.op, ops.Sub)
    for one, other in [node.inputs] if subtracts else [node.inputs, node.inputs[::-1]]:
        if scalar(one, other) == 1 and (erf := producer(other, ops.Erf)):
            x, factor = unscaled(erf.inputs[0])
            return x, -factor if subtracts else factor
    return None

from math import isclose, sqrt

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.passes._matching import activation_of, is_float, producer, scalar, with_scalar
from compiler_core.rewrite import Declined, Priority, Rewriter, rule

# Frameworks write the constants with float32's precision.
_ROUNDING = 1e-6


@rule(ops.Mul, priority=Priority.BEFORE_FOLDING)
def fuse_gelu(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise GELU where it is spelled out with the error function, which TFLite lacks.

    Any order of the factors is recognised:

        x · (1 + erf(x / √2)) / 2  →  gelu(x)
        x · erfc(-x / √2) / 2      →  gelu(x)
    """
    if not is_float(node.output) or activation_of(node):
        return None
    for first, second in (node.inputs, node.inputs[::-1]):
        gate, gate_factor = _unscaled(second)
        if (match := _one_plus_erf(gate)) is None:
            continue
        (x, x_factor), (argument, inner_factor) = _unscaled(first), match
        if argument is not x:
            continue
        # a·x · g·(1 + erf(k·x)) is a multiple of gelu(s·x), where s = k·√2.
        stretch = inner_factor * sqrt(2)
        gelu = edit(ops.Gelu(), _scaled(edit, x, stretch))
        result, factor = node.output, 2 * x_factor * gate_factor / stretch
        # The half may come last.
        if len(result.uses) == 1 and (after := result.users[0]).outputs:
            source, total = _unscaled(after.outputs[0], depth=1)
            if source is result:
                result, factor = after.output, factor * total
        edit.replace(result, _scaled(edit, gelu, factor))
        break
    return None


def _scaled(edit: Rewriter, x: Value, factor: float) -> Value:
    return x if isclose(factor, 1, rel_tol=_ROUNDING) else edit(ops.Mul(), x, edit.like(x, factor))


def _unscaled(value: Value, depth: int = 3) -> tuple[Value, float]:
    """(x, k) such that value = k · x, looking through a few scalar products."""
    factor = 1.0
    for _ in range(depth):
        node = producer(value, ops.Neg, ops.Mul, ops.Div)
        if node is None or activation_of(node):
            break
        match = (node.inputs[0], -1.0) if isinstance(node.op, ops.Neg) else with_scalar(node)
        if match is None or match[1] == 0:
            break
        value = match[0]
        factor *= 1 / match[1] if isinstance(node.op, ops.Div) else match[1]
    return value, factor


def _one_plus_erf(value: Value) -> tuple[Value, float] | None:
    """(x, k) such that value = 1 + erf(k · x). erf is odd, so 1 - erf(z) counts too."""
    if erfc := producer(value, ops.Erfc):
        x, factor = _unscaled(erfc.inputs[0])
        return x, -factor
    node = producer(value, ops.Add, ops.Sub)
    if node is None or activation_of(node):
        return None
    subtracts = isinstance(node.op, ops.Sub)
    for one, other in [node.inputs] if subtracts else [node.inputs, node.inputs[::-1]]:
        if scalar(one, other) == 1 and (erf := producer(other, ops.Erf)):
            x, factor = _unscaled(erf.inputs[0])
            return x, -factor if subtracts else factor
    return None

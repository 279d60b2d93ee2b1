from math import sqrt

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.passes._matching import activation_of, is_float, producer, scalar
from compiler_core.passes._scalars import replace_by_multiple, scaled, unscaled
from compiler_core.rewrite import Declined, Priority, Rewriter, rule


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
        gate, gate_factor = unscaled(second)
        if (match := _one_plus_erf(gate)) is None:
            continue
        (x, x_factor), (argument, inner_factor) = unscaled(first), match
        if argument is not x:
            continue
        # a·x · g·(1 + erf(k·x)) is a multiple of gelu(s·x), where s = k·√2.
        stretch = inner_factor * sqrt(2)
        gelu = edit(ops.Gelu(), scaled(edit, x, stretch))
        replace_by_multiple(edit, node.output, gelu, 2 * x_factor * gate_factor / stretch)
        break
    return None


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

"""Guards for rewrites that are true of real numbers, and only nearly so of floats."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Trait, Value
from compiler_core.passes.analysis.matching import depends_on_last_bit, is_float
from compiler_core.rewrite import Declined

_MOST_NODES_SEARCHED = 32
# The share of a constant that may be rounded away when it is added to another.
_MOST_ABSORBED = 2.0**-14
# Weights up to this size leave room for inputs of the same size before float32 overflows.
_LARGEST_SAFE_WEIGHT = 2.0**60


def refusal_to_round(result: Value) -> Declined | None:
    """49 · (1 / 49) is just below 1, which is harmless unless a floor or a comparison follows."""
    reached = [result]
    for value in reached:
        for user in value.users:
            if depends_on_last_bit(user):
                return Declined(f"{user} rounds or compares the result, so its last bit matters")
            keeps_bits = user.op.has(Trait.EXACT | Trait.MOVES_DATA)
            if keeps_bits and len(reached) < _MOST_NODES_SEARCHED:
                reached += [y for y in user.outputs if y.dtype.is_float and y not in reached]
    return None


def is_power_of_two(numbers: Array) -> bool:
    """A product with such numbers is exact."""
    return bool((np.abs(np.frexp(numbers)[0]) == 0.5).all())


def refusal_to_absorb(earlier: Array, later: Array) -> Declined | None:
    """In log(1 - p + 1e-8), adding the two constants first would leave log(0)."""
    with np.errstate(all="ignore"):
        lost = np.abs((earlier + later) - earlier - later)
    if (lost > _MOST_ABSORBED * np.abs(later).max(initial=0)).any():
        return Declined("the constant is an epsilon, which a much larger one would absorb")
    return None


def refusal_to_overflow(weights: Array) -> Declined | None:
    """A mask's factor, such as the lowest float, must not get into a sum of products."""
    if not max(weights.max(initial=0), -weights.min(initial=0)) <= _LARGEST_SAFE_WEIGHT:
        return Declined("the new weights would not be finite, or their sums could overflow")
    return None


def shows_sign_of_zero(node: Node) -> bool:
    """Whether it tells -0 from 0, as the angle of (-0, -1) and 1 / -0 do."""
    divides = isinstance(node.op, ops.Div) and node.inputs[1].data is None
    return (divides or isinstance(node.op, ops.Atan2)) and is_float(node.output)

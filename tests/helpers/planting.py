"""Wrong and right replacements for a sine, for the `plant` fixture."""

import numpy as np

from compiler_core import ops


def nudged(factor):
    def sine(edit, x):
        shifted = edit(ops.Sub(), x, edit.like(x, np.pi / 2))
        return edit(ops.Mul(), edit(ops.Cos(), shifted), edit.like(x, factor))

    return sine


def wrong_where(condition):
    """A sine that is 10% too large wherever `condition(edit, x)` holds."""

    def sine(edit, x):
        return edit(ops.Select(), condition(edit, x), nudged(1.1)(edit, x), nudged(1)(edit, x))

    return sine

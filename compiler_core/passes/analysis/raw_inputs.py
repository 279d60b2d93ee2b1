"""Tensors that still have the units of the model's inputs.

A layer's results are of like scale, but raw features need not be: an income may stand beside a
ratio. Rounding is relative to the largest number around, so it ruins the small ones.
"""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Trait, Value

# Scales further apart than this cost 3 of int8's bits.
_MOST_UNEVEN = 8
# An offset of more standard deviations than this costs 2.
LARGEST_OFFSET = 4


def is_raw(value: Value) -> bool:
    """Whether some input reaches it without passing a layer or being used as an index."""
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        node = current.producer
        if node is None:
            return True
        if node.op.has(Trait.SUMS_PRODUCTS):
            continue
        converts = isinstance(node.op, ops.Cast | ops.Dequantize)
        for earlier in node.inputs:
            if (
                earlier.data is None
                and earlier not in seen
                and (converts or earlier.dtype.is_float)
            ):
                seen.add(earlier)
                pending.append(earlier)
    return False


def is_uneven(scales: Array) -> bool:
    """Zeros do not count, since rounding keeps them."""
    sizes = np.abs(scales[scales != 0])
    return bool(sizes.size and sizes.max() / _MOST_UNEVEN > sizes.min())

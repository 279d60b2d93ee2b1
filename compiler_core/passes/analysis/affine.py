"""Float arithmetic between a tensor and a constant."""

from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.ir.sharing import Freedom
from compiler_core.ops.signs import SMALLEST_NORMAL
from compiler_core.passes.analysis.matching import activation_of, is_float, refusal_to_copy

# Subtracting a larger offset may be what keeps a result precise, so that is never postponed.
LARGEST_MOVED_SHIFT = 256


@dataclass(frozen=True)
class Affine:
    """x · scale + shift, before the node's activation. None stands for a step left out."""

    x: Value
    scale: Array | None = None
    shift: Array | None = None


def as_affine(node: Node | None) -> Affine | None:
    if node is None or not isinstance(node.op, ops.Arithmetic | ops.Neg):
        return None
    if not is_float(node.output):
        return None
    minus_one = np.array(-1, np.float32)
    if isinstance(node.op, ops.Neg):
        return Affine(node.inputs[0], minus_one)
    constant_is_first = node.inputs[0].data is not None
    x, constant = node.inputs[::-1] if constant_is_first else node.inputs
    numbers = constant.data
    if x.data is not None or numbers is None or not np.isfinite(numbers).all():
        return None
    if refusal_to_copy(Freedom.FUSE, constant):
        return None
    match node.op:
        case ops.Add():
            return Affine(x, shift=numbers)
        case ops.Mul():
            return Affine(x, scale=numbers)
        case ops.Sub():
            return Affine(x, minus_one, numbers) if constant_is_first else Affine(x, shift=-numbers)
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / numbers)
    is_invertible = np.isfinite(inverse).all() and (np.abs(inverse) >= SMALLEST_NORMAL).all()
    return Affine(x, inverse) if is_invertible and not constant_is_first else None


def affine_before(value: Value) -> Affine | None:
    """The step that makes `value`, if nothing else needs it and it has no activation."""
    if value.producer is None or len(value.uses) != 1 or activation_of(value.producer):
        return None
    return as_affine(value.producer)


def per_channel(numbers: Array, x: Value) -> Array | None:
    """The constant as a vector along x's last axis, if it varies along no other and fits x."""
    depth = x.shape[-1] if x.rank else None
    if numbers.ndim > x.rank or not isinstance(depth, int):
        return None
    fits = numbers.size == 1 or numbers.shape[-1] == numbers.size == depth
    return np.broadcast_to(numbers.ravel(), depth) if fits else None

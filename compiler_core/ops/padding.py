"""Operators that add a border. Paddings are [rank, 2]: before and after on each axis."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from compiler_core.ir import Array, Builtin, Op, TensorType, Trait, Value
from compiler_core.ops.rules import dims_in, require, require_same_dtype


def _padded(x: Value, paddings: Value) -> TensorType:
    ends = dims_in(paddings, 2 * x.rank, "paddings")
    require(all(not isinstance(n, int) or n >= 0 for n in ends), "paddings must not be negative")
    return x.type.with_shape(size + ends[2 * i] + ends[2 * i + 1] for i, size in enumerate(x.shape))


class Pad(Op):
    """Pads with zeros."""

    builtin = Builtin("PAD")
    traits = Trait.PADS | Trait.COMMUTES_WITH_GAINS

    def infer(self, x: Value, paddings: Value) -> TensorType:
        return _padded(x, paddings)

    def evaluate(self, x: Array, paddings: Array) -> Array:
        return np.pad(x, paddings) if x.ndim else x


class PadV2(Op):
    """Pads with a given scalar."""

    builtin = Builtin("PADV2")
    traits = Trait.PADS

    def infer(self, x: Value, paddings: Value, fill: Value) -> TensorType:
        require_same_dtype(x, fill)
        return _padded(x, paddings)

    def evaluate(self, x: Array, paddings: Array, fill: Array) -> Array:
        return np.pad(x, paddings, constant_values=fill.item()) if x.ndim else x


class Mirror(IntEnum):
    """The numbers are TFLite's."""

    REFLECT = 0
    SYMMETRIC = 1


@dataclass(frozen=True)
class MirrorPad(Op):
    """Pads with the mirror image; SYMMETRIC repeats the edge and REFLECT does not."""

    mode: Mirror

    builtin = Builtin("MIRROR_PAD", "MirrorPad")
    traits = Trait.WINDOWED | Trait.REARRANGES | Trait.COMMUTES_WITH_GAINS

    def infer(self, x: Value, paddings: Value) -> TensorType:
        return _padded(x, paddings)

    def evaluate(self, x: Array, paddings: Array) -> Array:
        return np.pad(x, paddings, "reflect" if self.mode is Mirror.REFLECT else "symmetric")

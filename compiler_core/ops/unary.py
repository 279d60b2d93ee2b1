"""Elementwise operators with one input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from compiler_core.ir import Array, Builtin, DType, Op, TensorType, Trait, Value


@dataclass(frozen=True)
class Unary(Op):
    """Each output element depends on the input element at the same index alone."""

    traits = Trait.ELEMENTWISE

    def infer(self, x: Value) -> TensorType:
        return x.type


class _NumpyUnary(Unary):
    function: ClassVar[Callable[..., Any]]

    def evaluate(self, x: Array) -> Array:
        return np.asarray(type(self).function(x))


class Identity(Unary):
    """x. Emitted as a RESHAPE if it survives the passes."""

    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def evaluate(self, x: Array) -> Array:
        return x


class Abs(_NumpyUnary):
    """|x|"""

    builtin, function = Builtin("ABS"), np.abs
    traits = Trait.EXACT | Trait.NEVER_NEGATIVE | Trait.INTEGER_KERNEL


class Neg(_NumpyUnary):
    """-x"""

    builtin, function, symbolic_inputs = Builtin("NEG"), np.negative, 1
    traits = Trait.EXACT


class Sign(_NumpyUnary):
    """-1, 0 or 1"""

    builtin, function = Builtin("SIGN"), np.sign
    traits = Trait.DISCONTINUOUS


class Exp(_NumpyUnary):
    """e to the power x"""

    builtin, function = Builtin("EXP"), np.exp
    traits = Trait.OVERFLOWS | Trait.NEVER_NEGATIVE | Trait.INTEGER_KERNEL


class Log(_NumpyUnary):
    """The natural logarithm."""

    builtin, function = Builtin("LOG"), np.log
    traits = Trait.PARTIAL | Trait.NAN_BELOW_ZERO | Trait.HAS_POLE


class Sqrt(_NumpyUnary):
    """√x"""

    builtin, function = Builtin("SQRT"), np.sqrt
    traits = Trait.PARTIAL | Trait.NAN_BELOW_ZERO


class Rsqrt(Unary):
    """1 / √x"""

    builtin = Builtin("RSQRT")
    traits = Trait.PARTIAL | Trait.NAN_BELOW_ZERO | Trait.HAS_POLE | Trait.INTEGER_KERNEL

    def evaluate(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))


class Square(_NumpyUnary):
    """x²"""

    builtin, function = Builtin("SQUARE"), np.square
    traits = Trait.OVERFLOWS | Trait.NEVER_NEGATIVE


class Sin(_NumpyUnary):
    """The sine."""

    builtin, function = Builtin("SIN"), np.sin


class Cos(_NumpyUnary):
    """The cosine."""

    builtin, function = Builtin("COS"), np.cos


class Erf(Unary):
    """The error function. TFLite has none: it becomes part of a GELU, or is spelled out."""

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(x))


class Erfc(Unary):
    """1 - erf(x), without the cancellation. It leaves the graph as Erf does."""

    traits = Trait.SATURATES | Trait.VANISHING_TAIL

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.vectorize(math.erfc, otypes=[np.float64])(x))


class Floor(_NumpyUnary):
    """Rounds down."""

    builtin, function = Builtin("FLOOR"), np.floor
    traits = Trait.DISCONTINUOUS | Trait.ROUNDS


class Ceil(_NumpyUnary):
    """Rounds up."""

    builtin, function = Builtin("CEIL"), np.ceil
    traits = Trait.DISCONTINUOUS | Trait.ROUNDS


class Round(_NumpyUnary):
    """Rounds to the nearest integer, and ties to even."""

    builtin, function = Builtin("ROUND"), np.rint
    traits = Trait.DISCONTINUOUS | Trait.ROUNDS


class LogicalNot(_NumpyUnary):
    """not x"""

    builtin, function = Builtin("LOGICAL_NOT"), np.logical_not


@dataclass(frozen=True)
class Cast(Unary):
    """Converts the elements; floats truncate towards zero."""

    to: DType

    builtin = Builtin("CAST", derived=("inDataType", "outDataType"))
    symbolic_inputs = 1
    traits = Trait.EXACT

    def has(self, traits: Trait) -> bool:
        of_truncation = Trait.NONE if self.to.is_float else Trait.DISCONTINUOUS | Trait.ROUNDS
        return super().has(traits) or bool(traits & of_truncation)

    def infer(self, x: Value) -> TensorType:
        return x.type.with_dtype(self.to)

    def evaluate(self, x: Array) -> Array:
        if x.dtype == object and self.to not in (DType.INT32, DType.INT64):
            raise IndexError("a dimension may not fit")
        return x.real if x.dtype.kind == "c" and self.to.numpy.kind != "c" else x

"""Elementwise operators whose inputs broadcast against each other, as in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from compiler_core.ir import Array, Builtin, DType, Op, TensorType, Trait, Value
from compiler_core.ops.rules import Activation, broadcast, require, require_same_dtype


@dataclass(frozen=True)
class Binary(Op):
    function: ClassVar[Callable[..., Any]]
    commutes: ClassVar[bool] = False

    traits = Trait.ELEMENTWISE

    def infer(self, a: Value, b: Value) -> TensorType:
        require_same_dtype(a, b)
        return a.type.with_shape(broadcast(a.shape, b.shape))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(type(self).function(a, b))


@dataclass(frozen=True)
class Arithmetic(Binary):
    """A binary operator that can fuse an activation."""

    activation: Activation = Activation.NONE

    symbolic_inputs = 2
    traits = Trait.EXACT | Trait.TAKES_WEIGHTS

    def evaluate(self, a: Array, b: Array) -> Array:
        result = super().evaluate(a, b)
        if result.dtype == object and self.activation:
            raise IndexError("a symbol cannot be clamped")
        return self.activation.apply(result)


@dataclass(frozen=True)
class Add(Arithmetic):
    """a + b"""

    # Lets an int16 kernel assume power-of-two scales. True is the schema's default.
    pot_scale_int16: bool = True

    builtin, function, commutes = Builtin("ADD", "Add"), np.add, True
    traits = Trait.INTEGER_KERNEL


@dataclass(frozen=True)
class Sub(Arithmetic):
    """a - b"""

    pot_scale_int16: bool = True

    builtin, function = Builtin("SUB", "Sub"), np.subtract
    traits = Trait.INTEGER_KERNEL


class Mul(Arithmetic):
    """a · b"""

    builtin, function, commutes = Builtin("MUL", "Mul"), np.multiply, True
    traits = Trait.INTEGER_KERNEL


def _defined(divide: Callable[..., Any]) -> Callable[[Array, Array], Any]:
    def checked(a: Array, b: Array) -> Any:
        if b.dtype.kind in "iuO" and (b == 0).any():
            raise ZeroDivisionError
        return divide(a, b)

    return checked


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


class Div(Arithmetic):
    """a / b; integers truncate towards zero."""

    builtin, function, symbolic_inputs = Builtin("DIV", "Div"), _defined(_divide), 0
    traits = Trait.PARTIAL | Trait.HAS_POLE


def _floor_divide(a: Array, b: Array) -> Any:
    # NumPy's float version corrects the rounded quotient; the kernels do not.
    return np.floor(a / b) if a.dtype.kind == "f" else a // b


class FloorDiv(Binary):
    """floor(a / b)"""

    builtin, function, symbolic_inputs = Builtin("FLOOR_DIV"), _defined(_floor_divide), 2
    traits = Trait.DISCONTINUOUS | Trait.ROUNDS | Trait.PARTIAL


class FloorMod(Binary):
    """The remainder, with the sign of b."""

    builtin, function, symbolic_inputs = Builtin("FLOOR_MOD"), _defined(np.mod), 2
    traits = Trait.DISCONTINUOUS | Trait.ROUNDS | Trait.PARTIAL


def _power(a: Array, b: Array) -> Any:
    if b.dtype.kind == "i" and (b < 0).any():
        raise ZeroDivisionError
    return np.power(a, b)


class Pow(Binary):
    """a to the power b"""

    builtin, function = Builtin("POW"), _power
    traits = Trait.PARTIAL | Trait.HAS_POLE


class Maximum(Binary):
    """max(a, b)"""

    builtin, function, commutes = Builtin("MAXIMUM"), np.maximum, True
    traits = Trait.PICKS_EXTREME | Trait.EXACT | Trait.SATURATES


class Minimum(Binary):
    """min(a, b)"""

    builtin, function, commutes = Builtin("MINIMUM"), np.minimum, True
    traits = Trait.PICKS_EXTREME | Trait.EXACT | Trait.SATURATES


class Atan2(Binary):
    """The angle of the point (b, a)."""

    builtin, function = Builtin("ATAN2"), np.arctan2


class SquaredDifference(Binary):
    """(a - b)²"""

    builtin, commutes = Builtin("SQUARED_DIFFERENCE"), True
    traits = Trait.NEVER_NEGATIVE | Trait.INTEGER_KERNEL | Trait.NO_INT16_KERNEL

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(np.square(a - b))


class LogicalAnd(Binary):
    """a and b"""

    builtin, function, commutes = Builtin("LOGICAL_AND"), np.logical_and, True


class LogicalOr(Binary):
    """a or b"""

    builtin, function, commutes = Builtin("LOGICAL_OR"), np.logical_or, True


class BitwiseXor(Binary):
    """The bits in which a and b differ."""

    builtin, function, commutes = Builtin("BITWISE_XOR"), np.bitwise_xor, True


class RightShift(Binary):
    """a shifted right by b bits, keeping its sign."""

    builtin, function = Builtin("RIGHT_SHIFT"), np.right_shift


class Comparison(Binary):
    traits = Trait.DISCONTINUOUS

    def infer(self, a: Value, b: Value) -> TensorType:
        return super().infer(a, b).with_dtype(DType.BOOL)


class Equal(Comparison):
    """a = b"""

    builtin, function, commutes = Builtin("EQUAL"), np.equal, True


class NotEqual(Comparison):
    """a ≠ b"""

    builtin, function, commutes = Builtin("NOT_EQUAL"), np.not_equal, True


class Less(Comparison):
    """a < b"""

    builtin, function = Builtin("LESS"), np.less


class LessEqual(Comparison):
    """a ≤ b"""

    builtin, function = Builtin("LESS_EQUAL"), np.less_equal


class Greater(Comparison):
    """a > b"""

    builtin, function = Builtin("GREATER"), np.greater


class GreaterEqual(Comparison):
    """a ≥ b"""

    builtin, function = Builtin("GREATER_EQUAL"), np.greater_equal


class Select(Op):
    """a where the condition holds, else b; all three broadcast."""

    builtin = Builtin("SELECT_V2")
    symbolic_inputs = 3
    traits = Trait.ELEMENTWISE | Trait.EXACT

    def infer(self, condition: Value, a: Value, b: Value) -> TensorType:
        require(condition.dtype is DType.BOOL, "the condition must be bool")
        require_same_dtype(a, b)
        return a.type.with_shape(broadcast(condition.shape, broadcast(a.shape, b.shape)))

    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

"""Activations and normalizations."""

from dataclasses import dataclass
from math import erfc, inf, pi, sqrt
from typing import ClassVar

import numpy as np

from compiler_core.ir import Array, Builtin, Op, TensorType, Trait, Value
from compiler_core.ops.rules import broadcast, require, require_rank
from compiler_core.ops.unary import Unary


class Clamp(Unary):
    """Limits x to fixed bounds."""

    bounds: ClassVar[tuple[float, float]]

    traits = Trait.EXACT | Trait.SATURATES | Trait.INTEGER_KERNEL

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.clip(x, *self.bounds))


class Relu(Clamp):
    """max(x, 0)"""

    builtin, bounds = Builtin("RELU"), (0.0, inf)
    traits = Trait.COMMUTES_WITH_GAINS


class Relu6(Clamp):
    """x clamped to [0, 6]"""

    builtin, bounds = Builtin("RELU6"), (0.0, 6.0)
    traits = Trait.COMMUTES_WITH_GAINS


class ReluN1To1(Clamp):
    """x clamped to [-1, 1]"""

    builtin, bounds = Builtin("RELU_N1_TO_1"), (-1.0, 1.0)


class Relu0To1(Clamp):
    """x clamped to [0, 1]"""

    builtin, bounds = Builtin("RELU_0_TO_1"), (0.0, 1.0)


@dataclass(frozen=True)
class LeakyRelu(Unary):
    """x where positive, else alpha · x"""

    alpha: float

    builtin = Builtin("LEAKY_RELU", "LeakyRelu")
    traits = Trait.INTEGER_KERNEL | Trait.COMMUTES_WITH_GAINS

    def evaluate(self, x: Array) -> Array:
        return np.where(x > 0, x, x * self.alpha)


class Elu(Unary):
    """x where positive, else exp(x) - 1"""

    builtin = Builtin("ELU")
    traits = Trait.SATURATES | Trait.VANISHING_TAIL | Trait.INTEGER_KERNEL | Trait.NO_INT16_KERNEL
    flat_outside = -8.0, inf

    def evaluate(self, x: Array) -> Array:
        return np.where(x > 0, x, np.expm1(x))


@dataclass(frozen=True)
class Gelu(Unary):
    """x · Φ(x), or its tanh approximation."""

    approximate: bool = False

    builtin = Builtin("GELU", "Gelu")
    traits = Trait.SATURATES | Trait.VANISHING_TAIL | Trait.INTEGER_KERNEL
    flat_outside = -4.0, inf

    def evaluate(self, x: Array) -> Array:
        x = x.astype(np.float64)
        if self.approximate:
            return np.asarray(x * (1 + np.tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2)
        return np.asarray(x * np.vectorize(erfc, otypes=[np.float64])(-x / sqrt(2)) / 2)


class HardSwish(Unary):
    """x · relu6(x + 3) / 6"""

    builtin = Builtin("HARD_SWISH")
    traits = Trait.INTEGER_KERNEL | Trait.HARD_GATED
    flat_outside = -3.0, inf

    def evaluate(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)


class Logistic(Unary):
    """1 / (1 + exp(-x))"""

    builtin = Builtin("LOGISTIC")
    traits = (
        Trait.SATURATES
        | Trait.VANISHING_TAIL
        | Trait.BOUNDED
        | Trait.NEVER_NEGATIVE
        | Trait.INTEGER_KERNEL
    )
    flat_outside = -8.0, 8.0
    int8_output = 1 / 256, -128

    def evaluate(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))


class Tanh(Unary):
    """The hyperbolic tangent."""

    builtin = Builtin("TANH")
    traits = Trait.SATURATES | Trait.BOUNDED | Trait.INTEGER_KERNEL
    flat_outside = -4.5, 4.5
    int8_output = 1 / 128, 0

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))


class Prelu(Op):
    """x where positive, else alpha · x, with a tensor alpha that broadcasts."""

    builtin = Builtin("PRELU")
    traits = (
        Trait.ELEMENTWISE
        | Trait.INTEGER_KERNEL
        | Trait.NO_INT16_KERNEL
        | Trait.TAKES_WEIGHTS
        | Trait.COMMUTES_WITH_GAINS
    )

    def infer(self, x: Value, alpha: Value) -> TensorType:
        return x.type.with_shape(broadcast(x.shape, alpha.shape))

    def evaluate(self, x: Array, alpha: Array) -> Array:
        return np.where(x >= 0, x, x * alpha)


@dataclass(frozen=True)
class AlongLastAxis(Op):
    """Normalizes each vector along the last axis."""

    def infer(self, x: Value) -> TensorType:
        require(x.rank > 0, "the input must have at least one axis")
        return x.type


@dataclass(frozen=True)
class Softmax(AlongLastAxis):
    """exp(beta · x), normalized to sum to 1 along the last axis."""

    beta: float = 1.0

    builtin = Builtin("SOFTMAX", "Softmax")
    traits = (
        Trait.SATURATES
        | Trait.VANISHING_TAIL
        | Trait.PARTIAL
        | Trait.BOUNDED
        | Trait.INTEGER_KERNEL
    )
    int8_output = 1 / 256, -128

    def evaluate(self, x: Array) -> Array:
        scaled = x * self.beta
        powers = np.exp(scaled - scaled.max(-1, keepdims=True, initial=-inf))
        return np.asarray(powers / powers.sum(-1, keepdims=True))


class LogSoftmax(AlongLastAxis):
    """The logarithm of the softmax along the last axis."""

    builtin = Builtin("LOG_SOFTMAX")
    traits = Trait.SATURATES | Trait.VANISHING_TAIL | Trait.INTEGER_KERNEL | Trait.NO_INT16_KERNEL
    int8_output = 16 / 256, 127


class L2Normalization(AlongLastAxis):
    """x / max(‖x‖, 1e-6) along the last axis."""

    builtin = Builtin("L2_NORMALIZATION", "L2Norm")
    traits = Trait.PARTIAL | Trait.INTEGER_KERNEL | Trait.NO_INT16_KERNEL
    int8_output = 1 / 128, 0


@dataclass(frozen=True)
class LocalResponseNormalization(Op):
    """x / (bias + alpha · Σ x²)^beta, summed over the channels within `radius`."""

    radius: int
    bias: float
    alpha: float
    beta: float

    builtin = Builtin("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalization")

    def infer(self, x: Value) -> TensorType:
        require_rank(x, 4, "input")
        return x.type

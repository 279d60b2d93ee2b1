"""The Fourier transform, and the parts of the complex numbers that it gives."""

from dataclasses import dataclass

import numpy as np

from compiler_core.ir import Array, Builtin, DType, Op, TensorType, Value
from compiler_core.ops.rules import dims_in, require, sizes


class Rfft2D(Op):
    """The transform of the last two axes, cut or zero-padded to two lengths that are powers of 2.
    The last axis keeps its frequencies from 0 to half its length."""

    builtin = Builtin("RFFT2D")

    def infer(self, x: Value, lengths: Value) -> TensorType:
        require(x.rank >= 2, "the input must have at least two axes")
        height, width = sizes(dims_in(lengths, 2, "lengths"), "the output")
        return TensorType(DType.COMPLEX64, (*x.shape[:-2], height, width // 2 + 1))

    def evaluate(self, x: Array, lengths: Array) -> Array:
        return np.fft.rfft2(x, lengths.tolist())


@dataclass(frozen=True)
class ComplexPart(Op):
    def infer(self, x: Value) -> TensorType:
        require(x.dtype in (DType.COMPLEX64, DType.COMPLEX128), f"{x.type} is not complex")
        return x.type.with_dtype(DType.FLOAT32 if x.dtype is DType.COMPLEX64 else DType.FLOAT64)


class Real(ComplexPart):
    """The real part."""

    builtin = Builtin("REAL")

    def evaluate(self, x: Array) -> Array:
        return x.real


class Imag(ComplexPart):
    """The imaginary part."""

    builtin = Builtin("IMAG")

    def evaluate(self, x: Array) -> Array:
        return x.imag


class ComplexAbs(ComplexPart):
    """The magnitude."""

    builtin = Builtin("COMPLEX_ABS")

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.abs(x))

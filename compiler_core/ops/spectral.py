"""The Fourier transform, and the parts of the complex numbers that it gives."""

from dataclasses import dataclass

import numpy as np

from compiler_core.ir import Array, Builtin, DType, Op, TensorType, Trait, Value
from compiler_core.ops.rules import dims_in, require, same_dim, sizes


class Rfft2D(Op):
    """The transform of the last two axes, cut or zero-padded to two lengths that are powers of 2.
    The last axis keeps its frequencies from 0 to half its length."""

    builtin = Builtin("RFFT2D")
    traits = Trait.WINDOWED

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


@dataclass(frozen=True)
class Bitcast(Op):
    """The same bytes as another type. A wider one takes in the last axis, as two floats make a
    complex number; a narrower one adds an axis."""

    to: DType

    builtin = Builtin("BITCAST")

    def infer(self, x: Value) -> TensorType:
        old, new = x.dtype.numpy.itemsize, self.to.numpy.itemsize
        if old < new:
            require(x.rank > 0, "the input must have at least one axis")
            same_dim(x.shape[-1], new // old, "the last axis and the ratio of the types' widths")
            return TensorType(self.to, x.shape[:-1])
        return TensorType(self.to, x.shape if old == new else (*x.shape, old // new))

    def evaluate(self, x: Array) -> Array:
        is_wider = x.itemsize < self.to.numpy.itemsize
        viewed = np.array(x if is_wider else x[..., None], order="C").view(self.to.numpy)
        return viewed if x.itemsize > self.to.numpy.itemsize else viewed[..., 0]

"""Every Fourier transform, from the one that TFLite has: real input, and a power of 2 long."""

from collections.abc import Callable
from functools import partial

import numpy as np

from compiler_core import ops
from compiler_core.importers.registry import known_ints
from compiler_core.importers.tensorflow.lowerings.complex_numbers import Parts, joined, parts
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.padding import fit_axis
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import times_matrix
from compiler_core.ops.compose import move_axis, slice_axes
from compiler_core.ops.rules import require

# Any other length takes a matrix of that many squared weights.
MAX_MATRIX_LENGTH = 2048


def half_spectrum(b: Builder, x: Value, length: int) -> Value:
    """Frequencies 0 to length / 2 of the last axis, which is cut or padded to that length."""
    require(length > 0, "the length must be positive")
    if x.dtype is not DType.FLOAT32:
        raise Unsupported(f"{x.dtype} signals")
    if _has_kernel(length):
        spectrum = b(ops.Rfft2D(), b(ops.ExpandDims(-2), x), b.ints([1, length]))
        return b(ops.Squeeze((-2,)), spectrum)
    return joined(b, *_half(b, fit_axis(b, x, x.rank - 1, length)))


def _has_kernel(length: int) -> bool:
    return length > 1 and length.bit_count() == 1


def _length(x: Value) -> int:
    if not isinstance(length := x.shape[-1], int):
        raise Unsupported("an open length (pin it with `input_shapes`)")
    return length


def _half(b: Builder, x: Value) -> Parts:
    if _has_kernel(length := _length(x)):
        return parts(b, half_spectrum(b, x, length))
    if length > MAX_MATRIX_LENGTH:
        raise Unsupported(f"a length over {MAX_MATRIX_LENGTH:,} that is not a power of 2")
    matrix = np.fft.rfft(np.eye(length))
    return Parts(times_matrix(b, x, matrix.real), times_matrix(b, x, matrix.imag))


def _mirrored(b: Builder, low: Value, high: Value, length: int) -> Value:
    """`low` for frequencies up to length / 2, and `high` read backwards for the rest."""
    if not (count := (length - 1) // 2):
        return low
    rest = b(ops.Reverse((-1,)), slice_axes(b, high, {high.rank - 1: slice(1, count + 1)}))
    return b(ops.Concat(-1), low, rest)


def _hartley(b: Builder, spectrum: Parts, length: int) -> Value:
    """Re - Im of a real signal's whole spectrum. Taken twice, it gives the signal times length."""
    return _mirrored(b, b(ops.Sub(), *spectrum), b(ops.Add(), *spectrum), length)


def _real_inverse(b: Builder, z: Parts, length: int) -> Value:
    bins = length // 2 + 1
    real, imag = (fit_axis(b, part, part.rank - 1, bins) for part in z)
    # A real signal has no imaginary part at frequency 0, nor at length / 2.
    has_phase = 2 * np.arange(bins) % length != 0
    spectrum = Parts(real, b(ops.Mul(), imag, b.like(imag, has_phase)))
    signal = _hartley(b, _half(b, _hartley(b, spectrum, length)), length)
    return b(ops.Mul(), signal, b.like(signal, 1 / length))


def _forward(b: Builder, z: Parts) -> Parts:
    """F(x + iy) = F(x) + i F(y), and each of those is its own mirror image, conjugated."""
    length, x, y = _length(z.real), _half(b, z.real), _half(b, z.imag)
    return Parts(
        _mirrored(b, b(ops.Sub(), x.real, y.imag), b(ops.Add(), x.real, y.imag), length),
        _mirrored(b, b(ops.Add(), y.real, x.imag), b(ops.Sub(), y.real, x.imag), length),
    )


def _inverse(b: Builder, z: Parts) -> Parts:
    """The forward transform with the parts swapped before and after."""
    scale = b.like(z.real, 1 / _length(z.real))
    imag, real = _forward(b, Parts(z.imag, z.real))
    return Parts(b(ops.Mul(), real, scale), b(ops.Mul(), imag, scale))


def _along(
    b: Builder, z: Parts, axis: int, length: int, transform: Callable[[Parts], Parts]
) -> Parts:
    last = z.real.rank - 1
    moved = Parts(*(fit_axis(b, move_axis(b, part, axis, last), last, length) for part in z))
    return Parts(*(move_axis(b, part, last, axis) for part in transform(moved)))


@lowers("RFFT", "RFFT2D", "RFFT3D")
def real_transform(b: Builder, node: TfNode, x: Value, lengths: Value) -> Value:
    *outer, length = known_ints(lengths, "a length")
    if not outer:
        return half_spectrum(b, x, length)
    if len(outer) == 1 and _has_kernel(outer[0]) and _has_kernel(length):
        return b(ops.Rfft2D(), x, lengths)
    z = parts(b, half_spectrum(b, x, length))
    for axis, size in enumerate(outer, -len(outer) - 1):
        z = _along(b, z, axis, size, partial(_forward, b))
    return joined(b, *z)


@lowers("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_transform(b: Builder, node: TfNode, spectrum: Value, lengths: Value) -> Value:
    (*outer, length), z = known_ints(lengths, "a length"), parts(b, spectrum)
    for axis, size in enumerate(outer, -len(outer) - 1):
        z = _along(b, z, axis, size, partial(_inverse, b))
    require(length > 0, "the length must be positive")
    return _real_inverse(b, z, length)


@lowers("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def complex_transform(b: Builder, node: TfNode, x: Value) -> Value:
    transform, z = partial(_inverse if node.op[0] == "I" else _forward, b), parts(b, x)
    for axis in range(-int(node.op[-2]) if node.op.endswith("D") else -1, 0):
        z = _along(b, z, axis, _length(move_axis(b, z.real, axis, -1)), transform)
    return joined(b, *z)

"""Fourier transforms over the last one to three axes."""

from compiler_core import ops
from compiler_core.importers.registry import known_ints
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.complex_parts import joined, parts
from compiler_core.nn.dft import Fourier
from compiler_core.nn.refusal import fixed

_AXIS_COUNTS = {"FFT": 1, "FFT2D": 2, "FFT3D": 3, "IFFT": 1, "IFFT2D": 2, "IFFT3D": 3}


@lowers("RFFT", "RFFT2D", "RFFT3D")
def real_transform(b: Builder, node: TfNode, x: Value, lengths: Value) -> Value:
    fourier = Fourier(b)
    *outer, length = known_ints(lengths, "a length")
    if not outer:
        return fourier.half_spectrum(x, length)
    if len(outer) == 1 and fourier.has_kernel(outer[0]) and fourier.has_kernel(length):
        return b(ops.Rfft2D(), x, lengths)
    z = fourier.rfft(x, length)
    for axis, size in enumerate(outer, -len(outer) - 1):
        z = fourier.fft(z, size, axis)
    return joined(b, *z)


@lowers("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_transform(b: Builder, node: TfNode, spectrum: Value, lengths: Value) -> Value:
    fourier, z = Fourier(b), parts(b, spectrum)
    *outer, length = known_ints(lengths, "a length")
    for axis, size in enumerate(outer, -len(outer) - 1):
        z = fourier.ifft(z, size, axis)
    return fourier.irfft(z, length)


@lowers(*_AXIS_COUNTS)
def complex_transform(b: Builder, node: TfNode, x: Value) -> Value:
    fourier, z = Fourier(b), parts(b, x)
    transform = fourier.ifft if node.op.startswith("I") else fourier.fft
    for axis in range(-_AXIS_COUNTS[node.op], 0):
        z = transform(z, fixed(x.shape[axis], "a signal"), axis)
    return joined(b, *z)

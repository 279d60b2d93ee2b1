"""Fourier transforms. `torch.fft`'s functions decompose into the first three."""

import math
from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import dft
from compiler_core.nn.activations import scaled
from compiler_core.nn.complex_parts import Parts, joined, parts
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.ops import compose
from compiler_core.ops.compose import Size


def _lengths(x: Value, axes: Sequence[int]) -> list[int]:
    return [fixed(x.shape[axis], "a transform") for axis in axes]


def _share(normalization: int, lengths: Sequence[int]) -> float:
    """The codes stand for no division, for one by √n, and for one by n."""
    return float(math.prod(lengths) ** (-normalization / 2))


def _joined(build: Builder, z: Parts, factor: float) -> Value:
    return joined(build, *(scaled(build, part, factor) for part in z))


def _of_real_signal(build: Builder, x: Value, axis: int, onesided: bool) -> Parts:
    fourier, (length,) = dft.Fourier(build, prefers_matrix=True), _lengths(x, [axis])
    transform = fourier.rfft if onesided else fourier.whole_rfft
    z = transform(compose.move_axis(build, x, axis, -1), length)
    return Parts(*(compose.move_axis(build, part, -1, axis) for part in z))


def _along(build: Builder, z: Parts, axes: Sequence[int], forward: bool) -> Parts:
    """An inverse transform divides by its lengths."""
    fourier = dft.Fourier(build, prefers_matrix=True)
    for axis, length in zip(axes, _lengths(z.real, axes), strict=True):
        z = (fourier.fft if forward else fourier.ifft)(z, length, axis)
    return z


@lowers("_fft_r2c")
def real_to_complex(
    build: Builder, node: TorchNode, x: Value, dim: list[int], normalization: int, onesided: bool
) -> Value:
    z = _along(build, _of_real_signal(build, x, dim[-1], onesided), dim[:-1], forward=True)
    return _joined(build, z, _share(normalization, _lengths(x, dim)))


@lowers("_fft_c2c")
def complex_to_complex(
    build: Builder, node: TorchNode, x: Value, dim: list[int], normalization: int, forward: bool
) -> Value:
    z = _along(build, parts(build, x), dim, forward)
    return _joined(build, z, _share(normalization - (0 if forward else 2), _lengths(x, dim)))


@lowers("_fft_c2r")
def complex_to_real(
    build: Builder,
    node: TorchNode,
    x: Value,
    dim: list[int],
    normalization: int,
    last_dim_size: Size,
) -> Value:
    if not isinstance(last_dim_size, int):
        raise Unsupported("a transform of open size (pin it with `input_shapes`)")
    z = _along(build, parts(build, x), dim[:-1], forward=False)
    last = Parts(*(compose.move_axis(build, part, dim[-1], -1) for part in z))
    signal = dft.Fourier(build, prefers_matrix=True).irfft(last, last_dim_size)
    factor = _share(normalization - 2, [*_lengths(x, dim[:-1]), last_dim_size])
    return scaled(build, compose.move_axis(build, signal, -1, dim[-1]), factor)


@lowers("stft:default")
def short_time_transform(
    build: Builder,
    node: TorchNode,
    x: Value,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Value | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
) -> Value:
    if x.dtype is not DType.FLOAT32 or (window and window.dtype is not DType.FLOAT32):
        raise Unsupported("a complex signal")
    frames = dft.frames(build, x, x.rank - 1, n_fft, hop_length or n_fft // 4)
    length = win_length or n_fft
    if window or length < n_fft:
        margin = (n_fft - length) // 2, (n_fft - length + 1) // 2
        weights = padded(build, window or build.like(x, [1] * length), {0: margin})
        frames = build(ops.Mul(), frames, weights)
    z = _of_real_signal(build, frames, -1, onesided is not False)
    factor = n_fft**-0.5 if normalized else 1
    z = Parts(*(scaled(build, compose.move_axis(build, part, -1, -2), factor) for part in z))
    return joined(build, *z) if return_complex else build(ops.Pack(-1), *z)

"""Fourier transforms, as products with a matrix: TFLite's FFT takes only real powers of two."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import known_int
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import as_scalar, from_front, positions
from compiler_core.ops import compose

# The matrix grows with the square of the length.
_MAX_LENGTH = 4096


def _transform(build: Builder, x: Value, length: int, inverse: bool, one_sided: bool) -> Value:
    """Along the last axis but one. The last holds a real part, and perhaps an imaginary one."""
    if not 0 < length <= _MAX_LENGTH:
        raise Unsupported(f"a length of {length} (the most is {_MAX_LENGTH})")
    taken, parts = (fixed(dim, "a signal") for dim in x.shape[-2:])
    if taken > length:
        x, taken = compose.slice_axes(build, x, {x.rank - 2: slice(length)}), length
    # The transform is linear, so its matrix is what it makes of each unit input.
    units = np.stack([np.eye(taken, dtype=np.complex64) * unit for unit in (1, 1j)[:parts]], 1)
    if inverse and one_sided:
        matrix = np.fft.irfft(units, length)[..., None]
    else:
        images = np.fft.ifft(units, length) if inverse else np.fft.fft(units, length)
        images = images[..., : length // 2 + 1] if one_sided else images
        matrix = np.stack([images.real, images.imag], -1)
    lead = compose.sizes_of(build, x)[:-2]
    rows = compose.reshape(build, x, [compose.size_product(build, lead), taken * parts])
    result = build(ops.BatchMatMul(), rows, build.like(x, matrix.reshape(taken * parts, -1)))
    return compose.reshape(build, result, [*lead, *matrix.shape[2:]])


@lowers("DFT")
def dft(
    build: Builder, node: OnnxNode, x: Value, given: Value | None = None, at: Value | None = None
) -> Value:
    axis = from_front(node.get("axis", -2) if at is None else known_int(at, "an axis"), x.rank)
    inverse, one_sided = bool(node["inverse"]), bool(node["onesided"])
    size = fixed(x.shape[axis], "a signal")
    usual = 2 * (size - 1) if inverse and one_sided else size
    length = usual if given is None else known_int(given, "a length")
    result = _transform(build, compose.move_axis(build, x, axis, -2), length, inverse, one_sided)
    return compose.move_axis(build, result, -2, axis)


@lowers("STFT")
def stft(
    build: Builder,
    node: OnnxNode,
    x: Value,
    step: Value,
    window: Value | None = None,
    given: Value | None = None,
) -> Value:
    x = build(ops.ExpandDims(2), x) if x.rank == 2 else x
    if given is not None:
        length = known_int(given, "a frame length")
    else:
        length = fixed(x.shape[1] if window is None else window.shape[0], "a frame")
    hop = compose.int32(build, as_scalar(build, step))
    slack = build(ops.Sub(), compose.scalar(build, compose.size_of(build, x, 1)), length)
    count = build(ops.Add(), build(ops.FloorDiv(), slack, hop), 1)
    starts = build(ops.ExpandDims(1), build(ops.Mul(), build(ops.Range(), 0, count, 1), hop))
    frames = build(ops.Gather(1), x, build(ops.Add(), starts, positions(build, length)))
    if window is not None:
        frames = build(ops.Mul(), frames, build(ops.ExpandDims(1), window))
    return _transform(build, frames, length, inverse=False, one_sided=bool(node["onesided"]))

"""Fourier transforms. A signal's last axis holds a real part, and perhaps an imaginary one."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import known_int
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.nn.complex_parts import Parts
from compiler_core.nn.dft import Fourier, frames
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import as_scalar, from_front, zeros_like
from compiler_core.ops import compose


def _transform(build: Builder, x: Value, length: int, inverse: bool, one_sided: bool) -> Value:
    """Along the last axis but one."""
    fourier = Fourier(build, prefers_matrix=True)
    is_real = fixed(x.shape[-1], "a signal") == 1
    if is_real:
        real = build(ops.Squeeze((-1,)), x)
        z = Parts(real, zeros_like(build, real))
    else:
        z = Parts(*build.node(ops.Unpack(-1, 2), [x]).outputs)
    if inverse and one_sided:
        return build(ops.ExpandDims(-1), fourier.irfft(z, length))
    if inverse:
        z = fourier.ifft(z, length)
    elif is_real:
        z = fourier.rfft(z.real, length) if one_sided else fourier.whole_rfft(z.real, length)
    else:
        z = fourier.fft(z, length)
    result = build(ops.Pack(-1), *z)
    if one_sided and not is_real:
        return compose.slice_axes(build, result, {result.rank - 2: slice(length // 2 + 1)})
    return result


@lowers("DFT")
def dft(
    build: Builder, node: OnnxNode, x: Value, given: Value | None = None, at: Value | None = None
) -> Value:
    axis = from_front(node.get("axis", -2) if at is None else known_int(at, "an axis"), x.rank)
    if axis == x.rank - 1:
        raise ShapeError("the last axis holds the parts of a number, and is not a signal")
    inverse, one_sided = bool(node["inverse"]), bool(node["onesided"])
    if given is not None:
        length = known_int(given, "a length")
    else:
        size = fixed(x.shape[axis], "a signal")
        length = 2 * (size - 1) if inverse and one_sided else size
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
    framed = frames(build, x, 1, length, compose.int32(build, as_scalar(build, step)))
    if window is not None:
        framed = build(ops.Mul(), framed, build(ops.ExpandDims(1), window))
    return _transform(build, framed, length, inverse=False, one_sided=bool(node["onesided"]))

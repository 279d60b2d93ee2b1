"""Complex arithmetic, on real and imaginary parts."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.tensorflow.lowerings.table import LOWERINGS, lowers, lowers_complex
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.complex_parts import Parts, joined, parts, without_identities
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import zeros_like
from compiler_core.ops import compose


def _product(b: Builder, x: Parts, y: Parts) -> Parts:
    def times(p: Value, q: Value) -> Value:
        return b(ops.Mul(), p, q)

    return Parts(
        b(ops.Sub(), times(x.real, y.real), times(x.imag, y.imag)),
        b(ops.Add(), times(x.real, y.imag), times(x.imag, y.real)),
    )


def _squared_magnitude(b: Builder, z: Parts) -> Value:
    return b(ops.Add(), *(b(ops.Square(), part) for part in z))


@lowers("Complex")
def make(b: Builder, node: TfNode, real: Value, imag: Value) -> Value:
    return joined(b, real, imag)


@lowers("Real", "Imag")
def part(b: Builder, node: TfNode, z: Value) -> Value:
    real, imag = parts(b, z)
    return b(ops.Identity(), real if node.op == "Real" else imag)


@lowers("ComplexAbs")
def magnitude(b: Builder, node: TfNode, z: Value) -> Value:
    if isinstance(without_identities(z).op, ops.Bitcast):
        return b(ops.Sqrt(), _squared_magnitude(b, parts(b, z)))
    return b(ops.ComplexAbs(), z)


@lowers("Angle")
def angle(b: Builder, node: TfNode, z: Value) -> Value:
    real, imag = parts(b, z)
    return b(ops.Atan2(), imag, real)


@lowers("Conj")
def conjugate(b: Builder, node: TfNode, z: Value) -> Value:
    real, imag = parts(b, z)
    return joined(b, real, b(ops.Neg(), imag))


@lowers("Cast")
def cast(b: Builder, node: TfNode, x: Value) -> Value:
    dtype = node.dtype("DstT")
    if dtype is not DType.COMPLEX64:
        return b(ops.Cast(dtype), x)
    real = compose.cast(b, x, DType.FLOAT32)
    return joined(b, real, zeros_like(b, real))


@lowers_complex("Cast")
def cast_complex(b: Builder, node: TfNode, z: Value) -> Value:
    dtype = node.dtype("DstT")
    if dtype is z.dtype:
        return z
    if dtype.numpy.kind in "cb":
        raise Unsupported(f"{z.dtype} to {dtype}")
    return b(ops.Cast(dtype), parts(b, z).real)


@lowers_complex("Mul")
def multiply(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return joined(b, *_product(b, parts(b, x), parts(b, y)))


@lowers_complex("Square")
def square(b: Builder, node: TfNode, z: Value) -> Value:
    return multiply(b, node, z, z)


@lowers_complex("Div", "RealDiv")
def divide(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    divisor = parts(b, y)
    scaled = _product(b, parts(b, x), Parts(divisor.real, b(ops.Neg(), divisor.imag)))
    norm = _squared_magnitude(b, divisor)
    return joined(b, *(b(ops.Div(), part, norm) for part in scaled))


@lowers_complex("Exp")
def exponential(b: Builder, node: TfNode, z: Value) -> Value:
    real, imag = parts(b, z)
    radius = b(ops.Exp(), real)
    return joined(b, *(b(ops.Mul(), radius, b(op, imag)) for op in (ops.Cos(), ops.Sin())))


@lowers_complex("Add", "AddV2", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "Select", "SelectV2")
@lowers_complex("Reshape", "Squeeze", "ExpandDims", "Transpose", "ConcatV2", "Pack", "Unpack")
@lowers_complex("Split", "SplitV", "Slice", "StridedSlice", "GatherV2", "GatherNd", "ReverseV2")
@lowers_complex("Pad", "PadV2", "MirrorPad", "Tile", "BroadcastTo", "Fill", "ZerosLike")
def each_part(b: Builder, node: TfNode, *inputs: Value) -> Sequence[Value]:
    """For operators that treat the two parts alike, and never mix them."""
    split = (parts(b, x) if x.dtype.numpy.kind == "c" else (x, x) for x in inputs)
    results = (LOWERINGS[node.op](b, node, *side) for side in zip(*split, strict=True))
    listed = ([result] if isinstance(result, Value) else result for result in results)
    return [joined(b, *pair) for pair in zip(*listed, strict=True)]


@lowers_complex("Shape")
def shape(b: Builder, node: TfNode, z: Value) -> Value:
    is_joined = isinstance(without_identities(z).op, ops.Bitcast)
    return b(ops.Shape(node.dtype("out_type")), parts(b, z).real if is_joined else z)

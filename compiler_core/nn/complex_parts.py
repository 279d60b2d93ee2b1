"""Complex tensors as real and imaginary parts: TFLite has few complex kernels."""

from typing import NamedTuple

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import broadcast_together


class Parts(NamedTuple):
    real: Value
    imag: Value


def joined(build: Builder, real: Value, imag: Value) -> Value:
    """A complex tensor. `parts` sees through it, so it costs nothing unless it is an output."""
    if real.dtype is not DType.FLOAT32:
        raise Unsupported("complex128 numbers")
    pairs = build(ops.Pack(-1), *broadcast_together(build, real, imag))
    return build(ops.Bitcast(DType.COMPLEX64), pairs)


def without_identities(z: Value) -> Value:
    while z.producer and isinstance(z.op, ops.Identity):
        z = z.producer.inputs[0]
    return z


def parts(build: Builder, z: Value) -> Parts:
    if z.known is not None:
        return Parts(build.constant(z.known.real.copy()), build.constant(z.known.imag.copy()))
    maker = without_identities(z).producer
    if maker and isinstance(maker.op, ops.Bitcast):
        pack = maker.inputs[0].producer
        if pack and pack.op == ops.Pack(z.rank):
            return Parts(*pack.inputs)
    return Parts(build(ops.Real(), z), build(ops.Imag(), z))

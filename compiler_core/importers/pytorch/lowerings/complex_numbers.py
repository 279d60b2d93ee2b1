"""Complex tensors, as their real and imaginary parts."""

from collections.abc import Callable
from typing import Any

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import typed
from compiler_core.importers.pytorch.lowerings.table import LOWERINGS, Lowering, lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.importers.pytorch.program import leaves, mapped
from compiler_core.importers.pytorch.schemas import Schema
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.complex_parts import Parts, joined, parts
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import zeros_like

# They move or sum elements, and so work on each part by itself.
_ON_EACH_PART = {
    "_to_copy", "_unsafe_view", "alias", "cat", "chunk", "clone", "contiguous", "detach", "expand",
    "flatten", "flip", "index", "index_select", "lift_fresh_copy", "mean", "movedim", "narrow",
    "neg", "permute", "repeat", "reshape", "resolve_conj", "roll", "select", "slice", "split",
    "split_with_sizes", "squeeze", "stack", "sum", "t", "to", "transpose", "unbind", "unflatten",
    "unsqueeze", "view",
}  # fmt: skip
# They read only sizes, or take complex tensors as they are.
_AS_THEY_ARE = {
    "_fft_c2c", "_fft_c2r", "_fft_r2c", "angle", "complex", "imag", "polar", "stft", "sym_numel",
    "sym_size", "view_as_complex", "view_as_real",
}  # fmt: skip


def _is_complex(argument: Any) -> bool:
    return isinstance(argument, complex) or getattr(argument, "dtype", None) is DType.COMPLEX64


def are_among(node: TorchNode, arguments: dict[str, Any]) -> bool:
    gives = any(meta and meta.dtype.is_complex for meta in node.metas)
    return gives or any(map(_is_complex, leaves(arguments)))


def lowering_for(schema: Schema, on_reals: Lowering | None) -> Callable[..., Any]:
    if on_reals and schema.name in _AS_THEY_ARE:
        return on_reals
    if schema.name in _OWN:
        return Lowering(_OWN[schema.name])
    if on_reals and schema.name in _ON_EACH_PART:
        return _on_each_part
    raise Unsupported("complex numbers")


def parts_of(build: Builder, z: Value | complex) -> Parts:
    if not isinstance(z, Value):
        return Parts(typed(build, z.real, DType.FLOAT32), typed(build, z.imag, DType.FLOAT32))
    if _is_complex(z):
        return parts(build, z)
    real = typed(build, z, DType.FLOAT32)
    return Parts(real, zeros_like(build, real))


def _on_each_part(
    build: Builder, node: TorchNode, schema: Schema, arguments: dict[str, Any]
) -> list[Value]:
    first, on_reals = schema.parameters[0], LOWERINGS[schema.name]

    def of_part(index: int) -> list[Value]:
        part = mapped(arguments[first], lambda z: parts_of(build, z)[index])
        return list(leaves(on_reals(build, node, schema, arguments | {first: part})))

    if not node.meta.dtype.is_complex:  # A cast, which drops the imaginary part.
        return of_part(0)
    return [joined(build, *pair) for pair in zip(of_part(0), of_part(1), strict=True)]


@lowers("complex")
def from_parts(build: Builder, node: TorchNode, real: Value, imag: Value) -> Value:
    return joined(build, real, imag)


@lowers("polar")
def polar(build: Builder, node: TorchNode, abs: Value, angle: Value) -> Value:
    return joined(
        build, *(build(ops.Mul(), abs, build(op, angle)) for op in (ops.Cos(), ops.Sin()))
    )


@lowers("view_as_complex")
def from_pairs(build: Builder, node: TorchNode, x: Value) -> Value:
    return joined(build, *build.node(ops.Unpack(-1, 2), [x]).outputs)


@lowers("view_as_real")
def to_pairs(build: Builder, node: TorchNode, x: Value) -> Value:
    return build(ops.Pack(-1), *parts(build, x))


@lowers("imag")
def imaginary_part(build: Builder, node: TorchNode, x: Value) -> Value:
    return parts(build, x).imag


@lowers("angle")
def angle(build: Builder, node: TorchNode, x: Value) -> Value:
    real, imag = parts_of(build, x)
    return build(ops.Atan2(), imag, real)


def _real_part(build: Builder, node: TorchNode, x: Value) -> Value:
    return parts(build, x).real


def _squared_size(build: Builder, z: Parts) -> Value:
    return build(ops.Add(), *(build(ops.Mul(), part, part) for part in z))


def _size(build: Builder, node: TorchNode, x: Value) -> Value:
    return build(ops.Sqrt(), _squared_size(build, parts(build, x)))


def _conjugate(build: Builder, node: TorchNode, x: Value) -> Value:
    real, imag = parts(build, x)
    return joined(build, real, build(ops.Neg(), imag))


def _exp(build: Builder, node: TorchNode, x: Value) -> Value:
    real, imag = parts(build, x)
    return polar(build, node, build(ops.Exp(), real), imag)


def _add(build: Builder, node: TorchNode, x: Value, other: Value | complex) -> Value:
    op = ops.Add() if node.name == "add" else ops.Sub()
    pairs = zip(parts_of(build, x), parts_of(build, other), strict=True)
    return joined(build, *(build(op, a, b) for a, b in pairs))


def _product(build: Builder, z: Parts, w: Parts) -> Parts:
    real = build(ops.Sub(), build(ops.Mul(), z.real, w.real), build(ops.Mul(), z.imag, w.imag))
    imag = build(ops.Add(), build(ops.Mul(), z.real, w.imag), build(ops.Mul(), z.imag, w.real))
    return Parts(real, imag)


def _multiply(build: Builder, node: TorchNode, x: Value, other: Any) -> Value:
    if _is_complex(x) and _is_complex(other):
        return joined(build, *_product(build, parts(build, x), parts_of(build, other)))
    z, factor = (x, other) if _is_complex(x) else (other, x)
    factor = typed(build, factor, DType.FLOAT32)
    return joined(build, *(build(ops.Mul(), part, factor) for part in parts_of(build, z)))


def _divide(build: Builder, node: TorchNode, x: Value, other: Any) -> Value:
    z = parts_of(build, x)
    if _is_complex(other):
        w = parts_of(build, other)
        z = _product(build, z, Parts(w.real, build(ops.Neg(), w.imag)))
        other = _squared_size(build, w)
    return joined(build, *(build(ops.Div(), part, typed(build, other, part.dtype)) for part in z))


_OWN: dict[str, Callable[..., Value]] = {
    "_conj": _conjugate,
    "abs": _size,
    "add": _add,
    "conj": _conjugate,
    "conj_physical": _conjugate,
    "div": _divide,
    "exp": _exp,
    "mul": _multiply,
    "real": _real_part,
    "sub": _add,
}

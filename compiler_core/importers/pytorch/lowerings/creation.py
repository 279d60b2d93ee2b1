"""Operators that make or fill a tensor. At fixed sizes, most are computed at compile time."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import (
    Operand,
    broadcast_like,
    dim_of,
    sizes_of,
    typed,
)
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import arranging
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar, combine, positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size
from compiler_core.ops.rules import is_never_negative

_FILLED = ("empty", "full", "ones", "zeros")


def _filled(build: Builder, node: TorchNode, sizes: Sequence[Size], value: Operand | None) -> Value:
    """An empty tensor holds zeros."""
    element = typed(build, float("ones" in node.name) if value is None else value, node.dtype)
    scalar = as_scalar(build, element)
    return build(ops.Fill(), compose.vector(build, sizes), scalar) if sizes else scalar


@lowers(*_FILLED, *(f"new_{name}" for name in _FILLED), "empty_strided", "empty_permuted")
def full(
    build: Builder,
    node: TorchNode,
    size: Sequence[Size],
    fill_value: Operand | None = None,
    x: Value | None = None,
    stride: Sequence[Size] = (),
    physical_layout: Sequence[int] = (),
) -> Value:
    return _filled(build, node, size, fill_value)


@lowers(*(f"{name}_like" for name in _FILLED), "zero")
def full_like(
    build: Builder, node: TorchNode, x: Value, fill_value: Operand | None = None
) -> Value:
    return _filled(build, node, sizes_of(build, x), fill_value)


@lowers("fill")
def fill(build: Builder, node: TorchNode, x: Value, value: Operand) -> Value:
    return _filled(build, node, sizes_of(build, x), value)


@lowers("copy")
def copy(build: Builder, node: TorchNode, x: Value, src: Operand) -> Value:
    return broadcast_like(build, src, x)


@lowers("scalar_tensor")
def scalar_tensor(build: Builder, node: TorchNode, s: Operand) -> Value:
    return typed(build, s, node.dtype)


@lowers("arange")
def arange(
    build: Builder, node: TorchNode, end: Operand, start: Operand = 0, step: Operand = 1
) -> Value:
    first, last = (_as_size(bound) for bound in (start, end))
    if step != 1 or first is None or last is None:
        is_whole = all(_as_size(bound) is not None for bound in (start, end, step))
        dtype = DType.INT32 if is_whole else DType.FLOAT32
        return arranging.arange(build, *(typed(build, x, dtype) for x in (start, end, step)))
    # Counting from 0 keeps the length a formula of the inputs' sizes.
    count = last if first == 0 else combine(build, ops.Sub(), last, first)
    if not is_never_negative(dim_of(count)) or (isinstance(count, Value) and count.content is None):
        count = combine(build, ops.Maximum(), count, 0)
    steps = positions(build, count)
    return steps if first == 0 else build(ops.Add(), steps, compose.scalar(build, first))


def _as_size(bound: Operand) -> Size | None:
    if isinstance(bound, Value):
        return bound if bound.dtype.is_integer else None
    return int(bound) if float(bound).is_integer() and abs(bound) < 2**31 else None


@lowers("prims.iota")
def iota(build: Builder, node: TorchNode, length: Size, start: Size, step: Size) -> Value:
    steps = build(ops.Mul(), positions(build, length), compose.scalar(build, step))
    return build(ops.Add(), steps, compose.scalar(build, start))


@lowers("linspace:default")
def linspace(build: Builder, node: TorchNode, start: Operand, end: Operand, steps: Size) -> Value:
    first, last, count = (typed(build, x, DType.FLOAT32) for x in (start, end, steps))
    gaps = build(ops.Maximum(), build(ops.Sub(), count, 1), 1)
    step = build(ops.Div(), build(ops.Sub(), last, first), gaps)
    numbers = typed(build, positions(build, steps), DType.FLOAT32)
    return build(ops.Add(), build(ops.Mul(), numbers, step), first)


@lowers("tril", "triu")
def triangle(build: Builder, node: TorchNode, x: Value, diagonal: Size) -> Value:
    return arranging.triangle(build, x, diagonal, upper=node.name == "triu")


@lowers("one_hot")
def one_hot(build: Builder, node: TorchNode, x: Value, num_classes: Size) -> Value:
    if num_classes == -1:
        raise Unsupported("no number of classes")
    depth = compose.scalar(build, num_classes)
    return build(ops.OneHot(), x, depth, build.ints(1), build.ints(0))

"""Pieces that several families of lowerings share."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Dim, DType, ShapeError, Trait, Value, unknown
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import from_front
from compiler_core.ops import compose
from compiler_core.ops.compose import Size
from compiler_core.ops.rules import holds_sizes

# A tensor, a computed size, or a number.
Operand: TypeAlias = Value | float
# One axis or several. None and [] stand for all.
Axes: TypeAlias = int | Sequence[int] | None


def typed(build: Builder, operand: Operand, dtype: DType) -> Value:
    if isinstance(operand, Value) and (operand.known is None or operand.dtype is dtype):
        return compose.cast(build, operand, dtype)
    with np.errstate(all="ignore"):
        elements = operand.known if isinstance(operand, Value) else operand
        return build.constant(np.asarray(elements).astype(dtype.numpy))


def number(operand: Operand, what: str) -> float:
    if isinstance(operand, Value):
        raise Unsupported(f"{what} computed at run time")
    return operand


def axes_of(x: Value, given: Axes) -> list[int]:
    """From the front. PyTorch lets a scalar have the axis 0, which it lacks."""
    listed = [given] if isinstance(given, int) else given or range(x.rank)
    return [from_front(axis, x.rank) for axis in listed] if x.rank else []


def per_axis(given: int | Sequence[Size], count: int, what: str) -> list[int]:
    """One number stands for all spatial axes."""
    listed = [given] if isinstance(given, int) else given
    numbers = [int(number(item, what)) for item in listed]
    if len(numbers) not in (1, count):
        raise ShapeError(f"{what} must be given for {count} axes, but is {numbers}")
    return numbers * (count // len(numbers))


def dim_of(size: Size) -> Dim:
    if isinstance(size, int):
        return size
    dim: Dim = unknown() if size.content is None else size.content.item()
    return dim


def size_of(build: Builder, x: Value, axis: int) -> Size:
    """Read from an input that has the same size, so that all who need it share one node."""
    dim = x.shape[axis]
    holder = next((value for value in build.graph.inputs if dim in value.shape), x)
    return compose.size_of(build, holder, holder.shape.index(dim))


def sizes_of(build: Builder, x: Value) -> list[Size]:
    return [size_of(build, x, axis) for axis in range(x.rank)]


def reshaped(build: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    return x if tuple(map(dim_of, sizes)) == x.shape else compose.reshape(build, x, sizes)


def broadcast(build: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """To exactly these sizes."""
    shape = tuple(map(dim_of, sizes))
    if (1,) * (len(shape) - x.rank) + x.shape == shape:
        return reshaped(build, x, sizes)
    return build(ops.BroadcastTo(), x, compose.vector(build, sizes))


def broadcast_like(build: Builder, operand: Operand, model: Value) -> Value:
    """In the model's type and shape. As in an assignment, leading axes of size 1 may be surplus."""
    x = typed(build, operand, model.dtype)
    if x.rank > model.rank:
        x = build(ops.Squeeze(tuple(range(x.rank - model.rank))), x)
    return broadcast(build, x, sizes_of(build, model))


def is_never_negative(indices: Value) -> bool:
    """Whether these integers are counted, found or known to be 0 or more."""
    if indices.content is not None:
        return (
            bool((indices.known >= 0).all()) if indices.known is not None else holds_sizes(indices)
        )
    if (node := indices.producer) is None:
        return indices.dtype in (DType.BOOL, DType.UINT8)
    if isinstance(node.op, ops.ArgExtreme | ops.Where):
        return True
    if isinstance(node.op, ops.TopK) and indices is node.outputs[1]:
        return True
    if isinstance(node.op, ops.Range):
        return is_never_negative(node.inputs[0]) and is_never_negative(node.inputs[2])
    if node.op.has(Trait.REARRANGES) or isinstance(node.op, ops.Cast):
        return is_never_negative(node.inputs[0])
    # One side must be known, so that the walk stays a single path.
    is_scaled = isinstance(node.op, ops.Add | ops.Mul) and node.inputs[1].content is not None
    return is_scaled and all(map(is_never_negative, node.inputs))

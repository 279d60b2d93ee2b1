"""Pieces that many type and shape rules share."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import zip_longest
from math import inf

import numpy as np

from compiler_core.ir import Array, Dim, Dims, DType, ShapeError, Symbol, Value, is_static, unknown
from compiler_core.ir.dims import broadcast_size

# For `symbolic_inputs`, on operators that take any number of inputs.
ALL_INPUTS = 2**31
_PICKING = ("Cast", "ExpandDims", "Gather", "Reshape", "Slice", "Squeeze", "StridedSlice")


class Activation(IntEnum):
    """A clamp fused into an operator. The numbers are TFLite's."""

    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3

    @property
    def bounds(self) -> tuple[float, float]:
        return ((-inf, inf), (0.0, inf), (-1.0, 1.0), (0.0, 6.0))[self]

    def apply(self, x: Array) -> Array:
        if self is Activation.NONE:
            return x
        low, high = self.bounds
        x = np.maximum(x, int(low))
        return x if high == inf else np.minimum(x, int(high))


class Padding(IntEnum):
    """The numbers are TFLite's."""

    SAME = 0
    VALID = 1


def require(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def require_rank(value: Value, rank: int, role: str) -> None:
    if value.rank != rank:
        raise ShapeError(f"the {role} must have rank {rank}, but is {value.type}")


def require_same_dtype(*values: Value) -> None:
    if any(value.dtype != values[0].dtype for value in values):
        raise ShapeError(f"the inputs differ in dtype: {', '.join(v.dtype for v in values[:8])}")


def same_dim(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two dimensions that must be equal."""
    if a != b and is_static((a, b)):
        raise ShapeError(f"{what} differ: {a} and {b}")
    return b if isinstance(b, int) else a


def same_shape(a: Dims, b: Dims, what: str) -> Dims:
    if len(a) != len(b):
        raise ShapeError(f"{what} differ in rank: {list(a)} and {list(b)}")
    return tuple(same_dim(x, y, what) for x, y in zip(a, b, strict=True))


def broadcast(a: Dims, b: Dims) -> Dims:
    result: list[Dim] = []
    for x, y in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if x == y or y == 1:
            result.append(x)
        elif x == 1:
            result.append(y)
        elif isinstance(x, Symbol) and isinstance(y, Symbol):
            result.append(broadcast_size(x, y))  # Either may turn out to be 1.
        elif is_static((x, y)):
            raise ShapeError(f"shapes {list(a)} and {list(b)} do not broadcast")
        else:
            result.append(x if isinstance(x, int) else y)
    return tuple(reversed(result))


def dims_in(value: Value, count: int | None = None, role: str = "shape") -> list[Dim]:
    """The integers that a shape-like tensor holds, flattened; unknown where they are not known."""
    if value.dtype not in (DType.INT32, DType.INT64):
        raise ShapeError(f"the {role} must be int32 or int64, not {value.dtype}")
    size = int(np.prod(value.shape)) if is_static(value.shape) else count
    if size is None:
        raise ShapeError(f"the length of the {role} must be known at compile time")
    if count is not None and size != count:
        raise ShapeError(f"the {role} must have {count} elements, but has {size}")
    if value.content is None:
        return _known_in_part(value, size)
    return [item if isinstance(item, Symbol) else int(item) for item in value.content.flat]


def _known_in_part(value: Value, size: int) -> list[Dim]:
    """A vector that is joined from known and computed pieces still tells the known ones."""
    if value.producer and value.rank == 1 and value.producer.op.name in ("Concat", "Pack"):
        dims: list[Dim] = []
        for piece in value.producer.inputs:
            count = int(np.prod(piece.shape)) if is_static(piece.shape) else 0
            dims += [unknown() for _ in range(count)] if piece.content is None else dims_in(piece)
        if len(dims) == size:
            return dims
    return [unknown() for _ in range(size)]


def is_never_negative(dim: Dim) -> bool:
    """Whether a size, or a sum of products of sizes, is sure to be 0 or more."""
    if isinstance(dim, int):
        return dim >= 0
    return all(factor > 0 and "-" not in "".join(names) for names, factor in dim.terms)


def holds_sizes(x: Value) -> bool:
    """Whether these are known integers or symbols that are sure to be 0 or more."""
    if x.content is None or not x.dtype.is_integer:
        return False
    if all(map(is_never_negative, x.content.ravel().tolist())):
        return True
    # `length - 2` may be negative, but not if it was read from a shape.
    while x.producer and x.producer.op.name in _PICKING:
        x = x.producer.inputs[0]
    return x.op is not None and x.op.name == "Shape"


def sizes(dims: Sequence[Dim], what: str) -> Dims:
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise ShapeError(f"{what} would have the negative size {list(dims)}")
    return tuple(dims)


def output_size(size: Dim, window: Dim, stride: int, dilation: int, padding: Padding) -> Dim:
    """How many positions a window takes along one axis."""
    require(stride > 0 and dilation > 0, "strides and dilations must be positive")
    if padding is Padding.SAME:
        return (size + (stride - 1)) // stride
    reach = (window - 1) * dilation + 1
    if isinstance(size, int) and isinstance(reach, int) and reach > size + 1:
        raise ShapeError(f"a window of {reach} does not fit into an input of size {size}")
    return (size - reach + stride) // stride


def replaced(dims: Dims, axis: int, *new: Dim) -> Dims:
    """`dims` with the one at `axis` replaced by any number of others."""
    return (*dims[:axis], *new, *dims[axis + 1 :])

"""Operators that read, change or build a shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler_core.ir import (
    Array,
    Builtin,
    Dim,
    Dims,
    DType,
    Op,
    TensorType,
    Trait,
    Value,
    is_static,
    product,
    unknown,
)
from compiler_core.ops.rules import (
    broadcast,
    dims_in,
    holds_sizes,
    require,
    require_same_dtype,
    same_dim,
    sizes,
)


@dataclass(frozen=True)
class Shape(Op):
    """The input's dimensions, as a vector."""

    out_type: DType = DType.INT32

    builtin = Builtin("SHAPE", "Shape")

    def infer(self, x: Value) -> TensorType:
        return TensorType(self.out_type, (x.rank,))

    def content_from_types(self, inputs: Sequence[Value]) -> Array:
        return np.array(inputs[0].shape, object)


@dataclass(frozen=True)
class Reshaping(Op):
    """The same elements in the same order, under another shape."""

    symbolic_inputs = 1
    traits = Trait.REARRANGES | Trait.COMMUTES_WITH_GAINS


class Reshape(Reshaping):
    """Takes the new shape as an input; one entry may be -1."""

    builtin = Builtin("RESHAPE", derived=("newShape",))

    def infer(self, x: Value, shape: Value) -> TensorType:
        wanted = dims_in(shape)
        mismatch = f"{x.type} cannot be reshaped to {wanted}"
        require(wanted.count(-1) <= 1, mismatch)
        stated = sizes([dim for dim in wanted if dim != -1], "the output")
        open_axes = [axis for axis, dim in enumerate(wanted) if not isinstance(dim, int)]
        if -1 in wanted:
            require(0 not in stated, mismatch)
            wanted[wanted.index(-1)] = _quotient(x.shape, stated)
        elif len(open_axes) == 1 and 0 not in stated:
            # The one open entry may even be -1 at run time; the element count decides.
            wanted[open_axes[0]] = _quotient(x.shape, [d for d in stated if isinstance(d, int)])
        before, after = product(x.shape), product(wanted)
        require(before == after or not is_static((before, after)), mismatch)
        return x.type.with_shape(wanted)

    def evaluate(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape.ravel())


def _quotient(dims: Dims, divisors: Sequence[Dim]) -> Dim:
    """Cancels equal symbols first: that stays exact where polynomial division would not."""
    remaining, rest = list(dims), []
    for divisor in divisors:
        if divisor in remaining:
            remaining.remove(divisor)
        else:
            rest.append(divisor)
    return product(remaining) // product(rest)


@dataclass(frozen=True)
class Squeeze(Reshaping):
    """Removes the given axes, each of size 1."""

    axes: tuple[int, ...]

    builtin = Builtin("SQUEEZE", "Squeeze")

    def infer(self, x: Value) -> TensorType:
        require(self.axes, "the axes to squeeze must be named")
        for axis in self.axes:
            same_dim(x.shape[axis], 1, "the squeezed axis and 1")
        return x.type.with_shape(dim for axis, dim in enumerate(x.shape) if axis not in self.axes)

    def evaluate(self, x: Array) -> Array:
        return x.squeeze(self.axes)


@dataclass(frozen=True)
class ExpandDims(Reshaping):
    """Inserts an axis of size 1."""

    axis: int

    builtin = Builtin("EXPAND_DIMS", operands={"axis": 1})
    added_axes = 1

    def infer(self, x: Value) -> TensorType:
        return x.type.with_shape((*x.shape[: self.axis], 1, *x.shape[self.axis :]))

    def evaluate(self, x: Array) -> Array:
        return np.expand_dims(x, self.axis)


@dataclass(frozen=True)
class Transpose(Op):
    """Output axis i is input axis perm[i]."""

    perm: tuple[int, ...]

    builtin = Builtin("TRANSPOSE", operands={"perm": 1})
    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def infer(self, x: Value) -> TensorType:
        valid = sorted(self.perm) == list(range(x.rank))
        require(valid, f"{list(self.perm)} is not a permutation of the axes of {x.type}")
        return x.type.with_shape(x.shape[axis] for axis in self.perm)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)


class BroadcastTo(Op):
    """Repeats the input to fill the given shape."""

    builtin = Builtin("BROADCAST_TO")
    traits = Trait.REARRANGES

    def infer(self, x: Value, shape: Value) -> TensorType:
        wanted = list(sizes(dims_in(shape), "the output"))
        require(x.rank <= len(wanted), f"{x.type} cannot be broadcast to {wanted}")
        for axis in range(-x.rank, 0):
            if isinstance(x.shape[axis], int) and x.shape[axis] != 1:
                wanted[axis] = same_dim(x.shape[axis], wanted[axis], "broadcast dimensions")
        return x.type.with_shape(wanted)

    def evaluate(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, tuple(shape))


class BroadcastArgs(Op):
    """The shape to which two shapes broadcast."""

    builtin = Builtin("BROADCAST_ARGS")
    symbolic_inputs = 2

    def infer(self, a: Value, b: Value) -> TensorType:
        require_same_dtype(a, b)
        return a.type.with_shape((len(broadcast(tuple(dims_in(a)), tuple(dims_in(b)))),))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.array(broadcast(tuple(a.tolist()), tuple(b.tolist())), object)


class Tile(Op):
    """Repeats the input a given number of times along each axis."""

    builtin = Builtin("TILE")
    traits = Trait.REARRANGES

    def infer(self, x: Value, multiples: Value) -> TensorType:
        counts = sizes(dims_in(multiples, x.rank, "multiples"), "the output")
        return x.type.with_shape(size * count for size, count in zip(x.shape, counts, strict=True))

    def evaluate(self, x: Array, multiples: Array) -> Array:
        return np.tile(x, multiples)


class Fill(Op):
    """A tensor of the given shape, with one scalar everywhere."""

    builtin = Builtin("FILL")

    def infer(self, shape: Value, scalar: Value) -> TensorType:
        require(scalar.rank == 0, f"the value must be a scalar, but is {scalar.type}")
        return scalar.type.with_shape(sizes(dims_in(shape), "the output"))

    def evaluate(self, shape: Array, scalar: Array) -> Array:
        return np.broadcast_to(scalar, tuple(shape))


class Range(Op):
    """start, start + delta, ... up to but without limit."""

    builtin = Builtin("RANGE")

    def infer(self, start: Value, limit: Value, delta: Value) -> TensorType:
        require_same_dtype(start, limit, delta)
        first, last, step = start.known, limit.known, delta.known
        if first is not None and last is not None and step is not None:
            require(step != 0 and np.isfinite([first, last, step]).all(), "the range never ends")
            return start.type.with_shape((_range_length(first, last, step),))
        if first == 0 and step == 1 and holds_sizes(limit):
            return start.type.with_shape(dims_in(limit, 1, "limit"))
        return start.type.with_shape((unknown(),))

    def evaluate(self, start: Array, limit: Array, delta: Array) -> Array:
        steps = np.arange(_range_length(start, limit, delta), dtype=start.dtype)
        return np.asarray(start.ravel() + delta.ravel() * steps)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    if start.dtype.kind == "f":
        return max(0, math.ceil(((limit - start) / delta).item()))
    return len(range(start.item(), limit.item(), delta.item()))


@dataclass(frozen=True)
class OneHot(Op):
    """`on` at each index along a new axis of size `depth`, and `off` elsewhere."""

    axis: int = -1

    builtin = Builtin("ONE_HOT", "OneHot")
    added_axes = 1

    def infer(self, indices: Value, depth: Value, on: Value, off: Value) -> TensorType:
        require_same_dtype(on, off)
        (size,), shape = sizes(dims_in(depth, 1, "depth"), "the output"), indices.shape
        return on.type.with_shape((*shape[: self.axis], size, *shape[self.axis :]))

    def evaluate(self, indices: Array, depth: Array, on: Array, off: Array) -> Array:
        hits = indices[..., None] == np.arange(depth.item())
        return np.asarray(np.where(np.moveaxis(hits, -1, self.axis), on.item(), off.item()))

"""Operators that pick elements."""

from dataclasses import dataclass

import numpy as np

from compiler_core.ir import Array, Builtin, Dim, Op, ShapeError, TensorType, Trait, Value, unknown
from compiler_core.ops.rules import dims_in, require, same_shape, sizes


class Slice(Op):
    """A box given by `begin` and `size`; a size of -1 reaches to the end."""

    builtin = Builtin("SLICE")
    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def infer(self, x: Value, begin: Value, size: Value) -> TensorType:
        starts, lengths = dims_in(begin, x.rank, "begin"), dims_in(size, x.rank, "size")
        shape = []
        for dim, start, length in zip(x.shape, starts, lengths, strict=True):
            kept = dim - start if length == -1 else length
            if isinstance(spare := dim - start - kept, int):
                require(spare >= 0, f"the slice reaches past the end of {x.type}")
            shape.append(kept)
        return x.type.with_shape(sizes(shape, "the slice"))

    def evaluate(self, x: Array, begin: Array, size: Array) -> Array:
        box = (slice(a, None if n == -1 else a + n) for a, n in zip(begin, size, strict=True))
        return np.asarray(x[tuple(box)], x.dtype)


@dataclass(frozen=True)
class StridedSlice(Op):
    """Python's x[begin:end:stride] on every axis. Bit i of a mask speaks of axis i."""

    begin_mask: int = 0
    end_mask: int = 0
    # Takes the single index `begin`, and drops the axis.
    shrink_axis_mask: int = 0

    builtin = Builtin("STRIDED_SLICE", "StridedSlice")
    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def infer(self, x: Value, begin: Value, end: Value, strides: Value) -> TensorType:
        bounds = [dims_in(value, x.rank, "slice bounds") for value in (begin, end, strides)]
        shape = []
        for axis, (size, first, last, step) in enumerate(zip(x.shape, *bounds, strict=True)):
            require(step != 0, "a stride is 0")
            if not self.shrink_axis_mask >> axis & 1:
                shape.append(_slice_length(size, self.slice_of(axis, first, last, step)))
            elif isinstance(size, int) and isinstance(first, int):
                require(-size <= first < size, f"index {first} is out of range for {x.type}")
        return x.type.with_shape(shape)

    def slice_of(self, axis: int, first: Dim, last: Dim, step: Dim) -> slice:
        return slice(
            None if self.begin_mask >> axis & 1 else first,
            None if self.end_mask >> axis & 1 else last,
            step,
        )

    def evaluate(self, x: Array, begin: Array, end: Array, strides: Array) -> Array:
        index = (
            first if self.shrink_axis_mask >> axis & 1 else self.slice_of(axis, first, last, step)
            for axis, (first, last, step) in enumerate(zip(begin, end, strides, strict=True))
        )
        return x[(*index, ...)]


def _slice_length(size: Dim, cut: slice) -> Dim:
    fixed = all(isinstance(part, int | None) for part in (cut.start, cut.stop, cut.step))
    if fixed and isinstance(size, int):
        return len(range(*cut.indices(size)))
    if isinstance(cut.step, int) and cut.stop in (None, size) and cut.start in (None, 0):
        forwards = cut.step > 0
        if forwards or (cut.start is None and cut.stop is None):
            return (size + (abs(cut.step) - 1)) // abs(cut.step)
    # Bounds are clamped to the size, so an open size leaves the length open.
    return unknown()


def _in_range(indices: Array, size: int) -> Array:
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        raise IndexError("an index is out of range")
    return indices


@dataclass(frozen=True)
class Gather(Op):
    """Picks along `axis`. The first `batch_dims` axes of the input and the indices pair up."""

    axis: int = 0
    batch_dims: int = 0

    builtin = Builtin("GATHER", "Gather")
    symbolic_inputs = 1
    traits = Trait.REARRANGES | Trait.TAKES_WEIGHTS

    def infer(self, x: Value, indices: Value) -> TensorType:
        paired = self.batch_dims
        require(indices.dtype.is_integer, f"the indices must be integers, not {indices.dtype}")
        require(0 <= paired <= min(self.axis, indices.rank), "batch_dims is out of range")
        batch = same_shape(x.shape[:paired], indices.shape[:paired], "the batch dimensions")
        between, after = x.shape[paired : self.axis], x.shape[self.axis + 1 :]
        return x.type.with_shape((*batch, *between, *indices.shape[paired:], *after))

    def evaluate(self, x: Array, indices: Array) -> Array:
        if not self.batch_dims:
            return np.asarray(x.take(_in_range(indices, x.shape[self.axis]), self.axis), x.dtype)
        if not len(x):
            raise IndexError("nothing to stack")
        inner = Gather(self.axis - 1, self.batch_dims - 1)
        return np.stack([inner.evaluate(*pair) for pair in zip(x, indices, strict=True)])


class GatherNd(Op):
    """The last axis of the indices holds coordinates into the input's leading axes."""

    builtin = Builtin("GATHER_ND")
    traits = Trait.REARRANGES

    def infer(self, x: Value, indices: Value) -> TensorType:
        depth = indices.shape[-1] if indices.rank else None
        if not isinstance(depth, int) or depth > x.rank:
            raise ShapeError(f"{indices.type} does not hold coordinates into {x.type}")
        return x.type.with_shape((*indices.shape[:-1], *x.shape[depth:]))

    def evaluate(self, x: Array, indices: Array) -> Array:
        axes = range(indices.shape[-1])
        return np.asarray(x[tuple(_in_range(indices[..., axis], x.shape[axis]) for axis in axes)])


class ScatterNd(Op):
    """Zeros of the given shape, with updates added at coordinates as GatherNd reads them."""

    builtin = Builtin("SCATTER_ND")

    def infer(self, indices: Value, updates: Value, shape: Value) -> TensorType:
        result = updates.type.with_shape(sizes(dims_in(shape), "the output"))
        picked = GatherNd().infer(Value(result), indices)
        same_shape(picked.shape, updates.shape, "the updates and the places that they fill")
        return result

    def evaluate(self, indices: Array, updates: Array, shape: Array) -> Array:
        result, axes = np.zeros(shape, updates.dtype), range(indices.shape[-1])
        np.add.at(result, tuple(_in_range(indices[..., a], shape[a]) for a in axes), updates)
        return result


@dataclass(frozen=True)
class ReverseSequence(Op):
    """For each index of `batch_dim`, reverses as many elements of `seq_dim` as its length says."""

    seq_dim: int
    batch_dim: int = 0

    builtin = Builtin("REVERSE_SEQUENCE", "ReverseSequence")
    traits = Trait.REARRANGES | Trait.FLOAT_ONLY

    def infer(self, x: Value, lengths: Value) -> TensorType:
        axes = {self.seq_dim, self.batch_dim} & set(range(x.rank))
        require(len(axes) == 2, f"the sequence and batch axes must be two axes of {x.type}")
        same_shape((x.shape[self.batch_dim],), lengths.shape, "the batch and the lengths")
        return x.type


@dataclass(frozen=True)
class Reverse(Op):
    """Reverses `axes`."""

    axes: tuple[int, ...]

    builtin = Builtin("REVERSE_V2", operands={"axes": 1})
    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def infer(self, x: Value) -> TensorType:
        return x.type

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axes)

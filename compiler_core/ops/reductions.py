"""Operators that combine or rank elements along axes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from compiler_core.ir import Array, Builtin, DType, Op, TensorType, Trait, Value
from compiler_core.ops.rules import dims_in, replaced, require, sizes


def _reducer(name: str) -> Builtin:
    return Builtin(name, "Reducer", operands={"axes": 1})


@dataclass(frozen=True)
class Reduce(Op):
    axes: tuple[int, ...]
    keep_dims: bool = False

    function: ClassVar[np.ufunc]

    def infer(self, x: Value) -> TensorType:
        return x.type.with_shape(
            1 if axis in self.axes else size
            for axis, size in enumerate(x.shape)
            if self.keep_dims or axis not in self.axes
        )

    def evaluate(self, x: Array) -> Array:
        if not x.size and self.function.identity is None:
            raise IndexError("nothing to reduce")
        return np.asarray(self.function.reduce(x, self.axes, keepdims=self.keep_dims))


class Sum(Reduce):
    """The sum over `axes`."""

    builtin, function = _reducer("SUM"), np.add
    traits = Trait.INTEGER_KERNEL


class Mean(Reduce):
    """The mean over `axes`; integers truncate towards zero."""

    builtin, function = _reducer("MEAN"), np.add
    traits = Trait.INTEGER_KERNEL

    def evaluate(self, x: Array) -> Array:
        return np.asarray(super().evaluate(x) / np.prod([x.shape[axis] for axis in self.axes]))


class ReduceProd(Reduce):
    """The product over `axes`."""

    builtin, function = _reducer("REDUCE_PROD"), np.multiply
    symbolic_inputs = 1
    traits = Trait.OVERFLOWS

    def evaluate(self, x: Array) -> Array:
        # NumPy reduces object arrays over one axis at a time only.
        if x.dtype == object and len(self.axes) != 1:
            raise IndexError("symbols on several axes")
        return super().evaluate(x)


class ReduceMax(Reduce):
    """The largest element over `axes`."""

    builtin, function = _reducer("REDUCE_MAX"), np.maximum
    traits = Trait.PICKS_EXTREME | Trait.EXACT


class ReduceMin(Reduce):
    """The smallest element over `axes`."""

    builtin, function = _reducer("REDUCE_MIN"), np.minimum
    traits = Trait.PICKS_EXTREME | Trait.EXACT


class ReduceAny(Reduce):
    """Whether any element over `axes` is true."""

    builtin, function = _reducer("REDUCE_ANY"), np.logical_or


class ReduceAll(Reduce):
    """Whether every element over `axes` is true."""

    builtin, function = _reducer("REDUCE_ALL"), np.logical_and


@dataclass(frozen=True)
class ArgExtreme(Op):
    axis: int
    output_type: DType = DType.INT64

    traits = Trait.DISCONTINUOUS | Trait.INTEGER_KERNEL | Trait.NO_INT16_KERNEL

    def infer(self, x: Value) -> TensorType:
        require(x.shape[self.axis] != 0, "the axis is empty")
        return TensorType(self.output_type, replaced(x.shape, self.axis))


class ArgMax(ArgExtreme):
    """The first index of the largest element along `axis`."""

    builtin = Builtin("ARG_MAX", "ArgMax", operands={"axis": 1})

    def evaluate(self, x: Array) -> Array:
        return np.asarray(x.argmax(self.axis))


class ArgMin(ArgExtreme):
    """The first index of the smallest element along `axis`."""

    builtin = Builtin("ARG_MIN", "ArgMin", operands={"axis": 1})

    def evaluate(self, x: Array) -> Array:
        return np.asarray(x.argmin(self.axis))


class TopK(Op):
    """The k largest elements along the last axis, in falling order, and their int32 indices."""

    builtin = Builtin("TOPK_V2")
    traits = Trait.DISCONTINUOUS

    def infer(self, x: Value, k: Value) -> list[TensorType]:
        require(x.rank > 0, "the input must have at least one axis")
        (count,), size = sizes(dims_in(k, 1, "k"), "the output"), x.shape[-1]
        if isinstance(count, int) and isinstance(size, int):
            require(count <= size, f"k is {count}, but the last axis has {size} elements")
        values = x.type.with_shape((*x.shape[:-1], count))
        return [values, values.with_dtype(DType.INT32)]


@dataclass(frozen=True)
class Cumsum(Op):
    """The running sum along `axis`."""

    axis: int
    exclusive: bool = False
    reverse: bool = False

    builtin = Builtin("CUMSUM", "Cumsum", operands={"axis": 1})

    def infer(self, x: Value) -> TensorType:
        return x.type

    def evaluate(self, x: Array) -> Array:
        along = np.moveaxis(x, self.axis, 0)[:: -1 if self.reverse else 1]
        sums = np.cumsum(along, 0)
        if self.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[:: -1 if self.reverse else 1], 0, self.axis)

"""Operators that join tensors along an axis, or take them apart."""

from dataclasses import dataclass

import numpy as np

from compiler_core.ir import Array, Builtin, Dim, Node, Op, TensorType, Trait, Value
from compiler_core.ops.rules import (
    ALL_INPUTS,
    dims_in,
    replaced,
    require,
    require_same_dtype,
    same_dim,
    same_shape,
    sizes,
)


@dataclass(frozen=True)
class Concat(Op):
    """Joins the inputs along an existing axis."""

    axis: int

    builtin = Builtin("CONCATENATION", "Concatenation")
    symbolic_inputs = ALL_INPUTS
    traits = Trait.JOINS

    def infer(self, *parts: Value) -> TensorType:
        require_same_dtype(*parts)
        shape = replaced(parts[0].shape, self.axis, 1)
        length: Dim = 0
        for part in parts:
            require(part.rank == len(shape), "the inputs differ in rank")
            shape = same_shape(shape, replaced(part.shape, self.axis, 1), "the other axes")
            length = length + part.shape[self.axis]
        return parts[0].type.with_shape(replaced(shape, self.axis, length))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Pack(Op):
    """Stacks inputs of one shape along a new axis."""

    axis: int = 0

    builtin = Builtin("PACK", "Pack", derived=("valuesCount",))
    symbolic_inputs = ALL_INPUTS
    added_axes = 1
    traits = Trait.JOINS

    def infer(self, *parts: Value) -> TensorType:
        require_same_dtype(*parts)
        shape = parts[0].shape
        for part in parts:
            shape = same_shape(shape, part.shape, "the inputs' shapes")
        return parts[0].type.with_shape((*shape[: self.axis], len(parts), *shape[self.axis :]))

    def evaluate(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)

    def derived_options(self, node: Node) -> dict[str, int]:
        return {"valuesCount": len(node.inputs)}


@dataclass(frozen=True)
class Unpack(Op):
    """The inverse of Pack."""

    axis: int
    num: int

    builtin = Builtin("UNPACK", "Unpack")
    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def infer(self, x: Value) -> list[TensorType]:
        same_dim(x.shape[self.axis], self.num, "the axis and the number of outputs")
        return [x.type.with_shape(replaced(x.shape, self.axis))] * self.num

    def evaluate(self, x: Array) -> list[Array]:
        return [part.squeeze(self.axis) for part in np.split(x, self.num, self.axis)]


@dataclass(frozen=True)
class Split(Op):
    """Cuts an axis into equal parts."""

    axis: int
    num_splits: int

    builtin = Builtin("SPLIT", "Split", operands={"axis": 0})
    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def infer(self, x: Value) -> list[TensorType]:
        size, count = x.shape[self.axis], self.num_splits
        even = count > 0 and (not isinstance(size, int) or size % count == 0)
        require(even, f"an axis of size {size} does not divide into {count} parts")
        return [x.type.with_shape(replaced(x.shape, self.axis, size // count))] * count

    def evaluate(self, x: Array) -> list[Array]:
        return np.split(x, self.num_splits, self.axis)


@dataclass(frozen=True)
class SplitV(Op):
    """Cuts an axis into parts of given sizes; one size may be -1."""

    axis: int
    num_splits: int

    builtin = Builtin("SPLIT_V", "SplitV", operands={"axis": 2})
    symbolic_inputs = 1
    traits = Trait.REARRANGES

    def infer(self, x: Value, lengths: Value) -> list[TensorType]:
        parts = _resolved(dims_in(lengths, self.num_splits, "sizes"), x.shape[self.axis])
        same_dim(sum(parts), x.shape[self.axis], "the sum of the sizes and the axis")
        shapes = [replaced(x.shape, self.axis, part) for part in sizes(parts, "a part")]
        return [x.type.with_shape(shape) for shape in shapes]

    def evaluate(self, x: Array, lengths: Array) -> list[Array]:
        parts = _resolved(lengths.tolist(), x.shape[self.axis])
        return np.split(x, np.cumsum(np.array(parts[:-1], int)), self.axis)


def _resolved(parts: list[Dim], total: Dim) -> list[Dim]:
    return [total - (sum(parts) + 1) if part == -1 else part for part in parts]

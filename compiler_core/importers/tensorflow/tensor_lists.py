"""TensorList and TensorArray. TFLite has neither, so a list is held as plain tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from compiler_core import ops
from compiler_core.ir import Builder, Dims, DType, Value
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import combine, crop_axes, excess, positions, zeros
from compiler_core.ops import compose
from compiler_core.ops.compose import Size, reshape, scalar, size_product, sizes_of
from compiler_core.ops.rules import dims_in, require

# Up to this length, reading a list at fixed positions takes it apart once.
_MAX_UNPACKED = 64


@dataclass(frozen=True, eq=False)
class Listed:
    """A list that has so far been written at fixed positions only."""

    dtype: DType
    # Whether writing past its end makes it longer.
    grows: bool
    length: Value
    # The shape of the zeros that an unwritten position holds, if the model says.
    blank: Value | None
    items: Mapping[int, Value] = field(default_factory=dict)

    @property
    def element(self) -> Dims | None:
        return next((item.shape for item in self.items.values()), None)

    def tensors(self) -> list[Value]:
        return [self.length, *self.items.values(), *([self.blank] if self.blank else [])]

    def with_tensors(self, tensors: Iterator[Value]) -> Listed:
        length, items = next(tensors), {index: next(tensors) for index in self.items}
        return replace(self, length=length, items=items, blank=next(tensors, None))

    def size(self, b: Builder) -> Value:
        return self.length

    def get(self, b: Builder, index: Value) -> Value:
        if index.known is not None and int(index.known) in self.items:
            return self.items[int(index.known)]
        return self.stacked(b).get(b, index)

    def set(self, b: Builder, index: Value, item: Value) -> TensorList:
        if index.known is None or self.length.known is None:
            return self.stacked(b, sizes_of(b, item)).set(b, index, item)
        position, length = int(index.known), int(self.length.known)
        require(position >= 0 and (self.grows or position < length), "the index is out of range")
        longer = b.ints(max(length, position + 1))
        return replace(self, length=longer, items={**self.items, position: item})

    def in_order(self) -> list[Value] | None:
        """The items, if there are any and every position has one."""
        is_full = self.items and self.length.known == len(self.items)
        return [self.items[index] for index in range(len(self.items))] if is_full else None

    def stacked(self, b: Builder, element: Sequence[Size] | None = None) -> Stacked:
        """`element` is the shape of the items to come, for a list that has none."""
        items = self.in_order()
        if items and len({item.shape for item in items}) == 1:
            return Stacked(self.grows, b(ops.Pack(), *items))
        if self.items:
            element = sizes_of(b, next(iter(self.items.values())))
        elif element is None:
            if self.blank is None:
                raise Unsupported("a list that is read before its elements have a known shape")
            element = [compose.element(b, self.blank, i) for i in range(len(dims_in(self.blank)))]
        result = Stacked(self.grows, zeros(b, [self.length, *element], self.dtype))
        return self._written(b, result)

    def ragged(self, b: Builder, rank: int) -> Stacked:
        stack = zeros(b, [self.length, *[0] * rank], self.dtype)
        shapes = zeros(b, [self.length, rank], DType.INT32)
        return self._written(b, Stacked(self.grows, stack, shapes))

    def _written(self, b: Builder, result: Stacked) -> Stacked:
        for index, item in self.items.items():
            result = result.set(b, b.ints(index), item)
        return result

    def stack(self, b: Builder) -> Value:
        items = self.in_order()
        return b(ops.Pack(), *items) if items else self.stacked(b).stack(b)

    def concat(self, b: Builder) -> Value:
        items = self.in_order()
        return b(ops.Concat(0), *items) if items else self.stacked(b).concat(b)


@dataclass(frozen=True, eq=False)
class Stacked:
    """A list as the rows of one tensor."""

    grows: bool
    rows: Value
    # Where items may differ in shape, rows are padded to the largest, and this has their shapes.
    shapes: Value | None = None
    _unpacked: list[Value] = field(default_factory=list, init=False)

    @property
    def element(self) -> Dims:
        return self.rows.shape[1:]

    def tensors(self) -> list[Value]:
        return [self.rows, *([self.shapes] if self.shapes else [])]

    def with_tensors(self, tensors: Iterator[Value]) -> Stacked:
        return Stacked(self.grows, *tensors)

    def size(self, b: Builder) -> Value:
        return scalar(b, sizes_of(b, self.rows)[0])

    def get(self, b: Builder, index: Value) -> Value:
        length = self.rows.shape[0]
        if self.shapes:
            row, shape = (b(ops.Gather(), tensor, index) for tensor in self.tensors())
            return b(ops.Slice(), row, b.ints([0] * row.rank), shape)
        if index.known is None or not isinstance(length, int) or length > _MAX_UNPACKED:
            return b(ops.Gather(), self.rows, index)
        require(0 <= index.known < length, "the index is out of range")
        if not self._unpacked:
            self._unpacked.extend(b.node(ops.Unpack(0, length), [self.rows]).outputs)
        return self._unpacked[int(index.known)]

    def set(self, b: Builder, index: Value, item: Value) -> Stacked:
        require(item.rank == len(self.element), "the list's elements differ in rank")
        if self.shapes is None and item.shape != self.element:
            return self.ragged(b, item.rank).set(b, index, item)
        grown = (
            self.resized(b, combine(b, ops.Add(), index, 1), shrink=False) if self.grows else self
        )
        if grown.shapes is None:
            return Stacked(self.grows, _with_row(b, grown.rows, index, item))
        pairs = zip(sizes_of(b, item), sizes_of(b, grown.rows)[1:], strict=True)
        margins = {axis: (0, excess(b, *pair)) for axis, pair in enumerate(pairs, 1)}
        rows = _with_row(b, padded(b, grown.rows, margins), index, item)
        shapes = _with_row(b, grown.shapes, index, compose.shape_of(b, item))
        return Stacked(self.grows, rows, shapes)

    def resized(self, b: Builder, length: Size, shrink: bool = True) -> Stacked:
        missing = excess(b, length, self.size(b))
        tensors = (padded(b, tensor, {0: (0, missing)}) for tensor in self.tensors())
        if shrink:
            tensors = (crop_axes(b, tensor, {0: (0, length)}) for tensor in tensors)
        return self.with_tensors(tensors)

    def stacked(self, b: Builder, element: Sequence[Size] | None = None) -> Stacked:
        return self

    def ragged(self, b: Builder, rank: int) -> Stacked:
        if self.shapes:
            return self
        length, *element = sizes_of(b, self.rows)
        each = reshape(b, compose.vector(b, element), [1, rank])
        return Stacked(self.grows, self.rows, b(ops.Tile(), each, compose.vector(b, [length, 1])))

    def stack(self, b: Builder) -> Value:
        return self.rows

    def concat(self, b: Builder) -> Value:
        require(self.rows.rank > 1, "scalars cannot be concatenated")
        length, longest, *rest = sizes_of(b, self.rows)
        joined = reshape(b, self.rows, [size_product(b, [length, longest]), *rest])
        if self.shapes is None:
            return joined
        is_filled = b(ops.Less(), positions(b, longest), crop_axes(b, self.shapes, {1: (0, 1)}))
        filled = b(ops.Where(), reshape(b, is_filled, [size_product(b, [length, longest])]))
        return b(ops.Gather(), joined, b(ops.Squeeze((1,)), filled))


TensorList: TypeAlias = Listed | Stacked


def _with_row(b: Builder, rows: Value, index: Value, row: Value) -> Value:
    if rows.type.is_static and rows.shape == (1, *row.shape):
        return b(ops.ExpandDims(0), row)
    start = compose.vector(b, [index, *[0] * row.rank])
    return b(ops.DynamicUpdateSlice(), rows, b(ops.ExpandDims(0), row), start)

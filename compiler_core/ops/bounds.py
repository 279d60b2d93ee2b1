"""The range of a tensor's elements, where the operators that compute it prove one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from math import isfinite, isnan
from typing import NamedTuple

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node, Trait, Value
from compiler_core.ops.rules import Activation, holds_sizes

# No axis is this long, and int32 can add two such sizes.
_LONGEST_AXIS = 2**30 - 1
_REACH = 24
# A larger constant is a table of weights, and not worth reading.
_MOST_ELEMENTS_READ = 2**22
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_ORDERINGS = (ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual)


class Bounds(NamedTuple):
    """No element lies outside these, and none is NaN. False and true count as 0 and 1."""

    low: float
    high: float

    @property
    def is_finite(self) -> bool:
        return isfinite(self.low) and isfinite(self.high)


def bounds_of(value: Value) -> Bounds | None:
    """None if it may hold any float."""
    return _Search().bounds(value, _REACH)


def truth_of(condition: Value) -> bool | None:
    """What a boolean tensor holds everywhere, if that is certain."""
    bounds = bounds_of(condition)
    return bool(bounds.low) if bounds and bounds.low == bounds.high else None


def is_at_least(value: Value, least: float) -> bool:
    return (bounds := bounds_of(value)) is not None and bounds.low >= least


@dataclass
class _Search:
    found: dict[Value, Bounds | None] = field(default_factory=dict)

    def bounds(self, value: Value, reach: int) -> Bounds | None:
        if value.type.quantization or not value.dtype.in_numpy:
            return None
        if value not in self.found:
            self.found[value] = _within_dtype(self._derived(value, reach), value.dtype)
        return self.found[value]

    def _derived(self, value: Value, reach: int) -> Bounds | None:
        if (known := value.known) is not None:
            if known.dtype.kind not in "biuf" or not 0 < known.size <= _MOST_ELEMENTS_READ:
                return None
            return Bounds(known.min().item(), known.max().item())
        if value.content is not None and holds_sizes(value):
            return Bounds(0, _LONGEST_AXIS)
        return self._of_node(value.producer, reach - 1) if value.producer and reach else None

    def _of_node(self, node: Node, reach: int) -> Bounds | None:
        op, inputs = node.op, node.inputs
        if op.has(Trait.REARRANGES):
            return self.bounds(inputs[0], reach)
        if isinstance(op, ops.ArgExtreme | ops.Where | ops.Shape):
            return Bounds(0, _LONGEST_AXIS)
        if isinstance(op, ops.Select | ops.Fill):
            return _union(self.bounds(x, reach) for x in inputs[1:])
        if isinstance(op, ops.Range | ops.DynamicUpdateSlice):
            return _union(self.bounds(x, reach) for x in inputs[:2])
        if op.has(Trait.JOINS):
            return _union(self.bounds(x, reach) for x in inputs)
        if not isinstance(op, ops.Binary | ops.Cast | ops.Cumsum | ops.LogicalNot):
            return None
        operands = []
        for x in inputs:
            if (bounds := self.bounds(x, reach)) is None:
                return None
            operands.append(bounds)
        return _computed(node, operands)


def _computed(node: Node, operands: list[Bounds]) -> Bounds | None:
    op, first = node.op, operands[0]
    corners = list(product(*operands))
    if getattr(op, "activation", Activation.NONE):
        return None
    if isinstance(op, (*_ORDERINGS, ops.LogicalAnd, ops.LogicalOr, ops.LogicalNot)):
        return _spanning(int(op.evaluate(*map(np.asarray, corner))) for corner in corners)
    if isinstance(op, ops.Equal | ops.NotEqual):
        are_apart = first.high < operands[1].low or operands[1].high < first.low
        return _spanning([isinstance(op, ops.NotEqual)]) if are_apart else None
    if not all(bounds.is_finite for bounds in operands):
        return None
    match op:
        case ops.Add():
            return _spanning(a + b for a, b in corners)
        case ops.Sub():
            return _spanning(a - b for a, b in corners)
        case ops.Mul():
            return _spanning(a * b for a, b in corners)
        case ops.Maximum() | ops.Minimum():
            return _spanning(map(max if isinstance(op, ops.Maximum) else min, corners))
        case ops.Cumsum():
            return _spanning([0, first.low * _LONGEST_AXIS, first.high * _LONGEST_AXIS])
        case ops.Cast() if op.to.is_float:
            return first
        case ops.Cast() if op.to.is_integer:
            return _spanning(map(int, first))
    return None


def _within_dtype(bounds: Bounds | None, dtype: DType) -> Bounds | None:
    """What overflows may be anything."""
    if dtype is DType.BOOL:
        return bounds or Bounds(0, 1)
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        fits = bounds and limits.min <= bounds.low and bounds.high <= limits.max
        return bounds if fits else Bounds(limits.min, limits.max)
    if bounds is None or dtype is not DType.FLOAT32:
        return None
    if any(isnan(end) or (isfinite(end) and abs(end) > _LARGEST_FLOAT) for end in bounds):
        return None
    return Bounds(float(np.float32(bounds.low)), float(np.float32(bounds.high)))


def _spanning(numbers: Iterable[float]) -> Bounds:
    listed = list(numbers)
    return Bounds(min(listed), max(listed))


def _union(parts: Iterable[Bounds | None]) -> Bounds | None:
    ends: list[float] = []
    for part in parts:
        if part is None:
            return None
        ends += part
    return _spanning(ends)

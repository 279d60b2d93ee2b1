"""Inputs for a model that came without samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Dim, DType, Graph, Node, Signature, Value
from compiler_core.running import CannotRun, Tensors

Sizes = dict[Dim, int]


@dataclass(frozen=True)
class Recipe:
    label: str
    floats: tuple[float, float]
    # For integers that are neither quantized nor indices; both ends included.
    integers: tuple[int, int]


# Centred data, fractions and pixels come first. The rest are for models that refuse those, or
# whose outputs they do not move.
RECIPES = (
    Recipe("uniform in [-2, 2]", (-2, 2), (0, 9)),
    Recipe("uniform in [0, 1]", (0, 1), (0, 1)),
    Recipe("uniform in [0, 255]", (0, 255), (0, 255)),
    Recipe("uniform in [-30, 30]", (-30, 30), (-9, 9)),
    Recipe("uniform in [0.5, 1]", (0.5, 1), (1, 3)),
    Recipe("uniform in [-10, 0]", (-10, 0), (1, 1)),
    Recipe("uniform in [-0.1, 0.1]", (-0.1, 0.1), (0, 0)),
)

_LENGTHS = (32, 64, 8, 5, 96, 128, 224, 256, 512, 3, 2, 1, 2048, 16000)
# The most that an input's open dimensions may multiply its size by.
_MAX_GROWTH = 2**20
_MAX_ELEMENTS = 2**30
_KEEPS_ELEMENTS = (
    ops.Reshaping,
    ops.Identity,
    ops.Cast,
    ops.Transpose,
    ops.Slice,
    ops.StridedSlice,
)


def size_choices(signature: Signature) -> Iterator[Sizes]:
    """Sizes for the open dimensions, likeliest first."""
    axes: dict[Dim, int] = {}
    for value in signature.graph.inputs:
        for axis, dim in enumerate(value.shape):
            if not isinstance(dim, int):
                axes.setdefault(dim, axis)
    choices = []
    # Unequal sides catch swapped axes. Then equal ones, and last a first axis that is no batch.
    # A size that occurs in the graph may be one that an open dimension has to match.
    fixed = (
        d for node in signature.graph for v in node.inputs for d in v.shape if isinstance(d, int)
    )
    lengths = [*_LENGTHS, *islice((d for d in dict.fromkeys(fixed) if d and d not in _LENGTHS), 12)]
    for length in lengths:
        for batch in (1, 2):
            choices.append({d: length * min(a, 2) or batch for d, a in axes.items()})
            choices.append({d: length if a else batch for d, a in axes.items()})
    choices += [dict.fromkeys(axes, length) for length in lengths]
    for choice in {tuple(choice.values()): choice for choice in choices}.values():
        growth = (math.prod(choice.get(dim, 1) for dim in v.shape) for v in signature.graph.inputs)
        if max(growth, default=1) <= _MAX_GROWTH:
            yield choice


class InputMaker:
    def __init__(self, signature: Signature) -> None:
        self._inputs = signature.input_values
        self._bounds = _index_bounds(signature.graph)
        self._made = 0
        self._random = np.random.default_rng(0)

    def make(self, recipe: Recipe, sizes: Sizes) -> Tensors:
        self._made += 1
        return {name: np.asarray(self._tensor(name, recipe, sizes)) for name in self._inputs}

    def _tensor(self, name: str, recipe: Recipe, sizes: Sizes) -> Array:
        value, random = self._inputs[name], self._random
        shape = [dim if isinstance(dim, int) else sizes[dim] for dim in value.shape]
        if value.dtype is DType.STRING:
            return random.integers(0, 100, shape).astype(bytes)
        if not value.dtype.in_numpy:
            raise CannotRun(f"no {value.dtype} values can be made up for the input {name!r}")
        dtype = value.dtype.numpy
        if math.prod(shape) > _MAX_ELEMENTS:
            raise CannotRun(f"the input {name!r} would have {math.prod(shape):,} elements")
        if math.prod(shape) == 1 and (numbers := _compared_with(value)) and self._made % 3:
            return np.full(shape, numbers[self._made % len(numbers)].item(), dtype)
        if dtype.kind == "b":
            return np.asarray(random.random(shape) < 0.5)
        if (bound := self._bounds.get(value)) is not None:
            top = min(bound, np.iinfo(dtype).max + 1) if dtype.kind in "iu" else bound
            return random.integers(0, top, shape).astype(dtype)
        if dtype.kind in "fc":
            real = random.uniform(*recipe.floats, shape)
            return (real + 1j * random.random(shape) if dtype.kind == "c" else real).astype(dtype)
        limits = np.iinfo(dtype)
        is_signal = value.type.quantization or dtype.itemsize <= 2
        low, high = (limits.min, limits.max) if is_signal else recipe.integers
        return random.integers(max(low, limits.min), high, shape, dtype, endpoint=True)


def _index_bounds(graph: Graph) -> dict[Value, int]:
    """For tensors whose elements end up as indices, the size of the smallest thing they index."""
    bounds: dict[Value, int] = {}
    for node in reversed(graph.ordered()):
        picks = isinstance(node.op, ops.Gather | ops.GatherNd | ops.OneHot | ops.Shape)
        later = [bounds[output] for output in node.outputs if output in bounds]
        for position, value in enumerate(node.inputs):
            found = [n for n in _indexed_sizes(node, position) if isinstance(n, int) and n > 0]
            counts = value.dtype.is_integer and value.type.quantization is None and not picks
            if counts or (position == 0 and isinstance(node.op, _KEEPS_ELEMENTS)):
                found += later
            if found:
                bounds[value] = min(*found, bounds.get(value, found[0]))
    return bounds


def _compared_with(value: Value) -> list[Array]:
    """The numbers that an integer input is tested for, as a sample rate is."""
    tests = (user for user in value.users if isinstance(user.op, ops.Equal | ops.NotEqual))
    numbers = [other.known for test in tests for other in test.inputs if other.known is not None]
    return [number for number in numbers if number.size == 1] if value.dtype.is_integer else []


def _indexed_sizes(node: Node, position: int) -> list[Dim]:
    if isinstance(node.op, ops.Gather) and position == 1:
        return [node.inputs[0].shape[node.op.axis]]
    if isinstance(node.op, ops.GatherNd) and position == 1:
        depth = node.inputs[1].shape[-1]
        return list(node.inputs[0].shape[:depth]) if isinstance(depth, int) else []
    if isinstance(node.op, ops.OneHot) and position == 0:
        return [node.output.shape[node.op.axis]]
    if (node.op.name, position) in (("EMBEDDING_LOOKUP", 0), ("GATHER", 1)):
        return list(node.inputs[1 - position].shape[:1])
    return []

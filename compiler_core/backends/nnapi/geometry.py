"""Shapes and slices as plain numbers, for appenders and host kernels alike."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.operands import aligned
from compiler_core.ir import Array, Node, Quantization, TensorType, Value

Shape = tuple[int, ...]
# The indices that a slice takes on each axis.
Box = list[range]

MAX_RANK = 4
SLICING = (ops.Slice, ops.StridedSlice, ops.Reverse, ops.Split, ops.SplitV, ops.Unpack)


class Unsupported(Exception):
    """Why a node cannot take some form. Users read it."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def shape_of(value: Value | TensorType) -> Shape:
    type = value.type if isinstance(value, Value) else value
    require(type.is_static, "its shape depends on the data")
    return tuple(dim for dim in type.shape if isinstance(dim, int))


def size_of(value: Value) -> int:
    return math.prod(shape_of(value))


def constant(value: Value, role: str) -> Array:
    if value.data is None:
        raise Unsupported(f"the {role} must be constant")
    return value.data


def fused_as(clamp: ops.Clamp) -> ops.Activation:
    return next(activation for activation in ops.Activation if activation.bounds == clamp.bounds)


def around(shape: Shape, axis: int) -> Shape:
    """The shape as [before, axis, after]."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def merge_broadcast(output: Shape, inputs: Sequence[Shape]) -> list[Shape]:
    """The output's and the inputs' shapes, with neighbours that broadcast alike made one axis."""
    columns = zip(output, *(aligned(shape, len(output)) for shape in inputs), strict=True)
    runs = groupby((c for c in columns if c[0] != 1), key=lambda c: [size == 1 for size in c])
    merged = [[math.prod(sizes) for sizes in zip(*run, strict=True)] for _, run in runs]
    return [tuple(column[i] for column in merged) or (1,) for i in range(len(inputs) + 1)]


def merge_transpose(shape: Shape, perm: Sequence[int]) -> tuple[Shape, Shape]:
    """The same move on fewer axes: none of size 1, and one for neighbours that stay together."""
    kept = [axis for axis in range(len(shape)) if shape[axis] != 1]
    runs: list[list[int]] = []
    for axis in (kept.index(axis) for axis in perm if shape[axis] != 1):
        if runs and runs[-1][-1] == axis - 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = sorted(runs)
    sizes = tuple(math.prod(shape[kept[axis]] for axis in run) for run in before)
    return sizes or (1,), tuple(before.index(run) for run in runs) or (0,)


def boxes(node: Node) -> list[Box]:
    """What each output of a slicing operator takes from its input."""
    op, shape = node.op, shape_of(node.inputs[0])
    whole = [range(size) for size in shape]
    if isinstance(op, ops.Reverse):
        return [[span[::-1] if axis in op.axes else span for axis, span in enumerate(whole)]]
    if isinstance(op, ops.Split | ops.SplitV | ops.Unpack):
        sizes = [1 if isinstance(op, ops.Unpack) else shape_of(y)[op.axis] for y in node.outputs]
        return [
            [*whole[: op.axis], range(end - size, end), *whole[op.axis + 1 :]]
            for size, end in zip(sizes, accumulate(sizes), strict=True)
        ]
    bounds = [constant(value, "slice's bounds").tolist() for value in node.inputs[1:]]
    if not isinstance(op, ops.StridedSlice):
        spans = zip(bounds[0], shape_of(node.output), strict=True)
        return [[range(start, start + size) for start, size in spans]]
    return [
        [
            range(span[first], span[first] + 1)
            if op.shrink_axis_mask >> axis & 1
            else span[op.slice_of(axis, first, last, step)]
            for axis, (span, first, last, step) in enumerate(zip(whole, *bounds, strict=True))
        ]
    ]


def dequantized(array: Array, quantization: Quantization | None) -> Array:
    if quantization is None:
        return array.astype(np.float32)
    shape = [-1 if axis == quantization.axis else 1 for axis in range(array.ndim)]
    shape = shape if quantization.per_channel else []
    zero_points = np.resize(quantization.zero_points, len(quantization.scales)).reshape(shape)
    return np.asarray((array - zero_points) * np.reshape(quantization.scales, shape), np.float32)

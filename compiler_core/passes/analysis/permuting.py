"""Operators that do not care about the order of their axes, restated for another order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Dims, Node, Op, Operand, Value
from compiler_core.passes.analysis.regions import is_elementwise

Perm = tuple[int, ...]

# Their inputs after the first hold one entry for each axis; PadV2 also has a scalar.
_PER_AXIS = (ops.Pad, ops.PadV2, ops.MirrorPad, ops.Slice, ops.StridedSlice, ops.Tile)
# With the channels last, kernels would work through such groups a few elements at a time.
_NARROW_GROUPS = range(8)


def inverse(perm: Perm) -> Perm:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def composed(first: Perm, second: Perm) -> Perm:
    return tuple(first[axis] for axis in second)


def moves_data(shape: Dims, perm: Perm) -> bool:
    axes = [axis for axis in perm if shape[axis] != 1]
    return axes != sorted(axes)


def permutable_operands(node: Node, perm: Perm) -> Sequence[Value] | None:
    """The inputs whose axes follow the result's, if the operator works in any order of them."""
    op, settings = node.op, node.inputs[1:]
    if is_elementwise(node) or isinstance(op, ops.Concat):
        return node.inputs
    if not node.inputs or node.inputs[0].rank != len(perm):
        return None
    if isinstance(op, ops.RotaryEmbedding):
        return node.inputs if perm[-1] == len(perm) - 1 else None
    if isinstance(op, ops.CacheUpdate):
        return node.inputs[:2] if perm[0] == 0 or not node.inputs[2].rank else None
    if isinstance(op, _PER_AXIS):
        fits = all(value.data is not None for value in settings)
    elif isinstance(op, ops.Gather):
        fits = not op.batch_dims and settings[0].rank == 1
    elif isinstance(op, ops.AlongLastAxis):
        fits = perm[-1] == len(perm) - 1
    elif isinstance(op, ops.GroupNorm):
        fits = perm[0] == 0 and node.output.shape[op.axis] // op.groups not in _NARROW_GROUPS
    elif isinstance(op, ops.LayerNorm | ops.RmsNorm):
        fits = True
    elif isinstance(op, ops.Reduce):  # Integer kernels round differently for different axes.
        fits = node.output.type.quantization is None
    else:
        fits = isinstance(op, ops.Split | ops.SplitV | ops.Reverse | ops.Cumsum)
    return node.inputs[:1] if fits else None


def permuted(node: Node, perm: Perm, inner: Sequence[Value]) -> tuple[Op, list[Operand]]:
    """The operator and inputs that give, for each result y, the x with transpose(x, perm) = y."""
    op, back = node.op, list(inverse(perm))
    rest: list[Operand] = [*node.inputs[len(inner) :]]
    if isinstance(op, _PER_AXIS):
        for position, value in enumerate(node.inputs[1 : 2 if isinstance(op, ops.PadV2) else None]):
            rest[position] = np.asarray(value.data)[back]
    match op:
        case ops.StridedSlice():
            masks = (op.begin_mask, op.end_mask)
            op = ops.StridedSlice(
                *(sum((mask >> axis & 1) << to for axis, to in enumerate(perm)) for mask in masks)
            )
        case ops.Reduce() | ops.Reverse() | ops.LayerNorm() | ops.RmsNorm():
            op = replace(op, axes=tuple(perm[axis] for axis in op.axes))
        case ops.Concat() | ops.Split() | ops.SplitV() | ops.Gather() | ops.Cumsum():
            op = replace(op, axis=perm[op.axis])
        case ops.GroupNorm() | ops.CacheUpdate():
            op = replace(op, axis=perm[op.axis])
    return op, [*inner, *rest]

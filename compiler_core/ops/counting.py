"""Integer tensors that count 0, 1, 2, ... along one axis, as positions do."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Dims, DType, Node, Value, product


def counting_axis(value: Value) -> int | None:
    """The axis on which each element equals its own index, if it is certain that there is one."""
    if not value.dtype.is_integer or value.type.quantization:
        return None
    if (known := value.known) is not None:
        long_axes = (axis for axis, size in enumerate(known.shape) if size > 1)
        return next((axis for axis in long_axes if _counts_along(known, axis)), None)
    if (node := value.producer) is None or not node.inputs:
        return None
    x = node.inputs[0]
    if isinstance(node.op, ops.Range):
        return 0 if x.known == 0 and node.inputs[2].known == 1 else None
    if not (_is_wide_cast(node) or isinstance(node.op, ops.Reshaping | ops.BroadcastTo)):
        return None
    if (axis := counting_axis(x)) is None:
        return None
    if isinstance(node.op, ops.Reshaping):
        return _same_axis(axis, x.shape, value.shape)
    moved = axis + value.rank - x.rank
    return moved if value.shape[moved] == x.shape[axis] else None


def _counts_along(known: Array, axis: int) -> bool:
    return bool((np.moveaxis(known, axis, -1) == np.arange(known.shape[axis])).all())


def _same_axis(axis: int, before: Dims, after: Dims) -> int | None:
    """Where an axis is after a reshape that only adds or drops axes of size 1."""
    old, new = ([at for at, size in enumerate(shape) if size != 1] for shape in (before, after))
    if axis not in old or [before[at] for at in old] != [after[at] for at in new]:
        return None
    return new[old.index(axis)]


def is_run(indices: Value) -> bool:
    """Whether, read in a row, each is certain to be one more than the one before."""
    if indices.known is not None:
        return bool(indices.known.size and (np.diff(indices.known.ravel()) == 1).all())
    if product(indices.shape) == 1:
        return True
    if (node := indices.producer) is None:
        return False
    if isinstance(node.op, ops.Range):
        return bool(node.inputs[2].known == 1)
    if node.op == ops.Add():
        orders = node.inputs, node.inputs[::-1]
        return any(product(start.shape) == 1 and is_run(steps) for start, steps in orders)
    return (_is_wide_cast(node) or isinstance(node.op, ops.Reshaping)) and is_run(node.inputs[0])


def _is_wide_cast(node: Node) -> bool:
    """From one integer type to another that holds any position."""
    if not isinstance(node.op, ops.Cast) or not node.inputs[0].dtype.is_integer:
        return False
    return node.op.to in (DType.INT32, DType.INT64)

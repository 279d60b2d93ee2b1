"""NNAPI has no int64. It is narrowed only where the values are known to fit."""

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import SLICING
from compiler_core.ir import DType, Node, Operand, Value
from compiler_core.rewrite import Declined, Rewriter, rule

_INT32 = np.iinfo(np.int32)


def _narrow(value: Value) -> Operand | None:
    """The same numbers in int32, if that is safe."""
    if value.dtype is not DType.INT64:
        return None
    if value.data is not None:
        narrowed = value.data.astype(np.int32)
        return narrowed if np.array_equal(narrowed, value.data) else None
    if value.producer and isinstance(value.op, ops.Cast):
        (x,) = value.producer.inputs
        return x if x.dtype is DType.INT32 else None
    return None


@rule(ops.ArgExtreme)
def narrow_arg_extreme(node: Node, edit: Rewriter) -> Declined | None:
    """An index fits in int32; the host widens it if anything still needs that."""
    assert isinstance(node.op, ops.ArgExtreme)
    if node.output.dtype is DType.INT64:
        narrow = edit(replace(node.op, output_type=DType.INT32), node.inputs[0])
        edit.replace(node.output, edit(ops.Cast(DType.INT64), narrow))
    return None


@rule(ops.Gather, ops.GatherNd)
def narrow_indices(node: Node, edit: Rewriter) -> Declined | None:
    """Valid indices fit in int32. The others are clamped, so that they stay invalid."""
    table, indices = node.inputs
    if indices.dtype is DType.INT32:
        return None
    narrow = _narrow(indices)
    if narrow is None:
        if indices.dtype is DType.INT64:
            indices = edit(ops.Maximum(), indices, edit.like(indices, _INT32.min))
            indices = edit(ops.Minimum(), indices, edit.like(indices, _INT32.max))
        narrow = edit(ops.Cast(DType.INT32), indices)
    edit.rebuild(node, inputs=[table, narrow])
    return None


@rule(
    *(ops.Cast, ops.Comparison, ops.Maximum, ops.Minimum, ops.Concat, ops.Pack, ops.Select),
    *(ops.Reshaping, ops.Transpose, ops.Gather, ops.ReduceMax, ops.ReduceMin, *SLICING),
)
def narrow_widened(node: Node, edit: Rewriter) -> Declined | None:
    """An operator that cannot overflow works on widened values before they are widened."""
    has_parameters = isinstance(node.op, (ops.Reshaping, ops.Gather, *SLICING))
    count = 1 if has_parameters else len(node.inputs)
    wide = [value for value in node.inputs[:count] if value.dtype is DType.INT64]
    narrow = {value: found for value in wide if (found := _narrow(value)) is not None}
    if not wide or narrow.keys() != set(wide):
        return None
    inputs = [narrow.get(value, value) for value in node.inputs[:count]]
    if node.op == ops.Cast(DType.INT32) and isinstance(inputs[0], Value):
        edit.replace(node.output, inputs[0])
        return None
    results = edit.node(node.op, [*inputs, *node.inputs[count:]]).outputs
    for old, new in zip(node.outputs, results, strict=True):
        edit.replace(old, new if new.dtype is old.dtype else edit(ops.Cast(old.dtype), new))
    return None

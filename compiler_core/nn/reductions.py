"""Combining and ranking elements along axes. Negative axes count from the end."""

from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.sizes import from_front
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

_ON_BOOLS: dict[type[ops.Reduce], type[ops.Reduce]] = {
    ops.ReduceMax: ops.ReduceAny,
    ops.ReduceMin: ops.ReduceAll,
}


def reduced(
    build: Builder, kind: type[ops.Reduce], x: Value, axes: Sequence[int], keep_dims: bool = False
) -> Value:
    """Over no axes it is x."""
    if x.dtype is DType.BOOL:
        kind = _ON_BOOLS.get(kind, kind)
    return build(kind(tuple(axes), keep_dims), x) if axes else x


def log_sum_exp(build: Builder, x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    if not axes:
        return x
    # The shift is finite, so that a row of infinities gives infinity and not NaN.
    largest = float(np.finfo(np.float32).max)
    peak = reduced(build, ops.ReduceMax, x, axes, keep_dims=True)
    shift = build(ops.Minimum(), build(ops.Maximum(), peak, -largest), largest)
    powers = build(ops.Exp(), build(ops.Sub(), x, shift))
    total = reduced(build, ops.Sum, powers, axes, keep_dims)
    return build(ops.Add(), build(ops.Log(), total), compose.reshape_like(build, shift, total))


def arg_extreme(
    build: Builder,
    x: Value,
    axis: int,
    *,
    largest: bool = True,
    keep_dims: bool = False,
    last_of_ties: bool = False,
) -> Value:
    """The int64 index of the largest or the smallest element."""
    axis = from_front(axis, x.rank)
    op = ops.ArgMax(axis) if largest else ops.ArgMin(axis)
    if last_of_ties:
        size = compose.scalar(build, compose.size_of(build, x, axis))
        last = build(ops.Sub(), compose.cast(build, size, DType.INT64), 1)
        index = build(ops.Sub(), last, build(op, build(ops.Reverse((axis,)), x)))
    else:
        index = build(op, x)
    return build(ops.ExpandDims(axis), index) if keep_dims else index


def top_k(
    build: Builder,
    x: Value,
    k: Size,
    axis: int = -1,
    largest: bool = True,
    index_type: DType = DType.INT64,
) -> list[Value]:
    """The k largest or smallest elements in order, and their indices. Ties keep their order.

    With the axis's size for k, it sorts.
    """
    axis = from_front(axis, x.rank)
    rows = compose.move_axis(build, x, axis, -1)
    rows = rows if largest else _in_reverse_order(build, rows)
    values, indices = build.node(ops.TopK(), [rows, compose.scalar(build, k)]).outputs
    values = values if largest else _in_reverse_order(build, values)
    results = values, compose.cast(build, indices, index_type)
    return [compose.move_axis(build, result, -1, axis) for result in results]


def _in_reverse_order(build: Builder, x: Value) -> Value:
    """Its own inverse. For integers it is -1 - x, which cannot overflow."""
    if x.dtype.is_float:
        return build(ops.Neg(), x)
    return build(ops.Sub(), np.array(-1).astype(x.dtype.numpy), x)

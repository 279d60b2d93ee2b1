"""Operators that combine or rank elements along axes."""

from collections.abc import Callable

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.common import ints_of
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import known_int
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.sizes import as_scalar, from_front
from compiler_core.ops import compose

_REDUCERS: dict[str, type[ops.Reduce]] = {
    "ReduceMax": ops.ReduceMax,
    "ReduceMean": ops.Mean,
    "ReduceMin": ops.ReduceMin,
    "ReduceProd": ops.ReduceProd,
    "ReduceSum": ops.Sum,
}
_ON_BOOLS: dict[str, type[ops.Reduce]] = {"ReduceMax": ops.ReduceAny, "ReduceMin": ops.ReduceAll}


def _axes(node: OnnxNode, x: Value, given: Value | None) -> tuple[int, ...]:
    every = () if node.get("noop_with_empty_axes") else tuple(range(x.rank))
    return ints_of(node, "axes", given) or every


def _reducer(
    build: Builder, node: OnnxNode, axes: tuple[int, ...]
) -> Callable[[type[ops.Reduce], Value], Value]:
    keep = bool(node["keepdims"])
    return lambda kind, x: build(kind(axes, keep), x) if axes else x


@lowers(*_REDUCERS)
def reduce(build: Builder, node: OnnxNode, x: Value, axes: Value | None = None) -> Value:
    kind = (_REDUCERS | _ON_BOOLS if x.dtype is DType.BOOL else _REDUCERS)[node.op]
    return _reducer(build, node, _axes(node, x, axes))(kind, x)


@lowers("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")
def reduce_terms(build: Builder, node: OnnxNode, x: Value, axes: Value | None = None) -> Value:
    if node.op != "ReduceLogSum":
        x = build(ops.Abs(), x) if node.op == "ReduceL1" else build(ops.Mul(), x, x)
    total = _reducer(build, node, _axes(node, x, axes))(ops.Sum, x)
    if last := {"ReduceL2": ops.Sqrt(), "ReduceLogSum": ops.Log()}.get(node.op):
        total = build(last, compose.cast(build, total, DType.FLOAT32))
    return compose.cast(build, total, x.dtype)


@lowers("ReduceLogSumExp")
def log_sum_exp(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Value:
    reduced = _reducer(build, node, axes := _axes(node, x, given))
    if not axes:
        return x
    # The shift is finite, so that a row of infinities gives infinity and not NaN.
    largest = float(np.finfo(np.float32).max)
    peak = build(ops.ReduceMax(axes, keep_dims=True), x)
    shift = build(ops.Minimum(), build(ops.Maximum(), peak, -largest), largest)
    total = reduced(ops.Sum, build(ops.Exp(), build(ops.Sub(), x, shift)))
    return build(ops.Add(), build(ops.Log(), total), compose.reshape_like(build, shift, total))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    kind = ops.Mean if node.op == "GlobalAveragePool" else ops.ReduceMax
    return build(kind(tuple(range(2, x.rank)), keep_dims=True), x)


@lowers("ArgMax", "ArgMin")
def arg_extreme(build: Builder, node: OnnxNode, x: Value) -> Value:
    axis = from_front(node["axis"], x.rank)
    op = ops.ArgMax(axis) if node.op == "ArgMax" else ops.ArgMin(axis)
    if node.get("select_last_index"):
        size = compose.cast(
            build, compose.scalar(build, compose.size_of(build, x, axis)), DType.INT64
        )
        from_end = build(op, build(ops.Reverse((axis,)), x))
        index = build(ops.Sub(), build(ops.Sub(), size, 1), from_end)
    else:
        index = build(op, x)
    return build(ops.ExpandDims(axis), index) if node["keepdims"] else index


@lowers("TopK")
def top_k(build: Builder, node: OnnxNode, x: Value, k: Value | None = None) -> list[Value]:
    node.ignore("sorted")  # Where any order will do, so will a sorted one.
    axis = from_front(node["axis"], x.rank)
    count = build.ints(node["k"]) if k is None else compose.int32(build, as_scalar(build, k))

    def ranked(values: Value) -> Value:
        """Its own inverse. For integers it is -1 - x, which cannot overflow."""
        if node.get("largest", 1):
            return values
        if values.dtype.is_float:
            return build(ops.Neg(), values)
        return build(ops.Sub(), np.array(-1).astype(values.dtype.numpy), values)

    rows = ranked(compose.move_axis(build, x, axis, -1))
    values, indices = build.node(ops.TopK(), [rows, count]).outputs
    results = ranked(values), compose.cast(build, indices, DType.INT64)
    return [compose.move_axis(build, result, -1, axis) for result in results]


@lowers("CumSum")
def cumulative_sum(build: Builder, node: OnnxNode, x: Value, axis: Value) -> Value:
    op = ops.Cumsum(known_int(axis, "an axis"), bool(node["exclusive"]), bool(node["reverse"]))
    return build(op, x)

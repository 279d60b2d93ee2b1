"""Operators that combine or rank elements along axes."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.common import ints_of
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import known_int
from compiler_core.ir import Builder, Value
from compiler_core.nn import reductions
from compiler_core.nn.sizes import as_float, as_scalar
from compiler_core.ops import compose

_REDUCERS: dict[str, type[ops.Reduce]] = {
    "ReduceMax": ops.ReduceMax,
    "ReduceMean": ops.Mean,
    "ReduceMin": ops.ReduceMin,
    "ReduceProd": ops.ReduceProd,
    "ReduceSum": ops.Sum,
}


def _axes(node: OnnxNode, x: Value, given: Value | None) -> tuple[int, ...]:
    every = () if node.get("noop_with_empty_axes") else tuple(range(x.rank))
    return ints_of(node, "axes", given) or every


@lowers(*_REDUCERS)
def reduce(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Value:
    axes = _axes(node, x, given)
    return reductions.reduced(build, _REDUCERS[node.op], x, axes, bool(node["keepdims"]))


@lowers("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")
def reduce_terms(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Value:
    if node.op == "ReduceL1":
        x = build(ops.Abs(), x)
    elif node.op != "ReduceLogSum":
        x = build(ops.Mul(), x, x)
    total = reductions.reduced(build, ops.Sum, x, _axes(node, x, given), bool(node["keepdims"]))
    if node.op == "ReduceL2":
        total = build(ops.Sqrt(), as_float(build, total))
    elif node.op == "ReduceLogSum":
        total = build(ops.Log(), as_float(build, total))
    return compose.cast(build, total, x.dtype)


@lowers("ReduceLogSumExp")
def log_sum_exp(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Value:
    return reductions.log_sum_exp(build, x, _axes(node, x, given), bool(node["keepdims"]))


@lowers("ArgMax", "ArgMin")
def arg_extreme(build: Builder, node: OnnxNode, x: Value) -> Value:
    return reductions.arg_extreme(
        build,
        x,
        node["axis"],
        largest=node.op == "ArgMax",
        keep_dims=bool(node["keepdims"]),
        last_of_ties=bool(node.get("select_last_index")),
    )


@lowers("TopK")
def top_k(build: Builder, node: OnnxNode, x: Value, k: Value | None = None) -> list[Value]:
    node.ignore("sorted")  # Where any order will do, so will a sorted one.
    count = node["k"] if k is None else compose.int32(build, as_scalar(build, k))
    return reductions.top_k(build, x, count, node["axis"], bool(node.get("largest", 1)))


@lowers("CumSum")
def cumulative_sum(build: Builder, node: OnnxNode, x: Value, axis: Value) -> Value:
    op = ops.Cumsum(known_int(axis, "an axis"), bool(node["exclusive"]), bool(node["reverse"]))
    return build(op, x)

"""Reductions, rankings and running sums."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.registry import known_int, known_ints
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.ops import compose

_REDUCTIONS = {
    "Sum": ops.Sum,
    "Mean": ops.Mean,
    "Prod": ops.ReduceProd,
    "Max": ops.ReduceMax,
    "Min": ops.ReduceMin,
    "Any": ops.ReduceAny,
    "All": ops.ReduceAll,
}


@lowers(*_REDUCTIONS)
def reduce(b: Builder, node: TfNode, x: Value, axes: Value) -> Value:
    along = known_ints(axes, "axes")
    return b(_REDUCTIONS[node.op](along, node["keep_dims"]), x) if along else x


@lowers("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: TfNode, x: Value, axis: Value) -> Value:
    kind, dtype = ops.ArgMax if node.op == "ArgMax" else ops.ArgMin, node.dtype("output_type")
    computed = dtype if dtype is DType.INT64 else DType.INT32
    return compose.cast(b, b(kind(known_int(axis, "an axis"), computed), x), dtype)


@lowers("TopKV2")
def top_k(b: Builder, node: TfNode, x: Value, k: Value) -> Sequence[Value]:
    values, indices = b.node(ops.TopK(), [x, compose.int32(b, k)]).outputs
    return values, compose.cast(b, indices, node.dtype("index_type"))


@lowers("Cumsum")
def cumsum(b: Builder, node: TfNode, x: Value, axis: Value) -> Value:
    return b(ops.Cumsum(known_int(axis, "an axis"), node["exclusive"], node["reverse"]), x)

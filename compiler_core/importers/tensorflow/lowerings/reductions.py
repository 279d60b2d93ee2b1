"""Reductions, rankings and running sums."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.registry import known_int, known_ints
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import reductions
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
    return reductions.reduced(b, _REDUCTIONS[node.op], x, along, node["keep_dims"])


@lowers("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: TfNode, x: Value, axis: Value) -> Value:
    kind, dtype = ops.ArgMax if node.op == "ArgMax" else ops.ArgMin, node.dtype("output_type")
    computed = dtype if dtype is DType.INT64 else DType.INT32
    return compose.cast(b, b(kind(known_int(axis, "an axis"), computed), x), dtype)


@lowers("TopKV2")
def top_k(b: Builder, node: TfNode, x: Value, k: Value) -> Sequence[Value]:
    return reductions.top_k(b, x, compose.int32(b, k), index_type=node.dtype("index_type"))


@lowers("Cumsum")
def cumsum(b: Builder, node: TfNode, x: Value, axis: Value) -> Value:
    return b(ops.Cumsum(known_int(axis, "an axis"), node["exclusive"], node["reverse"]), x)


@lowers("EuclideanNorm")
def euclidean_norm(b: Builder, node: TfNode, x: Value, axes: Value) -> Value:
    along = known_ints(axes, "axes")
    squares = b(ops.Mul(), x, x)
    return b(ops.Sqrt(), reductions.reduced(b, ops.Sum, squares, along, node["keep_dims"]))


@lowers("L2Loss")
def l2_loss(b: Builder, node: TfNode, x: Value) -> Value:
    squares = b(ops.Sum((0,)), compose.reshape(b, b(ops.Square(), x), [-1]))
    return b(ops.Mul(), squares, b.like(x, 0.5))


@lowers("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(b: Builder, node: TfNode, logits: Value, labels: Value) -> Sequence[Value]:
    logarithms, zero = b(ops.LogSoftmax(), logits), b.like(logits, 0)
    if node.op.startswith("Sparse"):
        depth = compose.scalar(b, compose.size_of(b, logits, 1))
        labels = b(ops.OneHot(), labels, depth, b.like(logits, 1), zero)
        # Chosen and not multiplied: another class may be masked with -∞.
        terms = b(ops.Select(), b(ops.Greater(), labels, zero), logarithms, zero)
    else:
        terms = b(ops.Mul(), labels, logarithms)
    likelihood = b(ops.Sum((1,)), terms)
    return b(ops.Neg(), likelihood), b(ops.Sub(), b(ops.Softmax(), logits), labels)


@lowers("DenseBincount")
def bincount(b: Builder, node: TfNode, x: Value, size: Value, weights: Value) -> Value:
    x = x if x.rank else b(ops.ExpandDims(0), x)
    hits = b(ops.OneHot(), x, compose.int32(b, size), b.like(weights, 1), b.like(weights, 0))
    if node["binary_output"]:
        return b(ops.Minimum(), b(ops.Sum((-2,)), hits), b.like(hits, 1))
    if 0 not in weights.shape:
        is_hit = b(ops.Greater(), hits, b.like(hits, 0))
        hits = b(ops.Select(), is_hit, b(ops.ExpandDims(-1), weights), hits)
    return b(ops.Sum((-2,)), hits)


@lowers("LowerBound", "UpperBound")
def search_sorted(b: Builder, node: TfNode, rows: Value, wanted: Value) -> Value:
    rows, wanted = b(ops.ExpandDims(1), rows), b(ops.ExpandDims(2), wanted)
    if node.op == "LowerBound":
        before = b(ops.Less(), rows, wanted)
    else:  # NaN goes last.
        before = b(ops.LogicalNot(), b(ops.Greater(), rows, wanted))
    return b(ops.Sum((2,)), b(ops.Cast(node.dtype("out_type")), before))

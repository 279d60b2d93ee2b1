"""Operators that put elements in other places, or mask them."""

from compiler_core import ops
from compiler_core.importers.registry import known_ints
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import combine, positions
from compiler_core.ops import compose
from compiler_core.ops.compose import int32, scalar, shape_of, size_of
from compiler_core.ops.rules import require


@lowers("ScatterNd")
def scatter(b: Builder, node: TfNode, indices: Value, updates: Value, shape: Value) -> Value:
    if node.get("bad_indices_policy", "") == "IGNORE":
        raise Unsupported("ignored bad indices")
    return b(ops.ScatterNd(), int32(b, indices), updates, int32(b, shape))


@lowers("TensorScatterAdd", "TensorScatterSub")
def scatter_onto(b: Builder, node: TfNode, x: Value, indices: Value, updates: Value) -> Value:
    spread = scatter(b, node, indices, updates, shape_of(b, x))
    return b(ops.Add() if node.op.endswith("Add") else ops.Sub(), x, spread)


@lowers("TensorScatterUpdate")
def scatter_over(b: Builder, node: TfNode, x: Value, indices: Value, updates: Value) -> Value:
    """TensorFlow leaves open which of two updates to one place wins. Here they are averaged."""
    ones = b(ops.Fill(), shape_of(b, updates), b.ints(1))
    hits = scatter(b, node, indices, ones, shape_of(b, x))
    spread = scatter(b, node, indices, updates, shape_of(b, x))
    if x.dtype is not DType.BOOL:
        divisor = compose.cast(b, b(ops.Maximum(), hits, b.ints(1)), x.dtype)
        spread = b(ops.Div() if x.dtype.is_float else ops.FloorDiv(), spread, divisor)
    return b(ops.Select(), b(ops.Greater(), hits, b.ints(0)), spread, x)


@lowers("InvertPermutation")
def invert_permutation(b: Builder, node: TfNode, x: Value) -> Value:
    places = compose.cast(b, positions(b, size_of(b, x, 0)), x.dtype)
    return scatter(b, node, b(ops.ExpandDims(1), x), places, shape_of(b, x))


@lowers("ReverseSequence")
def reverse_sequence(b: Builder, node: TfNode, x: Value, lengths: Value) -> Value:
    return b(ops.ReverseSequence(node["seq_dim"], node["batch_dim"]), x, lengths)


@lowers("Roll")
def roll(b: Builder, node: TfNode, x: Value, shifts: Value, axes: Value) -> Value:
    shifts = compose.reshape(b, int32(b, shifts), [-1])
    for index, axis in enumerate(known_ints(axes, "axes")):
        size = scalar(b, size_of(b, x, axis))
        period = scalar(b, combine(b, ops.Maximum(), size, 1))
        cut = b(ops.FloorMod(), b(ops.Neg(), compose.element(b, shifts, index)), period)
        lengths = compose.vector(b, [cut, b(ops.Sub(), size, cut)])
        head, tail = b.node(ops.SplitV(axis, 2), [x, lengths]).outputs
        rolled = b(ops.Concat(axis), tail, head)
        rolled.type, x = x.type, rolled
    return x


@lowers("MatrixBandPart")
def band(b: Builder, node: TfNode, x: Value, below: Value, above: Value) -> Value:
    """A negative number of diagonals keeps that whole triangle."""
    require(x.rank >= 2, "the input must have at least two axes")
    rows, columns = (positions(b, size_of(b, x, axis)) for axis in (-2, -1))
    rows, is_kept = b(ops.ExpandDims(1), rows), []
    for count, pair in ((int32(b, below), (rows, columns)), (int32(b, above), (columns, rows))):
        limit = b(ops.Select(), b(ops.Less(), count, b.ints(0)), b.ints(2**31 - 1), count)
        is_kept.append(b(ops.LessEqual(), b(ops.Sub(), *pair), limit))
    return b(ops.Select(), b(ops.LogicalAnd(), *is_kept), x, b.like(x, 0))


@lowers("Empty")
def empty(b: Builder, node: TfNode, shape: Value) -> Value:
    return b(ops.Fill(), shape, b.constant(node.dtype("dtype").numpy.type(0)))


@lowers("XlaDynamicUpdateSlice")
def update_slice(b: Builder, node: TfNode, x: Value, box: Value, start: Value) -> Value:
    return b(ops.DynamicUpdateSlice(), x, box, int32(b, start))


@lowers(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")))
def combine_segments(b: Builder, node: TfNode, x: Value, ids: Value, count: Value) -> Value:
    return b(getattr(ops, node.op)(), x, int32(b, ids), int32(b, count))


@lowers("MatrixDiagPartV3")
def diagonal(b: Builder, node: TfNode, x: Value, offsets: Value, fill: Value) -> Value:
    require(x.rank >= 2, "the input must have at least two axes")
    if len(set(known_ints(offsets, "an offset"))) != 1:
        raise Unsupported("several diagonals")
    offset = known_ints(offsets, "an offset")[0]
    *batch, height, width = compose.sizes_of(b, x)
    top, left = max(-offset, 0), max(offset, 0)
    room = combine(b, ops.Sub(), height, top), combine(b, ops.Sub(), width, left)
    steps = positions(b, combine(b, ops.Minimum(), *room))
    rows = b(ops.Mul(), b(ops.Add(), steps, b.ints(top)), scalar(b, width))
    places = b(ops.Add(), rows, b(ops.Add(), steps, b.ints(left)))
    flat = compose.reshape(b, x, [*batch, compose.size_product(b, [height, width])])
    return b(ops.Gather(-1), flat, places)

"""Exact forms for plain integers and bools, for kernels that lack their dtype."""

import math

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.ir import (
    Dim,
    DType,
    Node,
    Op,
    Symbol,
    Value,
)
from compiler_core.ops.compose import cast, int32
from compiler_core.rewrite import Declined, Rewriter

WIDER = dict.fromkeys(
    (DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16), DType.INT32
) | {DType.UINT32: DType.INT64}
# This many times a size fits into int32, for sizes up to 8 million.
_MOST_TIMES = 256
# Their later inputs are indices, sizes or counts.
_ONE_DATA_INPUT = (ops.Gather, ops.GatherNd, ops.SplitV, ops.TopK, ops.Pad)


@decomposition(Op, needs=Needs.UNQUANTIZED, on_request=True)
def widen_integers(node: Node, edit: Rewriter) -> Declined | None:
    """Compute in a wider type. Casting back wraps around as the narrow type would have."""
    dtype = node.inputs[0].dtype
    if dtype not in WIDER:
        return None
    data = node.inputs[:1] if isinstance(node.op, _ONE_DATA_INPUT) else node.inputs
    inputs = [cast(edit, x, WIDER[dtype]) if x.dtype is dtype else x for x in data]
    wide = edit.node(node.op, [*inputs, *node.inputs[len(data) :]])
    for old, new in zip(node.outputs, wide.outputs, strict=True):
        edit.replace(old, cast(edit, new, old.dtype))
    return None


@decomposition(ops.Abs, needs=Needs.UNQUANTIZED, on_request=True)
def abs_by_maximum(node: Node, edit: Rewriter) -> Declined | None:
    """max(x, -x)"""
    (x,) = node.inputs
    edit.replace(node.output, edit(ops.Maximum(), x, edit(ops.Neg(), x)))
    return None


@decomposition(ops.Clamp, ops.Sign, needs=Needs.UNQUANTIZED, on_request=True)
def clamp_by_extremes(node: Node, edit: Rewriter) -> Declined | None:
    """min(max(x, low), high). An integer's sign is the integer clamped to [-1, 1]."""
    (x,) = node.inputs
    if isinstance(node.op, ops.Clamp):
        edit.replace(node.output, _clamped(edit, x, *node.op.bounds))
    elif x.dtype.is_integer:
        edit.replace(node.output, _clamped(edit, x, -1, 1))
    return None


@decomposition(ops.ArgExtreme, needs=Needs.UNQUANTIZED, on_request=True)
def arg_extreme_by_comparing(node: Node, edit: Rewriter) -> Declined | None:
    """The first place at which x equals its extreme."""
    assert isinstance(node.op, ops.ArgExtreme)
    (x,), axis = node.inputs, node.op.axis
    kind = ops.ReduceMax if isinstance(node.op, ops.ArgMax) else ops.ReduceMin
    hits = edit(ops.Equal(), x, edit(kind((axis,), keep_dims=True), x))
    edit.replace(node.output, edit(ops.ArgMax(axis, node.op.output_type), hits))
    return None


def _clamped(edit: Rewriter, x: Value, low: float, high: float) -> Value:
    x = edit(ops.Maximum(), x, edit.like(x, low))
    return x if high == math.inf else edit(ops.Minimum(), x, edit.like(x, high))


@decomposition(ops.Div, ops.FloorDiv, on_request=True)
def divide_int64(node: Node, edit: Rewriter) -> Declined | None:
    """In int32, which is enough for tensors' sizes, and otherwise by long division."""
    a, b = node.inputs
    if a.dtype is not DType.INT64:
        return None
    if _holds_sizes(a) and _holds_sizes(b):
        narrow = edit(node.op, cast(edit, a, DType.INT32), cast(edit, b, DType.INT32))
        edit.replace(node.output, cast(edit, narrow, DType.INT64))
        return None
    zero, rest = edit.like(a, 0), edit(ops.FloorMod(), a, b)
    if isinstance(node.op, ops.Div):  # Truncating leaves a remainder with the sign of a.
        opposed = edit(ops.NotEqual(), edit(ops.Less(), a, zero), edit(ops.Less(), b, zero))
        overshot = edit(ops.LogicalAnd(), opposed, edit(ops.NotEqual(), rest, zero))
        rest = edit(ops.Select(), overshot, edit(ops.Sub(), rest, b), rest)
    quotient = _exact_quotient(edit, edit(ops.Sub(), a, rest), b)
    if isinstance(node.op, ops.Div) and node.op.activation:
        quotient = _clamped(edit, quotient, *node.op.activation.bounds)
    edit.replace(node.output, quotient)
    return None


@decomposition(ops.Add, on_request=True)
def add_int64_by_subtracting(node: Node, edit: Rewriter) -> Declined | None:
    """a - (0 - b)"""
    assert isinstance(node.op, ops.Add)
    a, b = node.inputs
    if a.dtype is DType.INT64:
        negated = (
            edit(ops.Sub(), edit.like(b, 0), b) if b.known is None else edit.constant(-b.known)
        )
        edit.rebuild(node, ops.Sub(activation=node.op.activation), [a, negated])
    return None


@decomposition(ops.Mul, on_request=True)
def multiply_sizes_in_int32(node: Node, edit: Rewriter) -> Declined | None:
    """A product of tensors' sizes needs no int64."""
    if node.output.dtype is DType.INT64 and _holds_sizes(node.output):
        narrow = edit(node.op, *(int32(edit, x) for x in node.inputs))
        edit.replace(node.output, cast(edit, narrow, DType.INT64))
    return None


@decomposition(ops.Range, on_request=True)
def count_in_int32(node: Node, edit: Rewriter) -> Declined | None:
    """start + range(0, limit - start, delta), where only the sum needs int64."""
    start, limit, delta = node.inputs
    if start.dtype is not DType.INT64:
        return None
    if delta.known is None or abs(delta.known.item()) > _MOST_TIMES:
        return Declined("its step may be large")
    from_zero = start.known == 0
    span = limit if from_zero else edit(ops.Sub(), limit, start)
    steps = edit(ops.Range(), edit.ints(0), int32(edit, span), int32(edit, delta))
    steps = cast(edit, steps, DType.INT64)
    edit.replace(node.output, steps if from_zero else edit(ops.Add(), steps, start))
    return None


def _holds_sizes(x: Value) -> bool:
    """Whether x follows from shapes by steps that stay small: `length * 16000` does not."""
    steps = [x]
    for step in steps:
        if isinstance(step.op, ops.Shape):
            continue
        if step.content is None or not all(map(_is_modest, step.content.ravel().tolist())):
            return False
        if step.producer and step.known is None:
            steps += [operand for operand in step.producer.inputs if operand not in steps]
    return True


def _is_modest(dim: Dim) -> bool:
    if not isinstance(dim, Symbol):
        return abs(dim) < 2**31
    return all(abs(factor) <= (_MOST_TIMES if names else 2**30) for names, factor in dim.terms)


def _exact_quotient(edit: Rewriter, multiple: Value, b: Value) -> Value:
    """Long division in which a float32 division guesses each 22 bits."""
    divisor, parts = cast(edit, b, DType.FLOAT32), []
    for _ in range(3):
        guess = edit(ops.Round(), edit(ops.Div(), cast(edit, multiple, DType.FLOAT32), divisor))
        parts.append(cast(edit, guess, DType.INT64))
        multiple = edit(ops.Sub(), multiple, edit(ops.Mul(), parts[-1], b))
    return edit(ops.Add(), edit(ops.Add(), parts[0], parts[1]), parts[2])


@decomposition(ops.Pow, on_request=True)
def raise_int64(node: Node, edit: Rewriter) -> Declined | None:
    """Square and multiply. Past 63, only 0 and ±1 have powers that fit, and for those the
    exponent's parity is all that counts."""
    base, exponent = node.inputs
    if base.dtype is not DType.INT64:
        return None
    result = one = edit.like(base, 1)
    cap = edit(ops.Add(), edit(ops.FloorMod(), exponent, edit.like(base, 2)), edit.like(base, 62))
    exponent = edit(ops.Minimum(), exponent, cap)
    for bit in range(6):
        low_bits = edit(ops.FloorMod(), exponent, edit.like(base, 2 << bit))
        is_set = edit(ops.GreaterEqual(), low_bits, edit.like(base, 1 << bit))
        result = edit(ops.Mul(), result, edit(ops.Select(), is_set, base, one))
        base = edit(ops.Mul(), base, base)
    edit.replace(node.output, result)
    return None

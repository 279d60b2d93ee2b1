"""Exact forms for plain integers and bools, where a kernel lacks their dtype or takes them for
quantized numbers."""

import math

from compiler_core import ops
from compiler_core.ir import Dim, DType, Node, Op, Symbol, Value
from compiler_core.ops.compose import cast
from compiler_core.rewrite import Declined, Rewriter, rule

_BYTES_AND_SHORTS = "int8 uint8 int16"
# Of bool and the integers below 64 bits other than int32, those that each kernel handles.
_NARROW_DTYPES: dict[tuple[type[Op], ...], str] = {
    (ops.Add, ops.Abs): "int16",
    (ops.Mul,): "int16 uint32",
    (ops.FloorDiv, ops.FloorMod, ops.Neg): "int8 int16",
    (ops.Equal,): "bool int16",
    (ops.NotEqual,): "bool",
    (ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual): "int16",
    (ops.Sub, ops.Div, ops.Pow, ops.SquaredDifference, ops.Sign, ops.Square, ops.Clamp): "",
    (ops.Sum, ops.Mean, ops.Cumsum, ops.BatchMatMul): "",
    (ops.Maximum, ops.Minimum, ops.ReduceMax, ops.ReduceMin, ops.ReduceProd): _BYTES_AND_SHORTS,
    (ops.TopK, ops.Split, ops.SplitV): _BYTES_AND_SHORTS,
    (ops.ArgExtreme,): "bool int8 uint8",
    (ops.Pack,): f"{_BYTES_AND_SHORTS} uint32",
    (ops.Concat,): f"{_BYTES_AND_SHORTS} bool uint32",
    (ops.Unpack, ops.Pad, ops.PadV2, ops.Reverse, ops.Gather, ops.GatherNd): (
        f"{_BYTES_AND_SHORTS} bool"
    ),
    (ops.SpaceToDepth, ops.DepthToSpace): "int8 uint8",
}
_WIDER = dict.fromkeys(
    (DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16), DType.INT32
) | {DType.UINT32: DType.INT64}
# This many times a size fits into int32, for sizes up to 8 million.
_MOST_TIMES = 256
# Their later inputs are indices, sizes or counts.
_ONE_DATA_INPUT = (ops.Gather, ops.GatherNd, ops.SplitV, ops.TopK, ops.Pad)


def _is_plain(node: Node) -> bool:
    return all(value.type.quantization is None for value in (*node.inputs, *node.outputs))


@rule(*(kind for kinds in _NARROW_DTYPES for kind in kinds))
def widen_integers(node: Node, edit: Rewriter) -> Declined | None:
    """Compute in a wider type. Casting back wraps around as the narrow type would have."""
    dtype = node.inputs[0].dtype
    if dtype not in _WIDER or not _is_plain(node):
        return None
    if (
        dtype
        in next(d for kinds, d in _NARROW_DTYPES.items() if isinstance(node.op, kinds)).split()
    ):
        return None
    data = node.inputs[:1] if isinstance(node.op, _ONE_DATA_INPUT) else node.inputs
    inputs = [cast(edit, x, _WIDER[dtype]) if x.dtype is dtype else x for x in data]
    wide = edit.node(node.op, [*inputs, *node.inputs[len(data) :]])
    for old, new in zip(node.outputs, wide.outputs, strict=True):
        edit.replace(old, cast(edit, new, old.dtype))
    return None


@rule(ops.Abs, ops.Sign, ops.SquaredDifference, ops.ArgExtreme, ops.Unpack)
def spell_out_for_int64(node: Node, edit: Rewriter) -> Declined | None:
    """These kernels stop at int32."""
    x = node.inputs[0]
    if x.dtype is not DType.INT64:
        return None
    match node.op:
        case ops.Abs():
            results = [edit(ops.Maximum(), x, edit(ops.Neg(), x))]
        case ops.Sign():
            results = [_clamped(edit, x, -1, 1)]
        case ops.ArgExtreme(axis, output_type):
            kind = ops.ReduceMax if isinstance(node.op, ops.ArgMax) else ops.ReduceMin
            hits = edit(ops.Equal(), x, edit(kind((axis,), keep_dims=True), x))
            results = [edit(ops.ArgMax(axis, output_type), hits)]
        case ops.Unpack(axis, count):
            results = [edit(ops.Gather(axis), x, edit.ints(index)) for index in range(count)]
        case _:
            gap = edit(ops.Sub(), *node.inputs)
            results = [edit(ops.Mul(), gap, gap)]
    for old, new in zip(node.outputs, results, strict=True):
        edit.replace(old, new)
    return None


@rule(ops.Square, ops.Clamp, ops.BatchMatMul)
def spell_out_for_integers(node: Node, edit: Rewriter) -> Declined | None:
    """These kernels take floats and quantized numbers alone."""
    x = node.inputs[0]
    if x.dtype not in (DType.INT32, DType.INT64) or not _is_plain(node):
        return None
    if isinstance(node.op, ops.BatchMatMul):
        a, b = (
            edit(ops.Transpose((*range(m.rank - 2), m.rank - 1, m.rank - 2)), m) if flips else m
            for m, flips in zip(node.inputs, (node.op.adj_x, node.op.adj_y), strict=True)
        )
        terms = edit(ops.Mul(), edit(ops.ExpandDims(-1), a), edit(ops.ExpandDims(-3), b))
        result = edit(ops.Sum((-2,)), terms)
    elif isinstance(node.op, ops.Clamp):
        result = _clamped(edit, x, *node.op.bounds)
    else:
        result = edit(ops.Mul(), x, x)
    edit.replace(node.output, result)
    return None


def _clamped(edit: Rewriter, x: Value, low: float, high: float) -> Value:
    x = edit(ops.Maximum(), x, edit.like(x, low))
    return x if high == math.inf else edit(ops.Minimum(), x, edit.like(x, high))


@rule(ops.Div, ops.FloorDiv)
def divide_int64(node: Node, edit: Rewriter) -> Declined | None:
    """The division kernels stop at int32. That is enough for tensors' sizes."""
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


@rule(ops.Pow)
def raise_int64(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel stops at int32, so square and multiply. Past 63, only 0 and ±1 have powers that
    fit, and for those the exponent's parity is all that counts."""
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

"""Arithmetic, comparisons, logic and casts. The program states each result's type."""

import math

import numpy as np

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import Operand, typed
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Op, Value
from compiler_core.nn import activations, arithmetic, bits, infinities
from compiler_core.nn.formulas import FORMULAS
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose

_UNARY: dict[str, Op] = {
    "abs": ops.Abs(),
    "cos": ops.Cos(),
    "erf": ops.Erf(),
    "erfc": ops.Erfc(),
    "exp": ops.Exp(),
    "log": ops.Log(),
    "neg": ops.Neg(),
    "sgn": ops.Sign(),
    "sigmoid": ops.Logistic(),
    "sign": ops.Sign(),
    "sin": ops.Sin(),
    "sqrt": ops.Sqrt(),
    "tanh": ops.Tanh(),
}
_ROUNDINGS: dict[str, Op] = {"ceil": ops.Ceil(), "floor": ops.Floor(), "round": ops.Round()}
_BINARY: dict[str, Op] = {
    "atan2": ops.Atan2(),
    "floor_divide": ops.FloorDiv(),
    "max": ops.Maximum(),
    "maximum": ops.Maximum(),
    "min": ops.Minimum(),
    "minimum": ops.Minimum(),
    "remainder": ops.FloorMod(),
}
_COMPARISONS: dict[str, Op] = {
    "eq": ops.Equal(),
    "ge": ops.GreaterEqual(),
    "gt": ops.Greater(),
    "le": ops.LessEqual(),
    "lt": ops.Less(),
    "ne": ops.NotEqual(),
}
_LOGIC: dict[str, Op] = {"and": ops.LogicalAnd(), "or": ops.LogicalOr(), "xor": ops.NotEqual()}
_BITS = {"and": bits.bitwise_and, "or": bits.bitwise_or, "xor": bits.bitwise_xor}
_BASES = {"log2": 2, "log10": 10}


@lowers(*_UNARY)
def unary(build: Builder, node: TorchNode, x: Value) -> Value:
    return build(_UNARY[node.name], typed(build, x, node.dtype))


@lowers(*(name.lower() for name in FORMULAS))
def formula(build: Builder, node: TorchNode, x: Value) -> Value:
    return FORMULAS[node.name.capitalize()](build, typed(build, x, node.dtype))


@lowers(*_BASES)
def logarithm(build: Builder, node: TorchNode, x: Value) -> Value:
    natural = build(ops.Log(), typed(build, x, node.dtype))
    return build(ops.Div(), natural, math.log(_BASES[node.name]))


@lowers("exp2")
def exp2(build: Builder, node: TorchNode, x: Value) -> Value:
    return build(ops.Pow(), 2, typed(build, x, node.dtype))


@lowers("reciprocal")
def reciprocal(build: Builder, node: TorchNode, x: Value) -> Value:
    return build(ops.Div(), 1, typed(build, x, node.dtype))


@lowers("rsqrt")
def reciprocal_root(build: Builder, node: TorchNode, x: Value) -> Value:
    """Not RSQRT, which gives NaN for 0 under XNNPACK. A pass makes it so where that is safe."""
    return build(ops.Div(), 1, build(ops.Sqrt(), typed(build, x, node.dtype)))


@lowers(*_ROUNDINGS)
def rounding(build: Builder, node: TorchNode, x: Value) -> Value:
    return build(_ROUNDINGS[node.name], x) if x.dtype.is_float else x


@lowers("trunc")
def truncate(build: Builder, node: TorchNode, x: Value) -> Value:
    if not x.dtype.is_float:
        return x
    is_negative = build(ops.Less(), x, 0)
    return build(ops.Select(), is_negative, build(ops.Ceil(), x), build(ops.Floor(), x))


def _times(build: Builder, x: Value, factor: Operand) -> Value:
    return x if factor == 1 else build(ops.Mul(), x, typed(build, factor, x.dtype))


@lowers("add", "sub", "rsub")
def add(build: Builder, node: TorchNode, x: Operand, other: Operand, alpha: Operand = 1) -> Value:
    first, second = (typed(build, term, node.dtype) for term in (x, other))
    if node.dtype is DType.BOOL:
        return build(ops.LogicalOr(), first, _times(build, second, alpha))
    if node.name == "rsub":
        first, second = second, first
    elif other == 0 and node.dtype.is_integer:  # Masks and positions add an offset of 0.
        return first
    return build(
        ops.Add() if node.name == "add" else ops.Sub(), first, _times(build, second, alpha)
    )


@lowers("mul")
def multiply(build: Builder, node: TorchNode, x: Operand, other: Operand) -> Value:
    op = ops.LogicalAnd() if node.dtype is DType.BOOL else ops.Mul()
    return build(op, typed(build, x, node.dtype), typed(build, other, node.dtype))


@lowers("div", "true_divide")
def divide(
    build: Builder, node: TorchNode, x: Operand, other: Operand, rounding_mode: str | None = None
) -> Value:
    dividend, divisor = typed(build, x, node.dtype), typed(build, other, node.dtype)
    if rounding_mode == "trunc":
        return arithmetic.truncated_quotient(build, dividend, divisor)
    return build(ops.FloorDiv() if rounding_mode else ops.Div(), dividend, divisor)


@lowers("fmod")
def truncated_remainder(build: Builder, node: TorchNode, x: Operand, other: Operand) -> Value:
    return arithmetic.truncated_remainder(build, *(typed(build, a, node.dtype) for a in (x, other)))


@lowers("max:other", "min:other", *_BINARY.keys() - {"max", "min"})
def binary(build: Builder, node: TorchNode, x: Operand, other: Operand) -> Value:
    return build(_BINARY[node.name], typed(build, x, node.dtype), typed(build, other, node.dtype))


@lowers("addcmul", "addcdiv")
def add_product(
    build: Builder, node: TorchNode, x: Value, tensor1: Value, tensor2: Value, value: Operand
) -> Value:
    x, tensor1, tensor2 = (typed(build, each, node.dtype) for each in (x, tensor1, tensor2))
    op = ops.Mul() if node.name == "addcmul" else ops.Div()
    return build(ops.Add(), x, build(op, _times(build, tensor1, value), tensor2))


@lowers("pow", "square")
def power(build: Builder, node: TorchNode, x: Operand, exponent: Operand = 2) -> Value:
    base = typed(build, x, node.dtype)
    match exponent:
        case 1:
            return base
        case 0.5:
            return build(ops.Sqrt(), base)
        case -0.5:
            return reciprocal_root(build, node, base)
        case -1 if base.dtype.is_float:
            return reciprocal(build, node, base)
    return arithmetic.power(build, base, typed(build, exponent, node.dtype))


@lowers("clamp", "clip", "clamp_min", "clamp_max")
def clamp(
    build: Builder,
    node: TorchNode,
    x: Value,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Value:
    x = typed(build, x, node.dtype)
    low, high = (None if bound is None else typed(build, bound, node.dtype) for bound in (min, max))
    if all(bound is None or bound.rank == 0 for bound in (low, high)):
        return activations.clip(build, x, low, high)
    x = x if low is None else build(ops.Maximum(), x, low)
    return x if high is None else build(ops.Minimum(), x, high)


@lowers(*_COMPARISONS)
def comparison(build: Builder, node: TorchNode, x: Value, other: Operand) -> Value:
    theirs = other.dtype.numpy if isinstance(other, Value) else np.asarray(other).dtype
    if "f" in (x.dtype.numpy.kind, theirs.kind):
        dtype = DType.FLOAT32
    elif isinstance(other, Value) or x.dtype is DType.BOOL:
        dtype = DType.of(np.promote_types(x.dtype.numpy, theirs))
    else:
        dtype = x.dtype
    operands = typed(build, x, dtype), typed(build, other, dtype)
    return infinities.compare(build, _COMPARISONS[node.name], *operands)


@lowers("isnan", "isinf", "isposinf", "isneginf", "isfinite")
def classify(build: Builder, node: TorchNode, x: Value) -> Value:
    x = typed(build, x, DType.FLOAT32)
    if node.name == "isnan":
        return infinities.is_nan(build, x)
    if node.name == "isfinite":
        return infinities.is_finite(build, x)
    return infinities.is_infinite(build, x, node.name != "isneginf", node.name != "isposinf")


def truth(build: Builder, x: Operand) -> Value:
    if isinstance(x, Value) and x.dtype is not DType.BOOL:
        return build(ops.NotEqual(), x, 0)
    return typed(build, x, DType.BOOL)


@lowers(*(f"logical_{name}" for name in _LOGIC))
def logic(build: Builder, node: TorchNode, x: Value, other: Operand) -> Value:
    return build(_LOGIC[node.name.removeprefix("logical_")], truth(build, x), truth(build, other))


@lowers(*(f"bitwise_{name}" for name in _BITS), *(f"__{name}__" for name in _BITS))
def bitwise(build: Builder, node: TorchNode, x: Operand, other: Operand) -> Value:
    name = node.name.removeprefix("bitwise_").strip("_")
    first, second = typed(build, x, node.dtype), typed(build, other, node.dtype)
    if node.dtype is DType.INT64:  # The kernels stop at 32 bits, so each half goes by itself.
        halves = (build(ops.Bitcast(DType.INT32), whole) for whole in (first, second))
        return build(ops.Bitcast(DType.INT64), _BITS[name](build, *halves))
    if node.dtype is not DType.BOOL:
        return _BITS[name](build, first, second)
    for neutral, rest in ((first, second), (second, first)):
        if neutral.rank == 0 and neutral.known is not None and neutral.known == (name == "and"):
            return rest  # Masks are built up from a single True.
    return build(_LOGIC[name], first, second)


@lowers("logical_not", "bitwise_not")
def invert(build: Builder, node: TorchNode, x: Value) -> Value:
    if node.name == "logical_not" or x.dtype is DType.BOOL:
        return build(ops.LogicalNot(), truth(build, x))
    return build(ops.Sub(), typed(build, -1, x.dtype), x)


@lowers("__lshift__", "__rshift__", "bitwise_left_shift", "bitwise_right_shift")
def shift(build: Builder, node: TorchNode, x: Operand, other: Operand) -> Value:
    places = typed(build, other, DType.INT64).known
    if places is None or places.max(initial=0) >= node.dtype.bits - 1:
        raise Unsupported("a computed or very long shift")
    op = ops.Mul() if "lshift" in node.name or "left" in node.name else ops.FloorDiv()
    x = typed(build, x, node.dtype)
    return build(op, x, build.like(x, 2**places))


@lowers("where")
def where(
    build: Builder, node: TorchNode, condition: Value, self: Operand, other: Operand
) -> Value:
    choices = typed(build, self, node.dtype), typed(build, other, node.dtype)
    return build(ops.Select(), truth(build, condition), *choices)


@lowers("masked_fill")
def masked_fill(build: Builder, node: TorchNode, x: Value, mask: Value, value: Operand) -> Value:
    return build(ops.Select(), truth(build, mask), typed(build, value, x.dtype), x)


@lowers("to", "_to_copy", "type_as", "prims.convert_element_type")
def convert(build: Builder, node: TorchNode, x: Value, other: Value | None = None) -> Value:
    return compose.cast(build, x, node.dtype)

"""Arithmetic, comparisons, logic and casts."""

from functools import reduce

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.infinities import is_masked_sum, is_minus_infinite
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.tensors import computed_as, to_dtype
from compiler_core.ir import Builder, Dim, DType, Op, Value
from compiler_core.nn import arithmetic, infinities
from compiler_core.ops import compose
from compiler_core.ops.rules import holds_sizes, is_never_negative

_DIRECT: dict[str, Op] = {
    "Abs": ops.Abs(),
    "Add": ops.Add(),
    "And": ops.LogicalAnd(),
    "Ceil": ops.Ceil(),
    "Cos": ops.Cos(),
    "Erf": ops.Erf(),
    "Exp": ops.Exp(),
    "Floor": ops.Floor(),
    "HardSwish": ops.HardSwish(),
    "Log": ops.Log(),
    "Mul": ops.Mul(),
    "Neg": ops.Neg(),
    "Not": ops.LogicalNot(),
    "Or": ops.LogicalOr(),
    "Round": ops.Round(),
    "Sigmoid": ops.Logistic(),
    "Sign": ops.Sign(),
    "Sin": ops.Sin(),
    "Sqrt": ops.Sqrt(),
    "Sub": ops.Sub(),
    "Tanh": ops.Tanh(),
    "Where": ops.Select(),
    "Xor": ops.NotEqual(),
}
_ORDERINGS: dict[str, Op] = {
    "Greater": ops.Greater(),
    "GreaterOrEqual": ops.GreaterEqual(),
    "Less": ops.Less(),
    "LessOrEqual": ops.LessEqual(),
}
_VARIADIC: dict[str, Op] = {"Max": ops.Maximum(), "Min": ops.Minimum(), "Sum": ops.Add()}


@lowers(*_DIRECT)
def direct(build: Builder, node: OnnxNode, *inputs: Value) -> Value:
    return build(_DIRECT[node.op], *inputs)


@lowers(*_ORDERINGS)
def ordering(build: Builder, node: OnnxNode, a: Value, b: Value) -> Value:
    return infinities.compare(build, _ORDERINGS[node.op], a, b)


@lowers(*_VARIADIC)
def variadic(build: Builder, node: OnnxNode, *inputs: Value) -> Value:
    return reduce(lambda a, b: build(_VARIADIC[node.op], a, b), inputs)


@lowers("Mean")
def mean(build: Builder, node: OnnxNode, *inputs: Value) -> Value:
    return build(ops.Div(), reduce(lambda a, b: build(ops.Add(), a, b), inputs), len(inputs))


@lowers("Reciprocal")
def reciprocal(build: Builder, node: OnnxNode, x: Value) -> Value:
    return build(ops.Div(), 1, x)


@lowers("Div")
def divide(build: Builder, node: OnnxNode, a: Value, b: Value) -> Value:
    """On sizes, truncating is flooring, which shape inference can follow."""
    on_sizes = a.content is not None and a.known is None and holds_sizes(a) and holds_sizes(b)
    return build(ops.FloorDiv() if on_sizes else ops.Div(), a, b)


@lowers("Mod")
def modulo(build: Builder, node: OnnxNode, a: Value, b: Value) -> Value:
    if node["fmod"]:
        return arithmetic.truncated_remainder(build, a, b)
    return build(ops.FloorMod(), a, b)


@lowers("Pow")
def power(build: Builder, node: OnnxNode, x: Value, exponent: Value) -> Value:
    return arithmetic.power(build, x, exponent)


@lowers("Equal")
def equal(build: Builder, node: OnnxNode, a: Value, b: Value) -> Value:
    """PyTorch's `expand` asks whether open sizes are -1, and what follows needs the answer."""
    is_scalar = b.known is not None and b.rank <= a.rank and b.known.size == 1
    if is_scalar and b.known == -np.inf and is_masked_sum(a):
        return is_minus_infinite(build, a)
    result = infinities.compare(build, ops.Equal(), a, b)
    if (
        a.content is not None
        and b.content is not None
        and object in (a.content.dtype, b.content.dtype)
    ):
        left, right = (part.ravel().tolist() for part in np.broadcast_arrays(a.content, b.content))
        answers = list(map(_are_equal, left, right))
        if None not in answers:
            shape = np.broadcast_shapes(a.content.shape, b.content.shape)
            return build.constant(np.array(answers, bool).reshape(shape))
    return result


def _are_equal(a: Dim, b: Dim) -> bool | None:
    gap = a - b
    if isinstance(gap, int):
        return gap == 0
    return False if is_never_negative(gap - 1) or is_never_negative(-gap - 1) else None


@lowers("Cast")
def cast(build: Builder, node: OnnxNode, x: Value) -> Value:
    node.ignore("saturate", "round_mode")  # They are for float8.
    dtype = to_dtype(node["to"])
    if dtype is DType.FLOAT16:
        x = compose.cast(build, compose.cast(build, x, DType.FLOAT32), dtype)
    return compose.cast(build, x, computed_as(dtype))


@lowers("CastLike")
def cast_like(build: Builder, node: OnnxNode, x: Value, model: Value) -> Value:
    node.ignore("saturate", "round_mode")
    return compose.cast(build, x, model.dtype)

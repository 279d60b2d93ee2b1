"""Arithmetic, comparisons and activations."""

from functools import reduce

from compiler_core import ops
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Op, Value
from compiler_core.nn import activations, arithmetic, infinities
from compiler_core.nn.float64 import apply_exactly
from compiler_core.nn.formulas import FORMULAS
from compiler_core.ops import compose

_SAME_MEANING: dict[str, Op] = {
    "Abs": ops.Abs(),
    "Add": ops.Add(),
    "AddV2": ops.Add(),
    "Atan2": ops.Atan2(),
    "Ceil": ops.Ceil(),
    "Cos": ops.Cos(),
    "Div": ops.Div(),
    "Elu": ops.Elu(),
    "Erf": ops.Erf(),
    "Erfc": ops.Erfc(),
    "Exp": ops.Exp(),
    "Floor": ops.Floor(),
    "FloorDiv": ops.FloorDiv(),
    "FloorMod": ops.FloorMod(),
    "Log": ops.Log(),
    "LogSoftmax": ops.LogSoftmax(),
    "LogicalAnd": ops.LogicalAnd(),
    "LogicalNot": ops.LogicalNot(),
    "LogicalOr": ops.LogicalOr(),
    "Maximum": ops.Maximum(),
    "Minimum": ops.Minimum(),
    "Mul": ops.Mul(),
    "Neg": ops.Neg(),
    "Pow": ops.Pow(),
    "RealDiv": ops.Div(),
    "Rsqrt": ops.Rsqrt(),
    "SelectV2": ops.Select(),
    "Sigmoid": ops.Logistic(),
    "Sign": ops.Sign(),
    "Sin": ops.Sin(),
    "Softmax": ops.Softmax(),
    "Sqrt": ops.Sqrt(),
    "SquaredDifference": ops.SquaredDifference(),
    "Sub": ops.Sub(),
    "Tanh": ops.Tanh(),
}
_COMPARISONS: dict[str, Op] = {
    "Equal": ops.Equal(),
    "Greater": ops.Greater(),
    "GreaterEqual": ops.GreaterEqual(),
    "Less": ops.Less(),
    "LessEqual": ops.LessEqual(),
    "NotEqual": ops.NotEqual(),
}
_GUARDS = {
    "IsFinite": infinities.is_finite,
    "IsInf": infinities.is_infinite,
    "IsNan": infinities.is_nan,
}


@lowers(*_SAME_MEANING)
def same_meaning(b: Builder, node: TfNode, *inputs: Value) -> Value:
    return _apply(b, _SAME_MEANING[node.op], *inputs)


def _apply(b: Builder, op: Op, *inputs: Value) -> Value:
    return apply_exactly(b, op, inputs) or b(op, *inputs)


@lowers("Relu", "Relu6")
def relu(b: Builder, node: TfNode, x: Value) -> Value:
    if node.op == "Relu":
        return activations.relu(b, x)
    return activations.clip(b, x, b.like(x, 0), b.like(x, 6))


@lowers("Square")
def square(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.Square(), x) if x.dtype.is_float else b(ops.Mul(), x, x)


@lowers("Round", "Rint")
def round_to_even(b: Builder, node: TfNode, x: Value) -> Value:
    return _apply(b, ops.Round(), x) if x.dtype.is_float else x


@lowers("AddN")
def add_n(b: Builder, node: TfNode, *terms: Value) -> Value:
    return reduce(lambda total, term: b(ops.Add(), total, term), terms)


@lowers("Reciprocal", "Inv")
def reciprocal(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.Div(), b.like(x, 1), x)


@lowers("DivNoNan", "MulNoNan")
def zero_where_second_is_zero(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    zero = b.like(x, 0)
    result = b(ops.Div() if node.op == "DivNoNan" else ops.Mul(), x, y)
    return b(ops.Select(), b(ops.Equal(), y, zero), zero, result)


@lowers("ClipByValue")
def clip(b: Builder, node: TfNode, x: Value, low: Value, high: Value) -> Value:
    return b(ops.Maximum(), b(ops.Minimum(), x, high), low)


@lowers("Select")
def select_rows(b: Builder, node: TfNode, condition: Value, x: Value, y: Value) -> Value:
    if condition.rank == 1 and x.rank > 1:  # Unlike SelectV2, a vector picks whole rows.
        condition = b(ops.Reshape(), condition, b.ints([-1] + [1] * (x.rank - 1)))
    return b(ops.Select(), condition, x, y)


@lowers(*_COMPARISONS)
def compare(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    op = _COMPARISONS[node.op]
    return apply_exactly(b, op, [x, y]) or infinities.compare(b, op, x, y)


@lowers(*_GUARDS)
def guard(b: Builder, node: TfNode, x: Value) -> Value:
    return _GUARDS[node.op](b, x)


@lowers(*FORMULAS)
def by_formula(b: Builder, node: TfNode, x: Value) -> Value:
    return FORMULAS[node.op](b, x)


@lowers("LeakyRelu")
def leaky_relu(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.LeakyRelu(node["alpha"]), x)


@lowers("Selu")
def selu(b: Builder, node: TfNode, x: Value) -> Value:
    return activations.selu(b, x)


@lowers("Softplus")
def softplus(b: Builder, node: TfNode, x: Value) -> Value:
    return compose.softplus(b, x)


@lowers("Softsign")
def softsign(b: Builder, node: TfNode, x: Value) -> Value:
    return activations.softsign(b, x)


@lowers("Xlogy", "Xlog1py", "Xdivy")
def zero_where_first_is_zero(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    if node.op == "Xdivy":
        result = b(ops.Div(), x, y)
    else:
        logarithm = b(ops.Log(), y) if node.op == "Xlogy" else FORMULAS["Log1p"](b, y)
        result = b(ops.Mul(), x, logarithm)
    return b(ops.Select(), b(ops.Equal(), x, b.like(x, 0)), b.like(x, 0), result)


@lowers("TruncateDiv")
def truncated_quotient(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return arithmetic.truncated_quotient(b, x, y)


@lowers("Mod", "TruncateMod")
def truncated_remainder(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return arithmetic.truncated_remainder(b, x, y)


@lowers("ApproximateEqual")
def approximately_equal(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return b(ops.LessEqual(), b(ops.Abs(), b(ops.Sub(), x, y)), b.like(x, node["tolerance"]))


@lowers("Bucketize")
def bucketize(b: Builder, node: TfNode, x: Value) -> Value:
    x = compose.cast(b, x, DType.FLOAT32)
    ahead = b(ops.Less(), b(ops.ExpandDims(-1), x), b.like(x, node["boundaries"]))
    passed = b(ops.LogicalNot(), ahead)  # NaN passes them all.
    return b(ops.Sum((-1,)), b(ops.Cast(DType.INT32), passed))

"""Sizes, and Python's arithmetic on them. A known one is a number, and an open one a scalar."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import Operand, size_of, sizes_of, typed
from compiler_core.importers.pytorch.lowerings.table import lowers, lowers_by_position
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Op, Value
from compiler_core.nn.float64 import apply_exactly
from compiler_core.nn.sizes import as_scalar, from_front
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

_OPERATORS: dict[str, Op] = {
    "_operator.add": ops.Add(),
    "_operator.and_": ops.LogicalAnd(),
    "_operator.eq": ops.Equal(),
    "_operator.floordiv": ops.FloorDiv(),
    "_operator.ge": ops.GreaterEqual(),
    "_operator.gt": ops.Greater(),
    "_operator.le": ops.LessEqual(),
    "_operator.lt": ops.Less(),
    "_operator.mod": ops.FloorMod(),
    "_operator.mul": ops.Mul(),
    "_operator.ne": ops.NotEqual(),
    "_operator.neg": ops.Neg(),
    "_operator.or_": ops.LogicalOr(),
    "_operator.pow": ops.Pow(),
    "_operator.sub": ops.Sub(),
    "_operator.truediv": ops.Div(),
    "torch._sym_sqrt": ops.Sqrt(),
    "torch.sym_max": ops.Maximum(),
    "torch.sym_min": ops.Minimum(),
    "torch.sym_not": ops.LogicalNot(),
    "torch.sym_sqrt": ops.Sqrt(),
}


def _plain(result: Value) -> Operand:
    return result if result.known is None else result.known.item()


def _kind(operand: Operand) -> str:
    if isinstance(operand, Value):
        return operand.dtype.numpy.kind
    return "b" if isinstance(operand, bool) else "i" if isinstance(operand, int) else "f"


def calculated(build: Builder, op: Op, *operands: Operand) -> Operand:
    """Floats are Python's, to the last bit: `int(10 * 0.7)` decides a shape."""
    kinds = set(map(_kind, operands))
    if "f" not in kinds and not isinstance(op, ops.Div | ops.Sqrt):
        is_known = not any(isinstance(operand, Value) for operand in operands)
        dtype = DType.BOOL if kinds == {"b"} else DType.INT64 if is_known else DType.INT32
        return _plain(build(op, *(typed(build, operand, dtype) for operand in operands)))
    doubles = [typed(build, operand, DType.FLOAT64) for operand in operands]
    if all(double.known is not None for double in doubles):
        return _plain(build(op, *doubles))
    singles = (typed(build, operand, DType.FLOAT32) for operand in operands)
    return apply_exactly(build, op, doubles) or build(op, *singles)


def truncated(build: Builder, operand: Operand) -> Size:
    return typed(build, operand, DType.INT32) if isinstance(operand, Value) else int(operand)


@lowers_by_position(*_OPERATORS)
def arithmetic(build: Builder, node: TorchNode, *operands: Operand) -> Operand:
    return calculated(build, _OPERATORS[node.name], *operands)


@lowers_by_position("_operator.pos")
def positive(build: Builder, node: TorchNode, operand: Operand) -> Operand:
    return operand


@lowers_by_position("math.trunc", "torch.sym_int")
def to_int(build: Builder, node: TorchNode, operand: Operand) -> Size:
    return truncated(build, operand)


@lowers_by_position("torch.sym_float")
def to_float(build: Builder, node: TorchNode, operand: Operand) -> Operand:
    return _plain(typed(build, operand, DType.FLOAT64))


@lowers_by_position("torch.sym_ite")
def choose(
    build: Builder, node: TorchNode, flag: Operand, then: Operand, other: Operand
) -> Operand:
    if not isinstance(flag, Value):
        return then if flag else other
    dtype = {"b": DType.BOOL, "i": DType.INT32, "f": DType.FLOAT32}[_kind(then)]
    return build(ops.Select(), flag, typed(build, then, dtype), typed(build, other, dtype))


@lowers("sym_size:int")
def size(build: Builder, node: TorchNode, x: Value, dim: int) -> Size:
    return size_of(build, x, from_front(dim, x.rank))


@lowers("sym_numel")
def element_count(build: Builder, node: TorchNode, x: Value) -> Size:
    sizes: Sequence[Size] = sizes_of(build, x)
    return compose.size_product(build, sizes)


@lowers("item", "_local_scalar_dense")
def item(build: Builder, node: TorchNode, x: Value) -> Operand:
    scalar = as_scalar(build, x)
    is_size = scalar.dtype.is_integer and scalar.known is None
    return compose.saturated_int32(build, scalar) if is_size else _plain(scalar)

"""The registry of appenders, and checks that several of them make."""

from collections.abc import Callable

from compiler_core.backends.nnapi.geometry import require
from compiler_core.backends.nnapi.subnet import SubnetBuilder
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import DType, Node, Op, Value

# Appends a node's operations, or raises Unsupported with the reason.
Appender = Callable[[Node, SubnetBuilder], None]

APPENDERS: dict[type[Op], Appender] = {}


def appends(*roots: type[Op]) -> Callable[[Appender], Appender]:
    """The function's docstring is its entry in the operator table."""

    def register(function: Appender) -> Appender:
        APPENDERS.update(dict.fromkeys(roots, function))
        return function

    return register


def require_same_quantization(*values: Value) -> None:
    kinds = {(q.scales, q.zero_points) if (q := quantization_of(v)) else None for v in values}
    require(len(kinds) == 1, "its inputs and outputs must have one scale and zero point")


def require_numbers(*values: Value) -> None:
    """Arithmetic takes one type, and NNAPI's 8-bit types saturate where plain integers wrap."""
    require(len({value.dtype for value in values}) == 1, "its tensors differ in type")
    is_plain = (v.dtype in (DType.UINT8, DType.INT8) and not quantization_of(v) for v in values)
    require(not any(is_plain), "NNAPI has no arithmetic on plain 8-bit integers")

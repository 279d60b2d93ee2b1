"""The only operators that reach PyTorch. None touches a file, a socket or a global, or is random.

They are those with a lowering, and those of `DECOMPOSED`.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from compiler_core.importers.pytorch.lowerings import LOWERINGS
from compiler_core.importers.pytorch.schemas import Schema, schema_of

# Pure operators that have no lowering, and that PyTorch can express in others.
DECOMPOSED = frozenset(Path(__file__).with_name("decomposed.txt").read_text().split())
_CHECKS = frozenset(["_assert_scalar", "_assert_async"])
_LOWERED = frozenset(name.partition(":")[0] for name in LOWERINGS if not name.startswith("prims."))
# These trust their indices.
_CHECKED_TWINS = {"_unsafe_index": "index", "_unsafe_index_put": "index_put"}
_UNINITIALIZED = ("empty", "new_empty")

_PYTHON_OPERATORS = "add and_ eq floordiv ge gt le lt mod mul ne neg or_ pos sub truediv"
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _PYTHON_OPERATORS.split()},
    "_operator.pow": lambda base, power: base**power if abs(power) < 64 else math.pow(base, power),
    "math.trunc": math.trunc,
    "torch.sym_float": float,
    "torch.sym_int": int,
    "torch.sym_ite": lambda flag, then, other: then if flag else other,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
    "torch._sym_sqrt": math.sqrt,
    "torch.sym_sqrt": math.sqrt,
}


def _sort(self: Any, dim: int = -1, descending: bool = False, stable: object = None) -> Any:
    return torch.sort(self, dim=dim, descending=descending, stable=True)


def _top_k(self: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    whole = _sort(self, dim, largest)
    return tuple(part.narrow(dim, 0, k).contiguous() for part in whole) if self.ndim else whole


# PyTorch leaves the order of equal elements open. Here, as in TFLite, the first comes first.
_STABLE: dict[str, Callable[..., Any]] = {
    "argsort": lambda **arguments: _sort(**arguments)[1],
    "sort": _sort,
    "topk": _top_k,
}


def _grouped_product(input: Any, weight: Any, offs: Any) -> Any:
    """Hugging Face's custom operator, whose package the sandbox does not load."""
    *groups, rest = input.tensor_split(offs.tolist())
    products = [rows @ matrix for rows, matrix in zip(groups, weight, strict=True)]
    return torch.cat([*products, rest.new_zeros(len(rest), weight.shape[2])])


def is_allowed(schema: Schema) -> bool:
    return schema.name in _LOWERED or schema.name in DECOMPOSED or schema.name in _CHECKS


@cache
def allowed_function(name: str, breaks_ties: bool = False) -> Callable[..., Any] | None:
    """For a name such as "aten.add.Tensor" or "_operator.mul". None if it may not run."""
    if name in _ON_NUMBERS:
        return partial(_on_numbers, _ON_NUMBERS[name])
    if name == "transformers.grouped_mm_fallback.default":
        return _grouped_product
    if (schema := schema_of(name)) is None or not is_allowed(schema):
        return None
    function: Callable[..., Any] = schema.function
    if schema.name in _CHECKED_TWINS:
        function = getattr(torch.ops.aten, _CHECKED_TWINS[schema.name])
    if breaks_ties and schema.name in _STABLE and not schema.written:
        return _STABLE[schema.name]
    if schema.name.startswith(_UNINITIALIZED):
        return lambda **arguments: function(**arguments).zero_()
    return function


def _on_numbers(function: Callable[..., Any], *operands: Any) -> Any:
    if not all(isinstance(operand, int | float) and abs(operand) < 1e300 for operand in operands):
        raise TypeError("arithmetic on sizes takes numbers")
    return function(*operands)

"""Conditions on the inputs' sizes that the export met, and outside which the program is not the
module. The file holds them as Python, which is parsed and never run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_core.importers.pytorch.expressions import NotASize, parse

Shapes = Mapping[str, Sequence[int]]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.And: all,
    ast.Or: any,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": math.ceil,
    "float": float,
    "floor": math.floor,
    "int": int,
    "max": max,
    "min": min,
    "round": round,
    "sqrt": math.sqrt,
    "trunc": math.trunc,
}


@dataclass(frozen=True)
class Guard:
    tree: ast.expr
    # As a user would write it: `x.shape[2] % 32 == 0`.
    text: str

    def is_broken_by(self, shapes: Shapes) -> bool:
        """Not if it reads an input that has no shape here."""
        try:
            return not _value(self.tree, shapes)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return False


def read_guards(texts: Iterable[str], examples: Shapes) -> list[Guard]:
    """Those that we can read, that the example inputs meet, and that say more than their shapes
    and ranges do."""
    guards = []
    for text in texts:
        try:
            tree = parse(_with_input_names(text, examples))
            if not _is_routine(tree) and _value(tree, examples):
                guards.append(Guard(tree, ast.unparse(tree)))
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            continue
    return guards


def _with_input_names(text: str, names: Collection[str]) -> str:
    """`L['inputs'][0].size()` is the shape of `inputs_0`, and `L['kwargs']['x']` is `x`."""

    def shape(found: re.Match[str]) -> str:
        keys = [key.lower() for key in re.findall(r"\w+", found[1])]
        spellings = ("_".join(keys[first:]) for first in range(len(keys)))
        return f"{next((name for name in spellings if name in names), '_')}.shape"

    return re.sub(r"\bL((?:\[[^\]]{1,80}\]){1,8})\.size\(\)", shape, text)


def _is_routine(tree: ast.expr) -> bool:
    match tree:
        case ast.Compare(_, [ast.LtE()], [ast.Constant(limit)]) if limit == 2**31 - 1:
            return True  # No TFLite tensor is larger.
        case ast.Compare(_, [ast.NotEq()], [ast.Constant(0 | 1)]) if "%" not in ast.unparse(tree):
            return True  # PyTorch assumes that of every size, and its kernels do not need it.
        case ast.Compare(ast.Subscript(), [ast.Eq()], [ast.Subscript()]):
            return True
        case ast.Compare(
            ast.Subscript() | ast.Constant(), [test], [ast.Subscript() | ast.Constant()]
        ):
            is_bound = any(
                isinstance(side, ast.Constant) for side in (tree.left, *tree.comparators)
            )
            return is_bound and not isinstance(test, ast.NotEq)
    return False


def _value(tree: ast.expr, shapes: Shapes) -> Any:
    def values(operands: Iterable[ast.expr]) -> list[Any]:
        return [_value(operand, shapes) for operand in operands]

    match tree:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(int(axis))):
            return shapes[name][axis]
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](*values([operand]))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](*values([left, right]))
        case ast.BoolOp(op, operands):
            return _OPERATORS[type(op)](values(operands))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), operands):
            return _FUNCTIONS[name.removeprefix("_").removeprefix("sym_")](*values(operands))
    raise NotASize

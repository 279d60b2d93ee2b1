"""Size expressions, which the file holds as sympy's source text. They are parsed, never run."""

import ast
from collections.abc import Callable
from functools import lru_cache

from compiler_core.ir import Dim, product

_MAX_LENGTH, _MAX_POWER, _MAX_NUMBER = 4000, 8, 2**63


class NotASize(ValueError):
    """The text is no sum, product, quotient or remainder of symbols and integers."""


def evaluate(text: str, symbol: Callable[[str], Dim]) -> Dim:
    """`Mul(Integer(2), Symbol('s0', integer=True))` is `2 * symbol("s0")`. Raises NotASize."""
    try:
        return _evaluate(parse(text), symbol)
    except (RecursionError, ZeroDivisionError) as error:
        raise NotASize from error


@lru_cache(maxsize=1024)
def parse(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise NotASize
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, MemoryError) as error:
        raise NotASize from error


def _evaluate(tree: ast.expr, symbol: Callable[[str], Dim]) -> Dim:
    match tree:
        case ast.Constant(int(number)) if number < _MAX_NUMBER:
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, symbol)
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return symbol(name)
        case ast.Call(ast.Name(function), operands, []):
            return _apply(function, [_evaluate(operand, symbol) for operand in operands])
    raise NotASize


def _apply(function: str, operands: list[Dim]) -> Dim:
    match function, operands:
        case "Integer", [int(number)]:
            return number
        case "Add", _:
            return sum(operands)
        case "Mul", _:
            return product(operands)
        case "FloorDiv" | "CleanDiv", [dividend, divisor]:
            return dividend // divisor
        case "Mod" | "PythonMod", [dividend, divisor]:
            return dividend % divisor
        case "Pow", [base, int(power)] if 0 <= power <= _MAX_POWER and _is_modest(base):
            return product([base] * power)
    raise NotASize


def _is_modest(base: Dim) -> bool:
    """Powers of powers would take any amount of memory."""
    numbers = [base] if isinstance(base, int) else [factor for _, factor in base.terms]
    return all(abs(number) < _MAX_NUMBER for number in numbers)

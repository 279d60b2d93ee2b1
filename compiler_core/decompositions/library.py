"""How a decomposition is declared. Any file in this folder may hold some:

    @decomposition(ops.Neg, needs=Needs.FLOAT)
    def negate_by_multiplying(node: Node, edit: Rewriter) -> Declined | None:
        edit.replace(node.output, times(edit, node.inputs[0], -1))

It edits, declines or does nothing, as a pass does. It never asks whether it is wanted: a runtime's
objection decides that, and may name the forms that it prefers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto

from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import DType, Node, Op
from compiler_core.rewrite import Declined, Rewriter
from compiler_core.rewrite.rule import RuleFunction


class Needs(Flag):
    """What must be true of a node for a decomposition to be right."""

    NOTHING = 0
    UNQUANTIZED = auto()
    # A float32 result, and nothing quantized.
    FLOAT = auto()
    STATIC = auto()


@dataclass(frozen=True)
class Decomposition:
    name: str
    roots: tuple[type[Op], ...]
    function: RuleFunction
    needs: Needs
    on_request: bool

    def apply(self, node: Node, edit: Rewriter) -> Declined | None:
        values = (*node.inputs, *node.outputs)
        is_quantized = any(map(quantization_of, values))
        if Needs.UNQUANTIZED in self.needs and is_quantized:
            return Declined("it is quantized")
        is_float = not is_quantized and all(y.dtype is DType.FLOAT32 for y in node.outputs)
        if Needs.FLOAT in self.needs and not is_float:
            return Declined("it is not float32")
        if Needs.STATIC in self.needs and not all(value.type.is_static for value in values):
            return Declined("a size is open")
        return self.function(node, edit)


LIBRARY: list[Decomposition] = []


def decomposition(
    *roots: type[Op], needs: Needs = Needs.NOTHING, on_request: bool = False
) -> Callable[[RuleFunction], Decomposition]:
    """Adds a form of these operators to the library. An operator's forms are tried in the order of
    their definitions. One that is `on_request` is tried only where an objection names it."""

    def register(function: RuleFunction) -> Decomposition:
        LIBRARY.append(Decomposition(function.__name__, roots, function, needs, on_request))
        return LIBRARY[-1]

    return register


def usual_forms(op: Op) -> list[Decomposition]:
    return [form for form in LIBRARY if isinstance(op, form.roots) and not form.on_request]

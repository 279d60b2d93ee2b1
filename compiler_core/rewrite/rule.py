"""A rule: a named function on the nodes of some root operators."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from compiler_core.ir import Node, Op
from compiler_core.rewrite.device import ANY_DEVICE, DeviceModel
from compiler_core.rewrite.rewriter import Declined, Rewriter

RuleFunction = Callable[[Node, Rewriter], Declined | None]


class Phase(IntEnum):
    """A phase starts once those before it have settled, because its rules hide their patterns.
    The earlier rules keep running, and tidy up after it."""

    # Finds composite operators. It runs along with SIMPLIFY, and ends with it.
    RECOGNIZE = 0
    SIMPLIFY = 1
    # Weighs a whole region, which must have settled and still have its composite operators.
    RESTRUCTURE = 2
    # Composite operators take the form that the device chooses.
    DECOMPOSE = 3
    FINISH = 4
    # Only the order of the nodes changes, so nothing runs again.
    SCHEDULE = 5
    # Apart from the others: the quantizer applies these, once, to the integer nodes that it made.
    QUANTIZED = 6


@dataclass(frozen=True)
class Rule:
    name: str
    doc: str
    roots: tuple[type[Op], ...]
    apply: RuleFunction
    phase: Phase = Phase.SIMPLIFY
    # Other spellings of the knob.
    aliases: tuple[str, ...] = ()
    default: bool = True
    # If not, it is off where the job quantizes to integers, unless its knob is set.
    suits_integers: bool = True
    # What it finds as `edit.device`.
    device: DeviceModel = ANY_DEVICE

    @property
    def summary(self) -> str:
        return " ".join(self.doc.split("\n\n")[0].split())


def rule(
    *roots: type[Op],
    phase: Phase = Phase.SIMPLIFY,
    aliases: tuple[str, ...] = (),
    default: bool = True,
    suits_integers: bool = True,
) -> Callable[[RuleFunction], Rule]:
    """Make a rule of a function. Its name is the knob, and its docstring the knob's manual.

    The function edits through the rewriter, declines, or returns having done neither when the
    node is nothing like its pattern.
    """

    def decorate(function: RuleFunction) -> Rule:
        doc = inspect.getdoc(function) or ""
        return Rule(
            function.__name__, doc, roots, function, phase, aliases, default, suits_integers
        )

    return decorate

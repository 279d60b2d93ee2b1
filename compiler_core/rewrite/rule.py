"""A rule: a named function on the nodes of some root operators."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from compiler_core.ir import Node, Op
from compiler_core.rewrite.rewriter import Rewriter


@dataclass(frozen=True)
class Declined:
    """The pattern was there, but a guard failed. Users read the reason in the log."""

    reason: str


RuleFunction = Callable[[Node, Rewriter], Declined | None]


class Priority(IntEnum):
    """Which of the rules on one node goes first."""

    CLEAN_UP = 0
    BEFORE_FOLDING = 1
    FOLD = 2
    # Makes a composite operator, and so drops out once those are decomposed.
    RECOGNIZE = 3
    FUSE = 4
    LAST = 5
    # Each of these joins in only once the rules above it have settled, since it hides patterns.
    DECOMPOSE = 6
    FINISH = 7
    SCHEDULE = 8


@dataclass(frozen=True)
class Rule:
    name: str
    doc: str
    roots: tuple[type[Op], ...]
    apply: RuleFunction
    priority: Priority = Priority.FUSE
    # Other spellings of the knob.
    aliases: tuple[str, ...] = ()
    default: bool = True
    # It speeds up float32 in XNNPACK, and may cost elsewhere.
    tunes_for_cpu: bool = False

    @property
    def summary(self) -> str:
        return " ".join(self.doc.split("\n\n")[0].split())


def rule(
    *roots: type[Op],
    priority: Priority = Priority.FUSE,
    aliases: tuple[str, ...] = (),
    default: bool = True,
    tunes_for_cpu: bool = False,
) -> Callable[[RuleFunction], Rule]:
    """Make a rule of a function. Its name is the knob, and its docstring the knob's manual.

    The function edits through the rewriter, declines, or returns having done neither when the
    node is nothing like its pattern.
    """

    def decorate(function: RuleFunction) -> Rule:
        doc = inspect.getdoc(function) or ""
        return Rule(
            function.__name__, doc, roots, function, priority, aliases, default, tunes_for_cpu
        )

    return decorate

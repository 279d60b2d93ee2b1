"""Decomposes whatever a runtime objects to, until nothing is left."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from compiler_core.decompositions.library import Decomposition, usual_forms
from compiler_core.errors import ErrorCode, NodeError, listed
from compiler_core.ir import Module, Node, Op
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Declined, Phase, Rewrite, Rewriter, Rule, run_rules


@dataclass(frozen=True)
class Objection:
    """Why a runtime cannot compute a node as it stands. The log and the report print the reason."""

    reason: str
    # What to try, best first; forms of other operators are skipped. By default, the usual forms.
    forms: Sequence[Decomposition] | None = None


class Runtime(ABC):
    """What will compute a graph: a device, TFLite's kernels, an old release of them, or NNAPI."""

    # Rules that need more than one node to see that they are needed. They go first.
    workarounds: Sequence[Rule] = ()
    # Whether something else computes a node that it still objects to.
    falls_back = False

    @abstractmethod
    def objection(self, node: Node) -> Objection | None:
        """None if it computes the node, and rightly."""

    def refusal(self, faults: str) -> str:
        """The job's error message, around the objections that no decomposition met."""
        return (
            f"The model cannot run: {faults}. Export it without them. If they only prepare its "
            "inputs or finish its outputs, `inputs` and `outputs` can cut them off."
        )


def legalize(
    module: Module, runtimes: Sequence[Runtime], log: PassLog, phase: str = "emit"
) -> list[Rewrite]:
    """Rewrites `module` in place. Raises CompileError if a node is left that cannot run."""
    workarounds = [rule for runtime in runtimes for rule in runtime.workarounds]
    history = run_rules(module, [*workarounds, decomposing(runtimes)], log, phase)
    for runtime in runtimes:
        if not runtime.falls_back:
            _refuse_what_is_left(module, runtime)
    return history


def decomposing(
    runtimes: Sequence[Runtime], roots: tuple[type[Op], ...] = (Op,), phase: Phase = Phase.SIMPLIFY
) -> Rule:
    """The rule that meets these runtimes' objections. The first of them has the first choice."""

    def decompose(node: Node, edit: Rewriter) -> Declined | None:
        declined = None
        for objection in filter(None, (runtime.objection(node) for runtime in runtimes)):
            for form in _forms(objection, node.op):
                if refusal := form.apply(node, edit):
                    declined = Declined(f"{objection.reason}; for {form.name}, {refusal.reason}")
                elif edit.has_replaced:
                    edit.explain(form.name, objection.reason)
                    return None
        return declined

    return Rule("decompose", "", roots, decompose, phase)


def _forms(objection: Objection, op: Op) -> list[Decomposition]:
    if objection.forms is None:
        return usual_forms(op)
    return [form for form in objection.forms if isinstance(op, form.roots)]


def _refuse_what_is_left(module: Module, runtime: Runtime) -> None:
    nodes = defaultdict(list)
    for node in module.nodes():
        if objection := runtime.objection(node):
            nodes[objection.reason, node.op.name].append(node.name)
    if nodes:
        faults = (f"{why}, at {listed(names, 2)} ({op})" for (why, op), names in nodes.items())
        message = runtime.refusal("; ".join(faults))
        raise NodeError(ErrorCode.UNSUPPORTED_OPERATOR, message, chain(*nodes.values()))

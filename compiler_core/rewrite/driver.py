"""The worklist that runs rules to a fixed point."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.ir import Graph, Module, Node
from compiler_core.ir.check import BrokenGraph, check_module
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite.rewriter import Change, Rewriter
from compiler_core.rewrite.rule import Phase, Rule

# Far above what rules that end ever need, so passing it means that they undo each other.
_REWRITES_PER_NODE = 50
_SPARE_REWRITES = 1000


@dataclass(frozen=True)
class Rewrite:
    rule: str
    node: str
    tensor: str


def run_rules(
    module: Module,
    rules: Sequence[Rule],
    log: PassLog,
    phase: str = "optimize",
    stop_after: int | None = None,
) -> list[Rewrite]:
    """Rewrite `module` in place, and return what was done, in order.

    On each node, the rules of the phases that have begun are tried in the order given.
    Runs are repeatable, so `stop_after` gives the module as it stood after that many rewrites.
    """
    run = _Run(
        [rule for rule in rules if rule.phase is not Phase.QUANTIZED], log, phase, stop_after
    )
    done: set[Graph] = set()
    while graphs := [graph for graph in module.graphs if graph not in done]:
        for graph in graphs:
            run.settle(graph)
        done.update(graphs)
    run.summarize()
    try:
        check_module(module)
    except BrokenGraph as error:
        names = ", ".join(sorted({rewrite.rule for rewrite in run.history})) or "the importer"
        raise CompileError(
            ErrorCode.INTERNAL_ERROR, f"The graph is broken after {names}: {error}."
        ) from error
    return run.history


def _first_phase(rule: Rule) -> Phase:
    return max(rule.phase, Phase.SIMPLIFY)


def _runs_in(phase: Phase, rule: Rule) -> bool:
    return phase is Phase.SIMPLIFY if rule.phase is Phase.RECOGNIZE else rule.phase <= phase


class _Run:
    def __init__(self, rules: Sequence[Rule], log: PassLog, phase: str, stop: int | None) -> None:
        self.rules = rules
        self.log, self.phase, self.stop = log, phase, stop
        self.history: list[Rewrite] = []
        self.seconds: dict[str, float] = defaultdict(float)
        self.declined: Counter[str] = Counter()

    def settle(self, graph: Graph) -> None:
        """Sweep until a sweep changes nothing. Only that sweep's refusals are final, and logged."""
        cap = len(self.history) + _REWRITES_PER_NODE * len(graph) + _SPARE_REWRITES
        edit = Rewriter(graph)
        refusals: list[tuple[Rule, Node, str]] = []
        for phase in sorted(set(map(_first_phase, self.rules))):
            # What has settled is not tried again, unless the newcomers change something.
            rules = [rule for rule in self.rules if _first_phase(rule) is phase]
            while True:
                before = len(self.history)
                found = self._sweep(edit, rules, cap)
                if len(self.history) == before or phase is Phase.SCHEDULE:
                    break
                refusals, rules = [], [rule for rule in self.rules if _runs_in(phase, rule)]
            refusals += found
        for rule, node, reason in refusals:
            self.declined[rule.name] += 1
            self.log.declined(self.phase, rule.name, node, reason)

    def _sweep(self, edit: Rewriter, rules: list[Rule], cap: int) -> list[tuple[Rule, Node, str]]:
        by_root: dict[type, list[Rule]] = {}
        edit.sweep_memo.clear()
        refusals = []
        queued = set(edit.graph)
        queue = sorted((node.place, node) for node in queued)
        while queue and len(self.history) != self.stop:
            _, node = heapq.heappop(queue)
            queued.remove(node)
            if node not in edit.graph:
                continue
            if (root := type(node.op)) not in by_root:
                by_root[root] = [rule for rule in rules if issubclass(root, rule.roots)]
            for rule in by_root[root]:
                outcome = self._try(rule, node, edit)
                if isinstance(outcome, str):
                    refusals.append((rule, node, outcome))
                elif outcome is not None:
                    self._record(rule, node, outcome, cap)
                    for touched in outcome.touched:
                        if touched not in queued and touched in edit.graph:
                            queued.add(touched)
                            heapq.heappush(queue, (touched.place, touched))
                    break
        return refusals

    def _try(self, rule: Rule, node: Node, edit: Rewriter) -> Change | str | None:
        started = time.perf_counter()
        try:
            edit.begin(node, rule.device)
            declined = rule.apply(node, edit)
            change = edit.finish(node)
        except (CompileError, MemoryError):
            raise
        except Exception as error:
            raise CompileError(
                ErrorCode.INTERNAL_ERROR,
                f"The pass {rule.name} failed on {node}: {excerpt(error)}. "
                "This is a fault in Graphkiln; turning off that knob avoids it.",
            ) from error
        self.seconds[rule.name] += time.perf_counter() - started
        return change or (declined.reason if declined else None)

    def _record(self, rule: Rule, node: Node, change: Change, cap: int) -> None:
        name = change.form or rule.name
        self.history.append(Rewrite(name, node.name, change.tensor))
        self.log.rewrote(
            self.phase, name, change.removed, change.added, change.reason, change.successions
        )
        if len(self.history) > cap:
            looping = " and ".join(sorted({rewrite.rule for rewrite in self.history[-100:]}))
            raise CompileError(
                ErrorCode.INTERNAL_ERROR,
                f"The passes do not settle: {looping} kept rewriting near {node}. "
                "This is a fault in Graphkiln; turning off that knob avoids it.",
            )

    def summarize(self) -> None:
        rewrites = Counter(rewrite.rule for rewrite in self.history)
        for name in dict.fromkeys([*(rule.name for rule in self.rules), *rewrites]):
            self.log.summary(
                self.phase,
                name,
                rewrites=rewrites[name],
                declined=self.declined[name],
                seconds=round(self.seconds[name], 4),
            )

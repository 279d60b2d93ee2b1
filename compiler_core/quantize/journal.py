"""The quantizer's one way to change a graph.

It builds many candidates and keeps one. So the edits of each are recorded, and only those that led
to the final model are written to the log.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from compiler_core.ir import Graph, Node, SourceTensor, Value
from compiler_core.quantize.spec import key
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Rule
from compiler_core.rewrite.rewriter import Change, Rewriter

PHASE = "quantize"


class Journal:
    def __init__(self) -> None:
        self._changes: list[tuple[str, Change]] = []
        self._refusals: list[tuple[str, Graph, Node, str]] = []

    @contextmanager
    def editing(self, graph: Graph, node: Node, name: str) -> Iterator[Rewriter]:
        """One change at `node`, which the log will show under `name`."""
        edit = Rewriter(graph)
        edit.begin(node)
        yield edit
        if change := edit.finish(node):
            self._changes.append((name, change))

    def apply(self, rules: Sequence[Rule], graph: Graph, node: Node) -> bool:
        """Whether one of them changed the node."""
        count = len(self._changes)
        for rule in rules:
            if node in graph and isinstance(node.op, rule.roots):
                with self.editing(graph, node, rule.name) as edit:
                    edit.device = rule.device
                    if declined := rule.apply(node, edit):
                        self._refusals.append((rule.name, graph, node, declined.reason))
        return len(self._changes) > count

    def write_to(self, log: PassLog) -> None:
        for name, change in self._changes:
            log.rewrote(
                PHASE, name, change.removed, change.added, change.reason, change.successions
            )
        for name, graph, node, reason in self._refusals:
            if node in graph:
                log.declined(PHASE, name, node, reason)


def keyed(value: Value, node: Node, role: str) -> Value:
    """Give a new tensor, which plays this role for `node`, the key that calibration needs."""
    return keyed_like(value, node.output, role)


def keyed_like(value: Value, original: Value, role: str) -> Value:
    value.source = SourceTensor(f"{key(original)}/{role}")
    return value

"""Follows each source node through the logged rewrites, to the file that was written."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from compiler_core.backends.tflite.schema import listed, operator_label
from compiler_core.fates.reasons import Reasons
from compiler_core.importers.source_nodes import Imported, SourceNode, SourceNodes
from compiler_core.ir import Module, Node, Origin
from compiler_core.ir.succession import Outcome, Role, Succession
from compiler_core.reporting.fates import ArtifactOperator, NodeFate
from compiler_core.reporting.ledger import Ledger
from compiler_core.rewrite.lineage import main_node, role_of

_AN_INPUT = "It is an input."
_WITHOUT_NODES = {
    Imported.UNREAD: ("removed", "No output depends on it."),
    Imported.SHARED: ("removed", "Another signature computes the same, and they share its nodes."),
    Imported.CONTROL: (
        "removed",
        "It steers a loop or a branch, which TFLite does in its own way.",
    ),
    Imported.CONSTANT: ("folded", "Its result is known before the model runs."),
    Imported.BOOKKEEPING: ("removed", "It handles a list or a variable, which needs no operator."),
    Imported.PASSED_ON: ("removed", "It only hands on a tensor that is there already."),
    Imported.INLINED: ("removed", "The nodes of its body took its place."),
    Imported.COMPUTED: ("removed", "Once the model was imported, nothing read its result."),
    Imported.INPUT: ("kept", _AN_INPUT),
}
_IN_A_LOST_BODY = "It lies in a branch or a loop that is gone."


class _End(NamedTuple):
    pass_name: str
    succession: Succession


class Tracer:
    def __init__(self, nodes: SourceNodes, imported: Module) -> None:
        """Make it before any pass runs. It gives each imported node an origin of its own."""
        self._nodes = nodes
        for node in imported.nodes():
            node.origin = replace(node.origin)
        self._imported = {node.origin.owner for node in imported.nodes()}

    def fates(
        self, module: Module, tables: Any, ledger: Ledger, passes: Collection[str]
    ) -> list[NodeFate]:
        """`tables` are those of the file that was written from `module`."""
        file = _File(module, tables, Reasons(ledger, passes))
        history = _History(ledger, file)
        added = [name for name in file.nodes_of if name not in self._nodes]
        fates = [self._fate(name, file, history) for name in (*self._nodes, *added)]
        # Only TensorFlow has a node for each input.
        inputs = dict.fromkeys(name for each in module.signatures for name in each.input_values)
        return fates + [
            NodeFate(name=name, op="Input", fate="kept", reason=_AN_INPUT)
            for name in inputs
            if name not in self._nodes and name not in file.nodes_of
        ]

    def _fate(self, name: str, file: "_File", history: "_History") -> NodeFate:
        source, left = self._nodes.get(name), file.nodes_of.get(name, [])
        facts: dict[str, Any] = {"name": name, "op": source and source.op}
        if source and source.layer:
            facts["layer"] = source.layer
        if left:
            facts["operators"] = [file.operators[node] for node in left]
        end = history.ends.get(name)
        if source and end and (not left or _outweighs(end.succession, left)):
            return NodeFate(**facts, **history.describe(end))
        if left:
            reason = file.operators[main_node(left)].reason
            facts["as"] = _working_operators(left)
            return NodeFate(**facts, fate="kept" if source else "added", reason=reason)
        assert source
        fate, reason = self._without_trace(name, source)
        return NodeFate.model_validate(facts | {"fate": fate, "reason": reason})

    def _without_trace(self, name: str, source: SourceNode) -> tuple[str, str]:
        if name in self._imported and source.imported is Imported.COMPUTED:
            return "removed", _IN_A_LOST_BODY
        return _WITHOUT_NODES[source.imported]


def _outweighs(end: Succession, left: list[Node]) -> bool:
    """Whether the nodes that are left are remnants, or a new operator that it is fused into."""
    return end.role > max(map(role_of, left)) or _founded_its_host(end)


def _working_operators(nodes: list[Node]) -> list[str]:
    highest = max(map(role_of, nodes))
    return list(dict.fromkeys(node.op.file_name for node in nodes if role_of(node) is highest))


def _founded_its_host(end: Succession) -> bool:
    return end.outcome is Outcome.FUSED and end.is_ancestor


class _File:
    def __init__(self, module: Module, tables: Any, reasons: Reasons) -> None:
        self.operators: dict[Node, ArtifactOperator] = {}
        # By the source node that they stand for.
        self.nodes_of: dict[str, list[Node]] = defaultdict(list)
        for graph, subgraph in zip(module.graphs, tables.subgraphs, strict=True):
            names = [tensor.name for tensor in subgraph.tensors]
            seen = {-1, *listed(subgraph.inputs)}
            for node, table in zip(graph.ordered(), subgraph.operators, strict=True):
                constants = [at for at in dict.fromkeys(listed(table.inputs)) if at not in seen]
                seen.update(constants, listed(table.outputs))
                self.nodes_of[node.origin.owner].append(node)
                self.operators[node] = ArtifactOperator(
                    op=operator_label(tables.operatorCodes[table.opcodeIndex]),
                    outputs=[names[at] for at in listed(table.outputs)],
                    constants=[names[at] for at in constants],
                    reason=reasons.why_kept(node),
                )


class _History:
    def __init__(self, ledger: Ledger, file: _File) -> None:
        self._in_file = in_file = {node.origin: node for node in file.operators}
        self._working = {name: _working_operators(each) for name, each in file.nodes_of.items()}
        # Rewrites of what is in the file were those of a trial that was given up.
        steps = [_End(*each) for each in ledger.successions if each[1].origin not in in_file]
        # By source node, the end of its weightiest part; among equals, the last.
        self.ends: dict[str, _End] = {}
        for step in steps:
            if step.succession.outcome is not Outcome.CONTINUED:
                owner = step.succession.origin.owner
                self.ends[owner] = max(step, self.ends.get(owner, step), key=_weight)
        self._last = _follow(steps, lambda each: each.heir)
        self._last_of_activation = _follow(steps, lambda each: each.activation_heir or each.heir)

    def describe(self, end: _End) -> dict[str, Any]:
        name, each = end
        if each.outcome is Outcome.FUSED and each.heir:
            trail = self._last_of_activation if each.activation_heir else self._last
            last = trail.get(each.heir, each.heir)
            if isinstance(last, _End):
                facts = self.describe(last)
                merged = f"`{name}` made it part of {each.heir.owner!r}, which went too."
                return facts | {"reason": f"{merged} {facts['reason']}"}
            if last.owner not in self._working:
                return {"fate": "removed", "reason": _IN_A_LOST_BODY}
            reason = f"`{name}` made it part of one {each.heir_op}."
            host, kinds = self._in_file.get(last), self._working[last.owner]
            if host and host.op.name == each.heir_op:
                kinds = [host.op.file_name]
            return {
                "fate": "fused",
                "as": kinds,
                "into": last.owner,
                "pass": name,
                "reason": reason,
            }
        if each.outcome is Outcome.FOLDED:
            reason = f"Its result is a constant, and `{name}` took it out."
            return {"fate": "folded", "pass": name, "reason": reason}
        reason = f"After `{name}`, nothing needs it."
        if each.outcome is Outcome.REDUNDANT:
            where = f"from {each.heir.owner!r}" if each.heir else "as an input"
            reason = f"`{name}` found that its result is there already, {where}."
        return {"fate": "removed", "pass": name, "reason": reason}


def _follow(
    steps: list[_End], heir_of: Callable[[Succession], Origin | None]
) -> dict[Origin, Origin | _End]:
    """For each node that is gone, the node of the file that has its work, or where that ended."""
    last: dict[Origin, Origin | _End] = {}
    for step in reversed(steps):
        each, heir = step.succession, heir_of(step.succession)
        goes_on = each.outcome in (Outcome.CONTINUED, Outcome.FUSED)
        last[each.origin] = last.get(heir, heir) if goes_on and heir else step
    return last


def _weight(end: _End) -> tuple[Role, bool, bool]:
    each = end.succession
    return each.role, _founded_its_host(each), each.outcome is Outcome.FUSED

"""A whole model: its graphs, the signatures that call them, and what travels with them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from compiler_core.ir.dims import Symbol
from compiler_core.ir.graph import ABSENT, Graph, Node, Value


class SizeRange(NamedTuple):
    """What the source says of an open size."""

    least: int
    most: int | None
    # One that it is known to take.
    example: int | None


@dataclass
class Signature:
    """A way to call a graph. The maps go from the caller's names to positions in the graph."""

    key: str
    graph: Graph
    inputs: dict[str, int]
    outputs: dict[str, int]
    # By the names in the inputs' shapes, where an axis may be a formula such as 32 · h.
    size_ranges: dict[Symbol, SizeRange] = field(default_factory=dict, kw_only=True)
    # The source has float64 tensors, which the graph computes in float32.
    narrows_float64: bool = field(default=False, kw_only=True)

    @staticmethod
    def of(key: str, graph: Graph) -> Signature:
        """Keyed by the graph's own names, which must be distinct."""
        inputs = {value.name: position for position, value in enumerate(graph.inputs)}
        outputs = {name: position for position, name in enumerate(graph.output_names)}
        return Signature(key, graph, inputs, outputs)

    @property
    def input_values(self) -> dict[str, Value]:
        return {name: self.graph.inputs[at] for name, at in self.inputs.items()}

    @property
    def output_values(self) -> dict[str, Value]:
        return {name: self.graph.outputs[at] for name, at in self.outputs.items()}


@dataclass
class Module:
    # The first is the default.
    signatures: list[Signature]
    # Graphs to keep whether or not anything calls them, in file order.
    pinned_graphs: list[Graph] = field(default_factory=list)
    description: bytes = b"Compiled by Graphkiln"
    metadata: list[tuple[str, bytes]] = field(default_factory=list)
    # Files zipped onto the end of a TFLite model, such as label lists.
    attachments: dict[str, bytes] = field(default_factory=dict)

    @property
    def graphs(self) -> list[Graph]:
        """Every graph, the primary one first."""
        found = list(dict.fromkeys([*self.pinned_graphs, *(s.graph for s in self.signatures)]))
        seen = set(found)
        for graph in found:
            for called in (called for node in graph for called in node.op.subgraphs):
                if called not in seen:
                    seen.add(called)
                    found.append(called)
        return found

    def nodes(self) -> Iterator[Node]:
        for graph in self.graphs:
            yield from graph

    def drop_unused_nodes(self) -> None:
        """Lowerings build sizes and alternatives that they then turn out not to need."""
        for graph in self.graphs:
            for node in reversed(list(graph)):
                if node.is_unused:
                    graph.remove_node(node)

    def clone(self) -> Module:
        """A copy to edit freely. Constants share their arrays with the original."""
        copies = {graph: Graph(graph.name) for graph in self.graphs}
        for graph in copies:
            _copy_graph(graph, copies)
        return replace(
            self,
            signatures=[replace(s, graph=copies[s.graph]) for s in self.signatures],
            pinned_graphs=[copies[graph] for graph in self.pinned_graphs],
        )


def _copy_graph(graph: Graph, copies: dict[Graph, Graph]) -> None:
    target = copies[graph]
    values = {ABSENT: ABSENT}

    def copy_of(value: Value) -> Value:
        if value not in values:
            values[value] = replace(value, producer=None, uses={})
        return values[value]

    target.from_tflite, target.debug_metadata_index = graph.from_tflite, graph.debug_metadata_index
    target.inputs = [copy_of(value) for value in graph.inputs]
    for node in graph.ordered():
        op = node.op.with_subgraphs([copies[called] for called in node.op.subgraphs])
        copy = target.add_node(op, [copy_of(value) for value in node.inputs], [], node.origin)
        copy.outputs = tuple(copy_of(value) for value in node.outputs)
        for output in copy.outputs:
            output.producer = copy
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        target.add_output(name, copy_of(value))

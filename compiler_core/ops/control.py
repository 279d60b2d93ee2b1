"""Branches and loops. A subgraph sees only its own inputs: pass in all that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from compiler_core.ir import Builtin, DType, Graph, Op, TensorType, Trait, Value, unknown
from compiler_core.ops.rules import require


def _require_matching(values: Sequence[Value], slots: Sequence[Value], what: str) -> None:
    require(len(values) == len(slots), f"{what} are {len(values)} tensors, not {len(slots)}")
    for value, slot in zip(values, slots, strict=True):
        require(value.type.agrees_with(slot.type), f"{what} have {value.type} for {slot.type}")


def _require_flag(value: Value) -> None:
    is_single = all(not isinstance(dim, int) or dim == 1 for dim in value.shape)
    require(value.dtype is DType.BOOL and is_single, f"the condition is {value.type}, not one bool")


def _either(a: TensorType, b: TensorType) -> TensorType:
    """The type of a tensor that has one of these two."""
    require((a.dtype, a.rank) == (b.dtype, b.rank), f"a result is {a} or {b}")
    return a.with_shape(x if x == y else unknown() for x, y in zip(a.shape, b.shape, strict=True))


@dataclass(frozen=True)
class If(Op):
    """Calls one of two graphs with the inputs after the first, which is the condition."""

    then_graph: Graph
    else_graph: Graph

    builtin = Builtin("IF", "If", subgraphs=("thenSubgraphIndex", "elseSubgraphIndex"))
    traits = Trait.PARTIAL

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return self.then_graph, self.else_graph

    def with_subgraphs(self, subgraphs: Sequence[Graph]) -> Self:
        return replace(self, then_graph=subgraphs[0], else_graph=subgraphs[1])

    def infer(self, condition: Value, *arguments: Value) -> list[TensorType]:
        _require_flag(condition)
        for graph in self.subgraphs:
            _require_matching(arguments, graph.inputs, "the arguments")
        first, second = self.then_graph.outputs, self.else_graph.outputs
        require(len(first) == len(second), "the branches give different numbers of results")
        return [_either(a.type, b.type) for a, b in zip(first, second, strict=True)]


@dataclass(frozen=True)
class While(Op):
    """Replaces its values by `body(values)` for as long as `condition(values)` holds.

    A dimension that the body changes must be unknown in both graphs' inputs.
    """

    condition: Graph
    body: Graph

    builtin = Builtin("WHILE", "While", subgraphs=("condSubgraphIndex", "bodySubgraphIndex"))
    traits = Trait.PARTIAL

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return self.condition, self.body

    def with_subgraphs(self, subgraphs: Sequence[Graph]) -> Self:
        return replace(self, condition=subgraphs[0], body=subgraphs[1])

    def infer(self, *initial: Value) -> list[TensorType]:
        require(len(self.condition.outputs) == 1, "the condition must give one result")
        _require_flag(self.condition.outputs[0])
        for graph in self.subgraphs:
            _require_matching(initial, graph.inputs, "the initial values")
        _require_matching(self.body.outputs, self.body.inputs, "the body's results")
        pairs = zip(initial, self.body.inputs, self.body.outputs, strict=True)
        # A size that the body hands on unchanged is the initial one.
        return [
            first.type.with_shape(
                start if after in (before, start) else unknown()
                for start, before, after in zip(first.shape, taken.shape, given.shape, strict=True)
            )
            for first, taken, given in pairs
        ]

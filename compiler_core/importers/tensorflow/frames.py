"""Finds the branches and loops of TF1, which are not functions but paths through the graph.

cond:        x → Switch ⇉ ... ⇉ Merge
while_loop:  x → Enter → Merge → Switch → Exit
                           ↑       ↓
                 NextIteration ← ...
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from compiler_core.importers.source import unsupported
from compiler_core.importers.tensorflow.flatten import INLINED, FlatGraph, postorder
from compiler_core.importers.tensorflow.nodes import Ref, TfNode

FLOW = frozenset({"LoopCond"}).union(
    *({op, f"Ref{op}"} for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration"))
)


class Side(NamedTuple):
    """One side of a branch."""

    predicate: Ref
    taken: bool


# The branches and the named loops around a node, outermost first.
Place = tuple[Side | str, ...]


@dataclass(eq=False)
class Branch:
    place: Place
    predicate: Ref
    # For each Merge, its input where the predicate is true, and where it is false.
    merges: dict[str, tuple[Ref, Ref]] = field(default_factory=dict)


@dataclass(eq=False)
class Loop:
    # Inside the loop.
    place: Place
    predicate: Ref | None = None
    # For each Merge, the tensor that it starts with, and the one that it goes on with.
    merges: dict[str, tuple[Ref, Ref]] = field(default_factory=dict)


def kind(node: TfNode) -> str:
    return node.op.removeprefix("Ref")


def irregular(name: str) -> Exception:
    return unsupported({"control flow that `tf.cond` and `tf.while_loop` do not make": [name]})


class Frames:
    """Where each of `nodes` lies, and which branch or loop each Merge and Exit ends."""

    def __init__(self, graph: FlatGraph, nodes: Collection[TfNode], fed: Collection[Ref]) -> None:
        self._graph, self._fed = graph, fed
        self._places: dict[str, Place] = {}
        self._predicates: dict[str, Ref] = {}
        # For each depth, how many branches and loops have ended before a node. Merges with equal
        # counts cannot depend on each other, so one If can compute them all.
        self._stages: dict[str, tuple[int, ...]] = {}
        self._branches: dict[object, Branch] = {}
        self._loops: dict[Place, Loop] = {}
        # The construct, and the Merge in it whose value the node gives.
        self.ends: dict[str, tuple[Branch | Loop, str]] = {}
        self._entries: dict[str, list[str]] = {}
        for node in (node for node in nodes if kind(node) == "Enter"):
            self._entries.setdefault(node["frame_name"], []).append(node.name)
        if any(node.op in FLOW for node in nodes):
            for name in postorder((node.name for node in nodes), self._earlier):
                self._locate(graph[name])

    def __bool__(self) -> bool:
        return bool(self._places)

    def place(self, name: str) -> Place:
        return self._places.get(name, ())

    def place_of(self, ref: Ref) -> Place:
        if ref in self._fed:
            return ()
        if ref.node in self._predicates:
            return (*self.place(ref.node), Side(self._predicates[ref.node], bool(ref.port)))
        return self.place(ref.node)

    def pivots(self, node: TfNode, running: Collection[str]) -> list[str]:
        """The control inputs that keep a node in its place, when only `running` nodes compute."""

        def stays(name: str) -> bool:
            other = self._graph[name]
            return name in running or (other.op in (*FLOW, "Identity") and bool(self.place(name)))

        def skipped(name: str) -> Iterable[str]:
            return () if stays(name) or not self.place(name) else self._earlier(name)

        return [name for name in postorder(node.controls, skipped) if stays(name)]

    def _inputs(self, node: TfNode) -> list[Ref]:
        return [self._graph.resolve(ref, self._fed) for ref in node.inputs]

    def _is(self, ref: Ref, *kinds: str) -> bool:
        return ref not in self._fed and kind(self._graph[ref.node]) in kinds

    def _earlier(self, name: str) -> Iterator[str]:
        node = self._graph[name]
        for ref in self._inputs(node):
            if ref not in self._fed and not self._is(ref, "NextIteration"):
                yield ref.node
        yield from node.controls
        if kind(node) == "Exit" and node.inputs:  # It comes after all that enters its loop.
            for ref in self._inputs(self._graph[self._source(self._inputs(node)[0]).node]):
                if self._is(ref, "Enter"):
                    yield from self._entries.get(self._graph[ref.node]["frame_name"], ())

    def _locate(self, node: TfNode) -> None:
        inputs = self._inputs(node)
        controls = () if node.op == INLINED else node.controls  # A call awaits its whole body.
        around = [*map(self.place_of, inputs), *map(self.place, controls)]
        place = max(around, key=len, default=())
        before = (self._stages.get(name, ()) for name in self._earlier(node.name))
        stages = tuple(map(max, zip_longest(*before, fillvalue=0)))
        if node.op in FLOW and len(inputs) != (2 if kind(node) in ("Switch", "Merge") else 1):
            raise irregular(node.name)
        match kind(node):
            case "Enter":
                place = (*place, node["frame_name"])
                self._loops.setdefault(place, Loop(place))
            case "LoopCond":
                self._loop(node, place).predicate = inputs[0]
            case "Switch" if not self._is(inputs[1], "LoopCond"):
                self._predicates[node.name] = self._source(inputs[1])
            case "Merge" if any(self._is(ref, "NextIteration") for ref in inputs):
                first, later = sorted(inputs, key=lambda ref: self._is(ref, "NextIteration"))
                if not self._is(first, "Enter"):
                    raise irregular(node.name)
                start = self._inputs(self._graph[first.node])[0]
                self._loop(node, place).merges[node.name] = start, later
            case "Merge":
                place = place[:-1]
                stages = _cut(stages, place)
                self._add_merge(node, inputs, place, stages)
                stages = (*stages[:-1], stages[-1] + 1)
            case "Exit":
                loop, merge = self._loop(node, place), self._source(inputs[0])
                if merge.node not in loop.merges:
                    raise irregular(node.name)
                self.ends[node.name] = loop, merge.node
                place = place[:-1]
                stages = _cut(stages, place)
        self._places[node.name], self._stages[node.name] = place, stages

    def _add_merge(self, node: TfNode, inputs: list[Ref], place: Place, stages: object) -> None:
        sides = {self.place_of(ref): ref for ref in inputs}
        side = next(iter(sides))[-1:]
        if not side or not isinstance(side[0], Side):
            raise irregular(node.name)
        predicate = side[0].predicate
        true, false = (sides.get((*place, Side(predicate, taken))) for taken in (True, False))
        if true is None or false is None:
            raise irregular(node.name)
        branch = self._branches.setdefault((place, predicate, stages), Branch(place, predicate))
        branch.merges[node.name] = true, false
        self.ends[node.name] = branch, node.name

    def _loop(self, node: TfNode, place: Place) -> Loop:
        if place not in self._loops:
            raise irregular(node.name)
        return self._loops[place]

    def _source(self, ref: Ref) -> Ref:
        """The tensor that `ref` only hands on."""
        seen = set()
        while ref not in seen and self._is(ref, "Identity", "Switch", "Enter"):
            seen.add(ref)
            ref = next(iter(self._inputs(self._graph[ref.node])), ref)
        return ref


def _cut(stages: tuple[int, ...], place: Place) -> tuple[int, ...]:
    return (*stages, *[0] * (len(place) + 1))[: len(place) + 1]

"""Chooses the runs of nodes to compute in patches, and their grids.

Every run of local nodes with one result is estimated on every grid. For a ceiling on the memory
alive, the cheapest runs that keep all nodes below it are a shortest path. Lowering the ceiling
gives ever smaller and slower plans. The caller measures the plan that it takes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.devices.microcontroller.patches.geometry import (
    COLUMNS,
    ROWS,
    Cut,
    divide,
    extent,
    images,
    is_local,
    trace_back,
)
from compiler_core.devices.microcontroller.patches.rewrite import Region
from compiler_core.ir import Array, Graph, Node, Value
from compiler_core.ir.costs import byte_size, macs

# Along one axis. One CONCATENATION can join them.
_PARTS = np.array([1, 2, 3, 4, 5, 6, 8, 10])
_LONGEST_RUN = 24
_CEILING_STEP = 0.97
# About what the interpreter keeps for each node, and for each scale of a layer.
_NODE_BYTES, _SCALE_BYTES = 200, 8
# What a share of the arena that goes to such tables weighs, against the same share of the MACs.
_TABLE_WEIGHTS = (1, 30)


@dataclass(frozen=True)
class Plan:
    regions: tuple[Region, ...]
    # The memory alive at its peak, and the tables of the added nodes.
    bytes: int
    added_macs: int


@dataclass(frozen=True)
class _Run:
    """Its arrays have an element for each grid: [parts down, parts across]."""

    start: int
    stop: int
    peak: Array
    added_macs: Array
    added_tables: Array


def plans(graph: Graph) -> list[Plan]:
    """The fastest first."""
    memory = _Memory(graph)
    runs = [run for stop in range(1, len(graph) + 1) for run in memory.runs_ending_at(stop)]
    found: dict[tuple[Region, ...], Plan] = {}
    whole_macs, whole_peak = max(1, sum(map(macs, graph))), max(memory.alive, default=0)
    for weight in _TABLE_WEIGHTS if runs else ():
        costs = [r.added_macs / whole_macs + weight * r.added_tables / whole_peak for r in runs]
        ceiling = whole_peak - 1
        while plan := _cheapest_below(ceiling, memory.alive, runs, np.array(costs)):
            found[plan.regions] = plan
            ceiling = int(ceiling * _CEILING_STEP) if ceiling else -1
    return sorted(found.values(), key=lambda plan: (plan.added_macs, plan.bytes))


def peak_bytes(graph: Graph) -> int:
    """What a plan's `bytes` are without any patches."""
    return max(_Memory(graph).alive, default=0)


def _cheapest_below(
    ceiling: int, alive: Sequence[int], runs: Sequence[_Run], costs: Array
) -> Plan | None:
    peaks = np.array([run.peak for run in runs])
    costs = np.where(peaks <= ceiling, costs, np.inf).reshape(len(runs), -1)
    grids, least = costs.argmin(1), costs.min(1)
    ending_at: dict[int, list[int]] = {}
    for index in np.flatnonzero(np.isfinite(least)).tolist():
        ending_at.setdefault(runs[index].stop, []).append(index)
    # For the nodes up to each place: the least cost, and the runs that have it.
    best: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for stop, size in enumerate(alive, 1):
        ways = [best[-1] if size <= ceiling else (np.inf, ())]
        for index in ending_at.get(stop, ()):
            cost, earlier = best[runs[index].start]
            ways.append((cost + least[index], (*earlier, index)))
        best.append(min(ways))
    if not np.isfinite(best[-1][0]):
        return None
    regions, left, added_macs, added_tables = [], list(alive), 0, 0
    for index in best[-1][1]:
        run, grid = runs[index], divmod(int(grids[index]), len(_PARTS))
        regions.append(Region(run.start, run.stop, int(_PARTS[grid[0]]), int(_PARTS[grid[1]])))
        left[run.start : run.stop] = [int(run.peak[grid])] * (run.stop - run.start)
        added_macs += int(run.added_macs[grid])
        added_tables += int(run.added_tables[grid])
    return Plan(tuple(regions), max(left) + added_tables, added_macs)


class _Memory:
    def __init__(self, graph: Graph) -> None:
        self._order = order = graph.ordered()
        place = {node: at for at, node in enumerate([*order, graph.sink])}
        self._made = dict.fromkeys(graph.inputs, -1)
        self._made |= {value: place[node] for node in order for value in node.outputs}
        self._last_read = {
            value: max((place[user] for user in value.users), default=made)
            for value, made in self._made.items()
        }
        # What is held just before each node, and at the end.
        self._held = np.zeros(len(order) + 1, np.int64)
        for value, made in self._made.items():
            self._held[made + 1 : self._last_read[value] + 1] += byte_size(value)
        self.alive = [
            int(self._held[at]) + sum(map(byte_size, node.outputs)) for at, node in enumerate(order)
        ]
        others = (size for node, size in zip(order, self.alive, strict=True) if not is_local(node))
        self._floor = max(others, default=0)

    def runs_ending_at(self, stop: int) -> Iterator[_Run]:
        first = stop
        while first and stop - first < _LONGEST_RUN and self._can_join(first - 1, stop):
            first -= 1
        if stop - first < 2 or max(self.alive[first:stop]) <= self._floor:
            return
        nodes = self._order[first:stop]
        sizes, result = _PatchSizes(nodes), byte_size(nodes[-1].output)
        count = np.outer(_PARTS, _PARTS)
        finished = result - result // count
        joining = self._held[stop] + result
        added_macs, added_tables = np.zeros(count.shape), count * _NODE_BYTES
        for start in reversed(range(first, stop)):
            node = self._order[start]
            added_macs = added_macs + macs(node) * (sizes.repeats(node) - 1)
            added_tables = added_tables + (count - 1) * _table_bytes(node)
            if max(self.alive[start:stop]) > self._floor:
                working = self._working_set(start, stop, sizes)
                peak = np.maximum(self._held[start] + finished + working, joining)
                yield _Run(
                    start, stop, np.where(sizes.fits, peak, np.inf), added_macs, added_tables
                )

    def _can_join(self, at: int, stop: int) -> bool:
        node = self._order[at]
        if not is_local(node):
            return False
        if at == stop - 1:
            return True
        is_inner = at < self._last_read[node.output] < stop
        return is_inner and all(position < len(images(user)) for user, position in node.output.uses)

    def _working_set(self, start: int, stop: int, sizes: "_PatchSizes") -> Array:
        """The most that the largest patch holds at once."""
        peak = np.zeros(sizes.fits.shape)
        held: list[Node] = []
        for at in range(start, stop):
            node = self._order[at]
            cutting = sum(sizes.gives[earlier] for earlier in held) + sizes.copies[node]
            held = [earlier for earlier in held if self._last_read[earlier.output] > at]
            computing = sum(sizes.gives[earlier] for earlier in held) + sizes.reads[node]
            peak = np.maximum(peak, np.maximum(cutting, computing + sizes.gives[node]))
            held.append(node)
        return peak


def _table_bytes(node: Node) -> int:
    """With those of the SLICE that follows a window."""
    if not isinstance(node.op, ops.Linear):
        return _NODE_BYTES
    scales = node.inputs[1].type.quantization
    has_window = isinstance(node.op, ops.Convolution) and node.inputs[1].shape[1:3] != (1, 1)
    return _NODE_BYTES * (1 + has_window) + _SCALE_BYTES * len(scales.scales if scales else ())


class _PatchSizes:
    """For each node of a run, and each grid: the bytes of its largest patch."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        result = nodes[-1].output
        self.fits = np.outer(*(extent(result, axis) >= _PARTS for axis in (ROWS, COLUMNS)))
        self.fits[0, 0] = False
        # By axis, number of parts, and part.
        self._cuts = [
            [
                [trace_back(nodes, axis, span) for span in divide(size, min(parts, size))]
                for parts in _PARTS.tolist()
            ]
            for axis, size in ((axis, extent(result, axis)) for axis in (ROWS, COLUMNS))
        ]
        self.gives = {node: self._largest(node, None) for node in nodes}
        self.reads: dict[Node, Array] = {}
        # Of what it reads, the part that a SLICE has to make first.
        self.copies: dict[Node, Array] = {}
        for node in nodes:
            read = [(x, self._largest(node, at)) for at, x in enumerate(images(node))]
            self.reads[node] = np.sum([size for _, size in read], axis=0)
            self.copies[node] = np.sum([self._copied(x, size) for x, size in read], axis=0)

    def repeats(self, node: Node) -> Array:
        """How often a pixel of its result is computed, on average."""
        down, across = (
            [sum(len(part[node].gives) for part in parts) for parts in axis] for axis in self._cuts
        )
        return np.outer(down, across) / _pixels(node.output)

    def _largest(self, node: Node, position: int | None) -> Array:
        """Of the input at this position, or else of the result."""
        value = node.output if position is None else node.inputs[position]

        def longest(parts: Sequence[dict[Node, Cut]]) -> int:
            cuts = (part[node] for part in parts)
            return max(len(cut.gives if position is None else cut.reads[position]) for cut in cuts)

        down, across = (list(map(longest, axis)) for axis in self._cuts)
        return np.outer(down, across) * (byte_size(value) / _pixels(value))

    def _copied(self, x: Value, read: Array) -> Array:
        if x.producer not in self.gives:
            return read
        return np.where(read == self.gives[x.producer], 0, read)


def _pixels(value: Value) -> int:
    return extent(value, ROWS) * extent(value, COLUMNS)

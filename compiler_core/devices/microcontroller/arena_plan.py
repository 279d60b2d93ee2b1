"""Gives each tensor its place in the arena ahead of time.

TFLite Micro places the largest tensor first, and that can leave holes. Here several orders are
tried, and a reshape shares its input's memory, which the kernel allows. The offsets travel in a
metadata entry.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.writer import Written
from compiler_core.ir import Graph, Module, Value
from compiler_core.ir.costs import byte_size

ALIGNMENT = 16
_METADATA, _VERSION, _LEFT_TO_THE_RUNTIME = "OfflineMemoryAllocation", 1, -1
# Of moving the buffer that ends highest to the front of an order.
_ROUNDS = 8


@dataclass(eq=False)
class Buffer:
    """It is alive from the step `first` to the step `last`. Step 0 comes before the first node."""

    size: int
    first: int
    last: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _buffers(graph: Graph, keeps_inputs: bool) -> dict[Value, Buffer]:
    order = graph.ordered()
    buffers = {value: Buffer(aligned(byte_size(value)), 0, 0) for value in graph.inputs}
    for step, node in enumerate([*order, graph.sink], 1):
        for value in node.inputs:
            if value in buffers:
                buffers[value].last = step
        if isinstance(node.op, ops.Reshape) and node.inputs[0] in buffers:
            buffers[node.output] = buffers[node.inputs[0]]
        else:
            buffers |= {y: Buffer(aligned(byte_size(y)), step, step) for y in node.outputs}
    for value in graph.inputs if keeps_inputs else ():
        buffers[value].last = len(order) + 1
    return buffers


def _bytes_alive(buffers: Mapping[Value, Buffer]) -> list[int]:
    """At each step. No plan needs less than the largest of these."""
    alive = np.zeros(max((buffer.last for buffer in buffers.values()), default=0) + 1, np.int64)
    for buffer in set(buffers.values()):
        alive[buffer.first : buffer.last + 1] += buffer.size
    return [int(size) for size in alive]


def plan_offsets(graph: Graph, keeps_inputs: bool = False) -> dict[Value, int]:
    by_value = _buffers(graph, keeps_inputs)
    buffers, alive = list(dict.fromkeys(by_value.values())), _bytes_alive(by_value)
    priorities: list[Callable[[Buffer], tuple[int, int]]] = [
        lambda buffer: (-buffer.size, buffer.first),
        lambda buffer: (-max(alive[buffer.first : buffer.last + 1]), -buffer.size),
        lambda buffer: (buffer.first - buffer.last, -buffer.size),
        lambda buffer: (buffer.first, -buffer.size),
    ]
    orders = [sorted(buffers, key=priority) for priority in priorities]
    best = _first_fit(orders[0])
    for order in orders * _ROUNDS:
        if _height(best) <= max(alive):
            break
        offsets = _first_fit(order)
        best = min(best, offsets, key=_height)
        highest = max(order, key=lambda buffer: offsets[buffer] + buffer.size)
        order.remove(highest)
        order.insert(0, highest)
    return {value: best[buffer] for value, buffer in by_value.items()}


def _height(offsets: Mapping[Buffer, int]) -> int:
    return max((offset + buffer.size for buffer, offset in offsets.items()), default=0)


def _first_fit(order: list[Buffer]) -> dict[Buffer, int]:
    """Each in turn takes the lowest gap among those that are alive together with it."""
    first, last, sizes = np.array([(b.first, b.last, b.size) for b in order]).reshape(-1, 3).T
    offsets = np.zeros(len(order), np.int64)
    for at, buffer in enumerate(order):
        (beside,) = np.nonzero((first[:at] <= buffer.last) & (last[:at] >= buffer.first))
        offset = 0
        for start, size in sorted(zip(offsets[beside], sizes[beside], strict=True)):
            if start - offset >= buffer.size:
                break
            offset = max(offset, start + size)
        offsets[at] = offset
    return dict(zip(order, offsets.tolist(), strict=True))


def can_be_planned(module: Module) -> bool:
    """Older interpreters apply the first graph's offsets to the tensors of every graph. So the
    others may have none, as one that gives variables their first values has."""
    others = module.graphs[1:]
    results = (value for graph in others for node in graph for value in node.outputs)
    return not any(graph.inputs for graph in others) and not any(
        y.dtype.is_numeric for y in results
    )


def with_plan(module: Module, written: Written, keeps_inputs: bool) -> Module:
    """`written` is the module's file without a plan."""
    tables = written.tables.subgraphs
    offsets = np.full(sum(len(table.tensors) for table in tables), _LEFT_TO_THE_RUNTIME, "<i4")
    for value, offset in plan_offsets(module.graphs[0], keeps_inputs).items():
        if value.dtype.is_numeric:
            offsets[written.locations[value][1]] = offset
    header = np.array([_VERSION, 0, len(offsets)], "<i4")
    entry = _METADATA, header.tobytes() + offsets.tobytes()
    return replace(module, metadata=[*module.metadata, entry])


def without_plan(module: Module) -> Module:
    return replace(module, metadata=[entry for entry in module.metadata if entry[0] != _METADATA])

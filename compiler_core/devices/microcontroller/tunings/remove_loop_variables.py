from collections.abc import Sequence
from types import UnionType

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Graph, Node, Op, Value
from compiler_core.ir.subgraphs import build_subgraph, inline_graph
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.While)
def remove_loop_variables(node: Node, edit: Rewriter) -> Declined | None:
    """Drop what a loop carries twice, or for nobody: each variable has four copies in the arena.

    That is a second counter, a variable that nothing reads, and one that only reshapes another.
    """
    loop = node.op
    assert isinstance(loop, ops.While)
    if len(node.inputs) < 2 or not all(x.type.is_static for x in loop.body.inputs):
        return None
    for slot, result in enumerate(node.outputs):
        equal = next((at for at in range(slot) if _count_alike(node, loop, at, slot)), None)
        if equal is None:
            if _is_read(loop, slot):
                continue
            equal = _reshaped_from(loop, slot)
            if result.uses and (equal is None or not _runs_at_least_once(node, loop)):
                continue
        results = _without(node, loop, edit, slot, equal)
        if equal is not None and result.uses:
            edit.replace(result, compose.reshape_like(edit, results[equal], result))
        for at, new in results.items():
            edit.replace(node.outputs[at], new)
        edit.remove(node)
        return None
    return None


def _count_alike(node: Node, loop: ops.While, first: int, second: int) -> bool:
    """Whether both start at one constant, and grow by one constant."""

    def counting(slot: int) -> tuple[object, ...] | None:
        start, step = node.inputs[slot].known, _origin(loop.body.outputs[slot]).producer
        if start is None or step is None or step.op != ops.Add():
            return None
        counter, increment = map(_origin, step.inputs)
        if counter is not loop.body.inputs[slot] or increment.data is None:
            return None
        return counter.type, start.tobytes(), increment.type, increment.data.tobytes()

    return counting(first) is not None and counting(first) == counting(second)


def _origin(value: Value, through: type[Op] | UnionType = ops.Identity) -> Value:
    """The passes reach a loop before its body, which is still as it was imported."""
    while value.producer and isinstance(value.op, through):
        value = value.producer.inputs[0]
    return value


def _is_read(loop: ops.While, slot: int) -> bool:
    return bool(loop.body.inputs[slot].uses or loop.condition.inputs[slot].uses)


def _reshaped_from(loop: ops.While, slot: int) -> int | None:
    """The other variable whose new value this one's is, but for its shape."""
    origins = [_origin(y, ops.Reshaping | ops.Identity) for y in loop.body.outputs]
    return next((at for at, y in enumerate(origins) if y is origins[slot] and at != slot), None)


def _runs_at_least_once(node: Node, loop: ops.While) -> bool:
    build = Builder(Graph())
    starts = [
        build.graph.add_input(x.name, x.type) if x.known is None else build.constant(x.known)
        for x in node.inputs
    ]
    (goes_on,) = inline_graph(build, loop.condition, starts)
    return goes_on.known is not None and bool(np.all(goes_on.known))


def _without(
    node: Node, loop: ops.While, edit: Rewriter, slot: int, equal: int | None
) -> dict[int, Value]:
    """The results of a loop that lacks this variable, by their old places."""
    kept = [at for at in range(len(node.inputs)) if at != slot]

    def copy(graph: Graph, results: Sequence[int]) -> Graph:
        def fill(build: Builder, *inputs: Value) -> list[Value]:
            # If there is no equal variable, then nothing reads this one.
            stand_in = inputs[0 if equal is None else kept.index(equal)]
            outputs = inline_graph(build, graph, [*inputs[:slot], stand_in, *inputs[slot:]])
            return [outputs[at] for at in results]

        return build_subgraph(edit, graph.name, [graph.inputs[at].type for at in kept], fill)

    shorter = ops.While(copy(loop.condition, [0]), copy(loop.body, kept))
    results = edit.node(shorter, [node.inputs[at] for at in kept]).outputs
    return dict(zip(kept, results, strict=True))

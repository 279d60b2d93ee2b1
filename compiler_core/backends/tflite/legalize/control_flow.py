"""Branches and loops whose results may change shape.

LiteRT decides at the first allocation whether the results of IF and WHILE have fixed shapes, from
the sizes that it sees then. One more result, whose shapes always differ, makes it decide against.
"""

from collections import Counter
from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import (
    Builder,
    DType,
    Graph,
    Module,
    Node,
    Op,
    Operand,
    TensorType,
    Value,
    is_static,
    unknown,
)
from compiler_core.ir.subgraphs import build_subgraph, inline_graph
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.If)
def mark_branches_as_unlike(node: Node, edit: Rewriter) -> Declined | None:
    """Branches whose results agree at first write straight into the caller's buffers. When a resize
    makes them differ they keep those buffers, and write past the end."""
    assert isinstance(node.op, ops.If)
    if not _may_come_to_differ(*node.op.subgraphs):
        return None

    def extended(graph: Graph, length: int) -> Graph:
        def fill(build: Builder, *inputs: Value) -> list[Value]:
            return [*inline_graph(build, graph, inputs), build.ints([0] * length)]

        return build_subgraph(edit, graph.name, [x.type for x in graph.inputs], fill)

    op = ops.If(extended(node.op.then_graph, 2), extended(node.op.else_graph, 3))
    _swap(edit, node, op, [*node.inputs])
    return None


def mark_uploaded_branches(module: Module) -> None:
    """The same for the IF of a TFLite upload. Its branches keep their places in the file, so they
    are extended where they are, which only a sole caller can have done."""
    callers = Counter(graph for node in module.nodes() for graph in node.op.subgraphs)
    callers.update(signature.graph for signature in module.signatures)
    for node in module.nodes():
        if not isinstance(node.op, ops.Opaque) or node.op.label != "IF":
            continue
        is_resized = not all(x.type.is_static for x in node.inputs)
        is_sole_caller = all(callers[graph] == 1 for graph in node.op.called)
        if is_resized and is_sole_caller and _may_come_to_differ(*node.op.called):
            for length, graph in enumerate(node.op.called, 2):
                graph.add_output("marker", Builder(graph).ints([0] * length))
            marker = Value(TensorType(DType.INT32, (unknown(),)), f"{node.name}/marker", node)
            node.op = replace(node.op, output_types=(*node.op.output_types, marker.type))
            node.outputs = (*node.outputs, marker)


def _may_come_to_differ(first: Graph, second: Graph) -> bool:
    pairs = list(zip(first.outputs, second.outputs, strict=False))
    may_differ = any(a.shape != b.shape for a, b in pairs)
    return may_differ and not any(_always_differ(a, b) for a, b in pairs)


def _always_differ(a: Value, b: Value) -> bool:
    return any(x != y and is_static((x, y)) for x, y in zip(a.shape, b.shape, strict=False))


def _swap(edit: Rewriter, node: Node, op: Op, inputs: list[Operand]) -> None:
    for old, new in zip(node.outputs, edit.node(op, inputs).outputs, strict=False):
        edit.replace(old, new)
    edit.remove(node)


@rule(ops.While)
def mark_loop_as_growing(node: Node, edit: Rewriter) -> Declined | None:
    """LiteRT takes a loop for one of fixed shapes if its first round turns 0 rows into 1, or 1 into
    0. One more carried tensor, which goes from two elements to three, tells it otherwise."""
    assert isinstance(node.op, ops.While)
    condition, body = node.op.condition, node.op.body
    rounds = list(zip(node.inputs, body.inputs, body.outputs, strict=True))
    may_mislead = any(
        first.rank and taken.shape != given.shape and _may_be(first, 0, 1) and _may_be(given, 0, 1)
        for first, taken, given in rounds
    )
    if not may_mislead or any((a.shape, c.shape) == ((2,), (3,)) for a, _, c in rounds):
        return None

    def extended(graph: Graph, grows: bool) -> Graph:
        def fill(build: Builder, *inputs: Value) -> list[Value]:
            results = inline_graph(build, graph, inputs[:-1])
            if not grows:
                return results
            return [*results, build(ops.Gather(), inputs[-1], build.ints([0, 0, 0]))]

        marker = edit.ints([0, 0]).type.with_shape([unknown()])
        return build_subgraph(edit, graph.name, [*(x.type for x in graph.inputs), marker], fill)

    op = ops.While(extended(condition, grows=False), extended(body, grows=True))
    _swap(edit, node, op, [*node.inputs, edit.ints([0, 0])])
    return None


def _may_be(x: Value, *rows: int) -> bool:
    return not isinstance(x.shape[0], int) or x.shape[0] in rows

"""Tensors without elements, on which several kernels fail or give the wrong shape."""

from compiler_core import ops
from compiler_core.ir import Builder, Graph, Node, Value, is_static, unknown
from compiler_core.ir.subgraphs import build_subgraph, inline_graph
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Slice, ops.StridedSlice, ops.Split, ops.SplitV, ops.Reshape)
def fill_empty_results(node: Node, edit: Rewriter) -> Declined | None:
    """A result that is known to be empty needs no computing."""
    for result in node.outputs:
        if 0 not in result.shape or not result.uses or result.type.quantization:
            continue
        if (sizes := _sizes_from_input(edit, node, result)) is not None:
            edit.replace(
                result, edit(ops.Fill(), compose.vector(edit, sizes), edit.like(result, 0))
            )
    return None


def _sizes_from_input(edit: Rewriter, node: Node, result: Value) -> list[compose.Size] | None:
    x = node.inputs[0]
    if not result.dtype.in_numpy or any(
        not is_static((n,)) and n not in x.shape for n in result.shape
    ):
        return None
    return [
        dim if isinstance(dim, int) else compose.size_of(edit, x, x.shape.index(dim))
        for dim in result.shape
    ]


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
    marked = edit.node(op, [*node.inputs, edit.ints([0, 0])])
    for old, new in zip(node.outputs, marked.outputs, strict=False):
        edit.replace(old, new)
    edit.remove(node)
    return None


def _may_be(x: Value, *rows: int) -> bool:
    return not isinstance(x.shape[0], int) or x.shape[0] in rows

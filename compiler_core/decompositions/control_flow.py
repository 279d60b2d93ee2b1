"""Loops and branches as straight code."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.ir import Graph, Node, ShapeError, Value
from compiler_core.ir.subgraphs import inline_graph
from compiler_core.ops.compose import reshape
from compiler_core.rewrite import Declined, Rewriter

_MOST_UNROLLED_NODES = 10_000
# On the CPU, these fail on an index that the branch's condition was meant to rule out.
_INDEXING = (ops.Gather, ops.GatherNd, ops.ScatterNd, ops.Div, ops.FloorDiv, ops.FloorMod)


@decomposition(ops.While, on_request=True)
def unroll_loop(node: Node, edit: Rewriter) -> Declined | None:
    """A copy of the body for each round, if the condition is known before each."""
    assert isinstance(node.op, ops.While)
    if node.op.has_effects:
        return Declined("the loop keeps state, or is random")
    values: Sequence[Value] = node.inputs
    for _ in range(_MOST_UNROLLED_NODES // (len(node.op.body) + 1)):
        (goes_on,) = inline_graph(edit, node.op.condition, values)
        if goes_on.known is None:
            return Declined("the number of rounds depends on the data")
        if not goes_on.known.item():
            _replace_results(edit, node, values)
            return None
        values = inline_graph(edit, node.op.body, values)
    return Declined(f"it would take over {_MOST_UNROLLED_NODES:,} operators")


@decomposition(ops.If, needs=Needs.STATIC | Needs.UNQUANTIZED, on_request=True)
def select_between_branches(node: Node, edit: Rewriter) -> Declined | None:
    """Both branches are computed, and the condition selects one's results."""
    condition, *arguments = node.inputs
    if node.op.has_effects or any(map(_may_fail, node.op.subgraphs)):
        return Declined("a branch keeps state, or may fail when it is not meant to run")
    try:
        sides = [inline_graph(edit, graph, arguments) for graph in node.op.subgraphs]
    except ShapeError:
        return Declined("a branch does not fit these shapes")
    flag = reshape(edit, condition, ())
    _replace_results(
        edit, node, [edit(ops.Select(), flag, *pair) for pair in zip(*sides, strict=True)]
    )
    return None


def _may_fail(graph: Graph) -> bool:
    def has_computed_integers(node: Node) -> bool:
        return any(x.dtype.is_integer and x.known is None for x in node.inputs)

    return any(
        node.op.subgraphs or (isinstance(node.op, _INDEXING) and has_computed_integers(node))
        for node in graph
    )


def _replace_results(edit: Rewriter, node: Node, results: Sequence[Value]) -> None:
    """Through a copy: two of the graph's outputs may not be one tensor."""
    for old, new in zip(node.outputs, results, strict=True):
        edit.replace(old, edit(ops.Identity(), new))

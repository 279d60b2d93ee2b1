"""Joins in smaller joins, and repeats as joins."""

from compiler_core import ops
from compiler_core.decompositions.library import decomposition
from compiler_core.ir import Node
from compiler_core.rewrite import Declined, Rewriter


@decomposition(ops.Concat, on_request=True)
def join_halves(node: Node, edit: Rewriter) -> Declined | None:
    """Each half of the parts is joined first."""
    if (middle := len(node.inputs) // 2) > 1:
        halves = node.inputs[:middle], node.inputs[middle:]
        edit.rebuild(node, inputs=[edit.variant(node, inputs=half).output for half in halves])
    return None


@decomposition(ops.Tile, on_request=True)
def tile_by_joining(node: Node, edit: Rewriter) -> Declined | None:
    """Along each axis, the tensor is joined with itself. Doubling keeps the joins few."""
    x, repeats = node.inputs
    if repeats.data is None or not repeats.data.all():
        return Declined("the repeats are not constant, or 0")
    for axis, count in enumerate(repeats.data.tolist()):
        doubled = [x]
        while 2 ** len(doubled) <= count:
            doubled.append(edit.variant(node, ops.Concat(axis), [doubled[-1]] * 2).output)
        parts = [part for bit, part in enumerate(doubled) if count >> bit & 1]
        x = edit.variant(node, ops.Concat(axis), parts).output if parts[1:] else parts[0]
    edit.replace(node.output, x)
    return None

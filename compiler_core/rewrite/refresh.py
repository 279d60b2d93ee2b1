"""Passes on what a rewrite has revealed about shapes."""

from typing import TypeGuard

from compiler_core.ir import Array, Dim, Node, ShapeError, Symbol
from compiler_core.ir.evaluation import small_contents


def refresh_types(nodes: list[Node]) -> list[Node]:
    """Infer these nodes again, and their users while anything changes. Returns all visited."""
    visited, pending = [], list(nodes)
    while pending:
        visited.append(node := pending.pop())
        if node.outputs and _refresh(node):
            pending += (user for output in node.outputs for user in output.users)
    return visited


def _refresh(node: Node) -> bool:
    try:
        inferred = node.op.infer(*node.inputs)
    except ShapeError:
        return False  # The check after the passes reports it.
    inherited = {
        name
        for value in node.inputs
        for dim in (*value.shape, *(value.content.flat if _is_symbolic(value.content) else ()))
        for name in _names(dim)
    }
    changed = False
    types = inferred if isinstance(inferred, list) else [inferred]
    for output, new in zip(node.outputs, types, strict=True):
        if new.ranked and output.type.ranked and new.rank == output.rank:
            # A name that the inputs lack was made up just now, and tells nothing.
            shape = tuple(
                now if isinstance(old, Symbol) and _names(now) <= inherited else old
                for old, now in zip(output.shape, new.shape, strict=True)
            )
            changed |= shape != output.shape
            output.type = output.type.with_shape(shape)
    for output, content in zip(node.outputs, small_contents(node), strict=False):
        if output.known is None and _names(*content.flat) <= inherited:
            changed |= output.content is None or output.content.tolist() != content.tolist()
            output.content = content
    return changed


def _is_symbolic(content: Array | None) -> TypeGuard[Array]:
    return content is not None and content.dtype == object


def _names(*dims: Dim) -> set[str]:
    symbols = (dim for dim in dims if isinstance(dim, Symbol))
    return {name for symbol in symbols for names, _ in symbol.terms for name in names}

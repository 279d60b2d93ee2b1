"""Pieces that several families of lowerings share."""

from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import known_ints
from compiler_core.ir import Value


def ints_of(node: OnnxNode, name: str, given: Value | None) -> tuple[int, ...] | None:
    """Integers that older opsets hold in an attribute, and newer ones in an input."""
    if given is not None:
        return known_ints(given, name)
    return None if (stated := node.get(name)) is None else tuple(stated)

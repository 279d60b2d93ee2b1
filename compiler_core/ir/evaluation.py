"""Running a node at compile time, on numbers or on symbolic dimensions."""

import math
from collections.abc import Sequence

import numpy as np

from compiler_core.ir.dims import Symbol, is_static
from compiler_core.ir.graph import Node, Value
from compiler_core.ir.types import Array

# Enough for the shapes, paddings and permutations of any rank that occurs.
SMALL = 64


def evaluate(node: Node, arrays: Sequence[Array]) -> list[Array] | None:
    """The node's outputs, or None if these inputs are outside the operator's domain."""
    try:
        with np.errstate(all="ignore"):
            results = node.op.evaluate(*arrays)
    except (IndexError, ZeroDivisionError):
        return None
    listed = results if isinstance(results, list) else [results]
    return [_typed(result, output) for result, output in zip(listed, node.outputs, strict=True)]


def small_contents(node: Node) -> list[Array]:
    """The outputs' contents if they are small and follow from what is known; else no items."""
    if not all(_is_small(value) for value in node.outputs):
        return []
    if (content := node.op.content_from_types(node.inputs)) is not None:
        return [_typed(content, node.output)]
    if not node.op.can_evaluate or node.op.has_effects:
        return []
    arrays = []
    for position, value in enumerate(node.inputs):
        content = value.content
        if content is None or not _is_small(value):
            return []
        if content.dtype == object and not (
            position < node.op.symbolic_inputs and node.outputs[0].dtype.is_integer
        ):
            return []
        arrays.append(content)
    return evaluate(node, arrays) or []


def _is_small(value: Value) -> bool:
    plain = value.type.ranked and value.dtype.in_numpy and value.type.quantization is None
    return plain and is_static(value.shape) and math.prod(value.shape) <= SMALL


def _typed(result: Array, output: Value) -> Array:
    array = np.asarray(result)
    if array.dtype == object and any(isinstance(item, Symbol) for item in array.flat):
        return array
    with np.errstate(all="ignore"):
        return array.astype(output.dtype.numpy, copy=False)

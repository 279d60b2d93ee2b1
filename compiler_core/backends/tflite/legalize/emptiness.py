"""Tensors without elements, on which several kernels fail or give the wrong shape."""

from compiler_core import ops
from compiler_core.ir import Node, Value, is_static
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

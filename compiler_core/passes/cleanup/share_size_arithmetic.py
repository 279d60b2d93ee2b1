from compiler_core import ops
from compiler_core.ir import Dim, Graph, Node, Op, Symbol, Value
from compiler_core.ops import compose
from compiler_core.passes.analysis.open_sizes import follow_from_inputs, size_scalar, size_vector
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(Op)
def share_size_arithmetic(node: Node, edit: Rewriter) -> Declined | None:
    """Compute open sizes from the shapes of the model's inputs, where that takes fewer operators.
    All layers then share them.

    For ids of shape [batch, length]:

        cast(concat(shape(h)[:1], shape(h)[1:2], [12, 64]))  →  concat(shape(ids), [12, 64])
    """
    if len(node.outputs) != 1 or not _is_symbolic(old := node.output) or old.rank > 1:
        return None
    sizes = _sizes_in(old)
    if not follow_from_inputs(edit.graph, sizes):
        return Declined("a size does not follow from those of the inputs")
    if all(_is_replaced_whole(user, edit.graph) for user in old.users):
        return None
    new = size_vector(edit, sizes) if old.rank else size_scalar(edit, sizes[0])
    new = compose.cast(edit, new, old.dtype)
    if _cost(new) < _cost(old):
        edit.replace(old, new)
    return None


def _is_symbolic(value: Value) -> bool:
    return value.content is not None and value.known is None


def _sizes_in(value: Value) -> list[Dim]:
    assert value.content is not None
    return [size if isinstance(size, Symbol) else int(size) for size in value.content.flat]


def _is_replaced_whole(node: Node, graph: Graph) -> bool:
    """Whether this pass will weigh its result, along with the steps that lead to it."""
    if len(node.outputs) != 1 or not _is_symbolic(node.output) or node.output.rank > 1:
        return False
    return follow_from_inputs(graph, _sizes_in(node.output))


def _cost(sizes: Value) -> tuple[bool, int]:
    """Whether they wait for a computed tensor, and how many operators are theirs alone."""
    steps, waits = [sizes], False
    for value in steps:
        for x in value.producer.inputs if value.producer else ():
            if _is_symbolic(x) and x not in steps:
                steps.append(x)
            waits |= x.content is None and x.producer is not None
    return waits, len({(x.op, str(x.content)) for x in steps if not _is_common(x)})


def _is_common(sizes: Value) -> bool:
    """A shape in int32, or one size from it: all others are made of these."""
    if sizes.producer and isinstance(sizes.op, ops.StridedSlice) and not sizes.rank:
        sizes = sizes.producer.inputs[0]
    return sizes.op == ops.Shape()

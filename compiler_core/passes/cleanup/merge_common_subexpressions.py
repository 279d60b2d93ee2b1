from collections.abc import Hashable

from compiler_core import ops
from compiler_core.ir import Node, Op
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(Op)
def merge_common_subexpressions(node: Node, edit: Rewriter) -> Declined | None:
    """Compute once what the same operator computes twice from the same inputs.

    Operators with state or randomness are never merged.

        f(x) + f(x)  →  y + y, where y = f(x)
    """
    if node.op.has_effects or node.is_unused:
        return None
    key = _key(node)
    earlier = edit.memo.get(key)
    if earlier is None or earlier is node or earlier not in edit.graph or _key(earlier) != key:
        edit.memo[key] = node
        return None
    for old, new in zip(node.outputs, earlier.outputs, strict=True):
        edit.replace(old, new)
    return None


def _key(node: Node) -> Hashable:
    commutes = isinstance(node.op, ops.Binary) and node.op.commutes
    inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
    return node.op, inputs, tuple((out.dtype, out.type.quantization) for out in node.outputs)

from compiler_core.ir import Node, Op, Value
from compiler_core.ir.pool import ArrayPool
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(Op)
def merge_duplicate_constants(node: Node, edit: Rewriter) -> Declined | None:
    """Use one tensor for constants with the same type and elements."""
    if node.op.has_effects:
        return None
    if ArrayPool not in edit.memo:
        edit.memo[ArrayPool] = ArrayPool[Value]()
    pool: ArrayPool[Value] = edit.memo[ArrayPool]
    inputs = [
        value if value.data is None else pool.first(value.data, value, value.type)
        for value in node.inputs
    ]
    if inputs != node.inputs:
        edit.rebuild(node, inputs=inputs)
    return None

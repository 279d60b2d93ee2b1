from compiler_core.ir import Node, Op
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(Op)
def remove_dead_nodes(node: Node, edit: Rewriter) -> Declined | None:
    """Remove nodes whose results nothing reads. Operators that may have effects stay."""
    if node.is_unused:
        edit.remove(node)
    return None

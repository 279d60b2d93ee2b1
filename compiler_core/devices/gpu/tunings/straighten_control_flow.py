from compiler_core import ops
from compiler_core.decompositions.control_flow import select_between_branches, unroll_loop
from compiler_core.ir import Node
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.While, ops.If)
def straighten_control_flow(node: Node, edit: Rewriter) -> Declined | None:
    """Unroll loops and compute both sides of branches while the other passes can still tidy up.

    The GPU has neither, so with this off it happens after the passes, and leaves more operators.

        if(c, f, g)(x)  →  select(c, f(x), g(x))
    """
    if isinstance(node.op, ops.While):
        return unroll_loop.apply(node, edit)
    is_open = node.inputs[0].known is None
    return select_between_branches.apply(node, edit) if is_open else None

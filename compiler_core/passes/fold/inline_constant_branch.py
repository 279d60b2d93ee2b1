from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ir.subgraphs import inline_graph
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.If)
def inline_constant_branch(node: Node, edit: Rewriter) -> Declined | None:
    """Replace a branch whose condition is known by the side that it takes.

    if(true, f, g)(x)  →  f(x)
    """
    assert isinstance(node.op, ops.If)
    condition, *arguments = node.inputs
    if condition.known is None:
        return None
    taken = node.op.then_graph if condition.known.item() else node.op.else_graph
    results = inline_graph(edit, taken, arguments)
    for old, new in zip(node.outputs, results, strict=True):
        edit.replace(old, new)
    edit.remove(node)
    return None

from compiler_core.ir import Graph, Node, Op
from compiler_core.ir.costs import peak_memory
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(Op, phase=Phase.SCHEDULE)
def order_for_memory(node: Node, edit: Rewriter) -> Declined | None:
    """Finish one branch before starting the next, if fewer tensors are then alive at once.

    Operators with effects keep their order.
    """
    if order_for_memory in edit.sweep_memo:
        return None
    edit.sweep_memo[order_for_memory] = True
    graph = edit.graph
    present = graph.ordered()
    best = min(
        (present, _depth_first(graph, present, 1), _depth_first(graph, present, -1)),
        key=lambda order: peak_memory(graph, order),
    )
    if best is not present:
        edit.reorder(best)
    return None


def _depth_first(graph: Graph, present: list[Node], direction: int) -> list[Node]:
    """Each node just when it is needed, taking inputs from the first or from the last."""
    effects = [node for node in present if node.op.has_effects]
    results = [value.producer for value in graph.outputs[::direction] if value.producer]
    pending = [(node, False) for node in reversed([*effects, *results, *present])]
    order: dict[Node, None] = {}
    while pending:
        node, is_ready = pending.pop()
        if is_ready or node in order:
            order[node] = None
            continue
        pending.append((node, True))
        pending += [(v.producer, False) for v in node.inputs[::-direction] if v.producer]
    return list(order)

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Concat)
def merge_concat_nodes(node: Node, edit: Rewriter) -> Declined | None:
    """Merge nested concatenations along one axis, so that each element is copied once.

    The inner one must have no other user:

        concat(concat(a, b), c)  →  concat(a, b, c)
    """
    # Flattening a chain once, from its end, is linear; link by link it is quadratic.
    if len(node.output.uses) == 1 and _obstacle(node.output, node.output.users[0]) is None:
        return None
    parts, obstacles, pending = [], [], node.inputs[::-1]
    while pending:
        part = pending.pop()
        obstacle = _obstacle(part, node)
        if obstacle is None and part.producer:
            pending += part.producer.inputs[::-1]
        else:
            parts.append(part)
            obstacles += [obstacle] if isinstance(part.op, ops.Concat) and obstacle else []
    if parts == node.inputs:
        return Declined(obstacles[0]) if obstacles else None

    edit.rebuild(node, inputs=parts)
    return None


def _obstacle(part: Value, outer: Node) -> str | None:
    if not (isinstance(part.op, ops.Concat) and isinstance(outer.op, ops.Concat)):
        return "they are not both concatenations"
    if part.op != outer.op:
        return f"{part.producer} joins along another axis"
    if len(part.uses) > 1:
        return f"the result of {part.producer} is also used elsewhere"
    if part.type.quantization != outer.output.type.quantization:
        return f"{part.producer} has another scale"
    return None

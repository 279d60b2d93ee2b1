import numpy as np

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ir.evaluation import evaluate
from compiler_core.ir.sharing import Freedom
from compiler_core.passes.analysis.matching import (
    depends_on_last_bit,
    is_float,
    producer,
    refusal_to_copy,
)
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Unary, ops.Arithmetic)
def fold_into_table(node: Node, edit: Rewriter) -> Declined | None:
    """Apply to a constant table, once, what is applied to every row looked up in it.

    gelu(gather(table, i) · c)  →  gather(gelu(table · c), i)
    """
    rows = next((value for value in node.inputs if value.data is None), None)
    gather = producer(rows, ops.Gather) if rows else None
    if rows is None or gather is None or gather.op != ops.Gather() or not node.op.can_evaluate:
        return None
    (table, indices), others = gather.inputs, [v for v in node.inputs if v is not rows]
    if (
        table.data is None
        or not is_float(table)
        or not is_float(node.output)
        or depends_on_last_bit(node)
    ):
        return None
    if any(value.data is None for value in others):
        return None
    if len(rows.uses) > 1 or len(table.uses) > 1:
        return Declined("the table or its rows are also used elsewhere")
    if refusal := refusal_to_copy(Freedom.FUSE, table):
        return refusal
    varying = [
        dim for value in others for dim in value.shape[: max(0, value.rank - table.rank + 1)]
    ]
    if node.output.shape != rows.shape or any(dim != 1 for dim in varying):
        return Declined("the constant differs from row to row")

    arrays = [table.data if value is rows else np.asarray(value.data) for value in node.inputs]
    if (results := evaluate(node, arrays)) is not None:
        edit.rebuild(node, gather.op, [results[0].reshape(table.data.shape), indices])
    return None

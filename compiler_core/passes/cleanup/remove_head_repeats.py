from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Dims, Node, Value
from compiler_core.ops.rules import replaced
from compiler_core.passes.analysis.matching import producer
from compiler_core.passes.analysis.reshaping import can_reshape_to, reshaped
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Attention)
def remove_head_repeats(node: Node, edit: Rewriter) -> Declined | None:
    """Let grouped-query attention read each key and value head once, and not a copy of it for each
    query head.

        attention(q, repeat(k, 3, heads), repeat(v, 3, heads))  →  attention(q, k, v)
    """
    query, key, value, *masks = node.inputs
    keys, values = _repeated_heads(key), _repeated_heads(value)
    if keys is None or values is None:
        return None
    if query.rank < 3 or query.shape[-3] != key.shape[-3]:
        return Declined("the number of query heads is open, or another")
    if keys.shape[keys.axis] != values.shape[values.axis]:
        return Declined("keys and values are repeated differently")
    if not (can_reshape_to(edit.graph, keys.shape) and can_reshape_to(edit.graph, values.shape)):
        return Declined("its open sizes do not follow from those of the inputs")

    edit.rebuild(node, inputs=[query, keys.once(edit), values.once(edit), *masks])
    return None


@dataclass(frozen=True)
class _Repeat:
    """`source` in this shape, with each index of `axis` several times, and then the transpose."""

    source: Value
    shape: Dims
    axis: int
    transpose: ops.Transpose | None

    def once(self, build: Builder) -> Value:
        heads = reshaped(build, self.source, self.shape)
        return build(self.transpose, heads) if self.transpose else heads


def _repeated_heads(x: Value) -> _Repeat | None:
    if x.rank < 3:
        return None
    axis, transpose = x.rank - 3, None
    if x.producer and isinstance(x.op, ops.Transpose):
        axis, transpose, x = x.op.perm[axis], x.op, x.producer.inputs[0]
    if not isinstance(heads := x.shape[axis], int):
        return None
    found = _gathered(x, axis, heads) or _broadcast(x, axis)
    if found is None:
        return None
    source, distinct = found
    return _Repeat(source, replaced(x.shape, axis, distinct), axis, transpose)


def _gathered(x: Value, axis: int, heads: int) -> tuple[Value, int] | None:
    if x.producer is None or x.op != ops.Gather(axis):
        return None
    source, indices = x.producer.inputs
    distinct = source.shape[axis]
    if indices.known is None or not isinstance(distinct, int) or not 0 < distinct < heads:
        return None
    is_repeat = np.array_equal(indices.known, np.arange(distinct).repeat(heads // distinct))
    return (source, distinct) if is_repeat else None


def _broadcast(x: Value, axis: int) -> tuple[Value, int] | None:
    """For a broadcast along the heads, or along an added axis that is then merged with them."""
    merge = producer(x, ops.Reshaping)
    copies = producer(merge.inputs[0] if merge else x, ops.BroadcastTo, ops.Tile)
    if copies is None:
        return None
    source, wide = copies.inputs[0], copies.output.shape
    if merge is None:
        return (source, 1) if source.shape == replaced(wide, axis, 1) != wide else None
    if wide[:axis] != x.shape[:axis] or wide[axis + 2 :] != x.shape[axis + 1 :]:
        return None
    if source.shape != replaced(wide, axis + 1, 1) or not isinstance(distinct := wide[axis], int):
        return None
    return (source, distinct) if distinct != x.shape[axis] else None

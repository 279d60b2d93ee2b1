from dataclasses import replace
from math import inf

from compiler_core import ops
from compiler_core.ir import DType, Node, Trait, Value
from compiler_core.ops.bounds import Bounds, bounds_of, is_at_least, truth_of
from compiler_core.ops.counting import counting_axis
from compiler_core.ops.rules import broadcast
from compiler_core.passes.analysis.matching import producer, scalar
from compiler_core.rewrite import Declined, Rewriter, rule

_REACH = 6


@rule(ops.Attention)
def simplify_attention_mask(node: Node, edit: Rewriter) -> Declined | None:
    """Leave out the work on a mask that cannot change the result.

    A mask that hides nothing goes, and one that is repeated for each query or head is left to
    broadcast. The guard for rows that hide every key goes if the mask is finite, or shows every
    query the first key.

        attention(q, k, v, broadcast_to(m, [b, 1, n, n]))  →  attention(q, k, v, m)
        attention(q, k, v, select(m, 0, -∞))               →  attention(q, k, v, m)
    """
    op = node.op
    assert isinstance(op, ops.Attention)
    query, key, value, *masks = node.inputs
    if not masks:
        return None
    (mask,) = masks
    scores = (*op.infer(query, key, value).shape[:-1], key.shape[-2])
    may_widen = broadcast(scores, mask.shape) != scores
    if not may_widen and _hides_nothing(mask):
        edit.rebuild(node, inputs=[query, key, value])
    elif (condition := _as_boolean(mask)) is not None:
        edit.rebuild(node, inputs=[query, key, value, condition])
    elif op.zeroes_masked_rows and _shows_first_key(mask, _REACH):
        edit.rebuild(node, replace(op, zeroes_masked_rows=False))
    elif (narrow := _before_broadcasts(edit, mask, _REACH)) is not mask:
        if broadcast(scores, narrow.shape) != broadcast(scores, mask.shape):
            return Declined("the repeated mask may widen the scores")
        edit.rebuild(node, inputs=[query, key, value, narrow])
    return None


def _hides_nothing(mask: Value) -> bool:
    return bounds_of(mask) == (Bounds(1, 1) if mask.dtype is DType.BOOL else Bounds(0, 0))


def _as_boolean(mask: Value) -> Value | None:
    if (choice := producer(mask, ops.Select)) is None:
        return None
    condition, shown, hidden = choice.inputs
    is_plain = scalar(shown, condition) == 0 and scalar(hidden, condition) == -inf
    return condition if is_plain else None


def _shows_first_key(mask: Value, reach: int) -> bool:
    if mask.dtype is not DType.BOOL:
        return (bounds := bounds_of(mask)) is not None and bounds.low > -inf
    if mask.known is not None:
        return bool(mask.known[..., :1].all() if mask.rank else mask.known)
    if (node := mask.producer) is None or not reach:
        return False
    if isinstance(node.op, ops.LogicalAnd | ops.LogicalOr):
        combine = all if isinstance(node.op, ops.LogicalAnd) else any
        return combine(_shows_first_key(part, reach - 1) for part in node.inputs)
    if isinstance(node.op, ops.LessEqual | ops.GreaterEqual):
        keys, limits = node.inputs if isinstance(node.op, ops.LessEqual) else node.inputs[::-1]
        return counting_axis(keys) == keys.rank - 1 and is_at_least(limits, 0)
    keeps_rows = isinstance(node.op, ops.Reshaping) and node.inputs[0].shape[-1:] == mask.shape[-1:]
    if keeps_rows or isinstance(node.op, ops.BroadcastTo):
        return _shows_first_key(node.inputs[0], reach - 1)
    return False


def _before_broadcasts(edit: Rewriter, mask: Value, reach: int) -> Value:
    """A tensor that broadcasts to the mask: the mask itself, if nothing in it is repeated."""
    if (node := mask.producer) is None or not reach:
        return mask
    if isinstance(node.op, ops.BroadcastTo):
        return node.inputs[0]
    if isinstance(node.op, ops.Fill):
        return node.inputs[1]
    if isinstance(node.op, ops.LogicalAnd):
        for one, other in (node.inputs, node.inputs[::-1]):
            if truth_of(one):
                return other
    if not node.op.has(Trait.ELEMENTWISE):
        return mask
    inputs = [_before_broadcasts(edit, x, reach - 1) for x in node.inputs]
    return mask if inputs == node.inputs else edit.variant(node, inputs=inputs).output

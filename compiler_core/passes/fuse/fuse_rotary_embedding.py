from itertools import permutations

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.passes.analysis.boxes import box_of
from compiler_core.passes.analysis.matching import is_float, producer
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Add, phase=Phase.RECOGNIZE)
def fuse_rotary_embedding(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise a rotary embedding, whose negation can then move to the sines that layers share.

    x · cos + concat(-x[..., n:], x[..., :n]) · sin  →  rotary_embedding(x, cos, sin)
    """
    if node.op != ops.Add() or not is_float(node.output):
        return None
    for plain, other in permutations(node.inputs):
        for turned, sin in _factors(other):
            if (x := _before_turning(turned)) is None:
                continue
            if (cos := next((b for a, b in _factors(plain) if a is x), None)) is None:
                continue
            if cos.shape != sin.shape or cos.shape[-1:] != x.shape[-1:]:
                return Declined("it lacks a cosine and a sine for each feature")
            if node.output.shape != x.shape:
                return Declined("the angles may widen the result")
            edit.replace(node.output, edit(ops.RotaryEmbedding(), x, cos, sin))
            return None
    return None


def _factors(value: Value) -> list[tuple[Value, ...]]:
    """In both orders, if nothing else needs their product."""
    if value.producer is None or value.op != ops.Mul() or len(value.uses) > 1:
        return []
    return list(permutations(value.producer.inputs))


def _before_turning(turned: Value) -> Value | None:
    """x, if this is concat(-x[..., n:], x[..., :n])."""
    join = turned.producer
    if join is None or join.op != ops.Concat(turned.rank - 1) or len(join.inputs) != 2:
        return None
    if len(turned.uses) > 1 or (negation := producer(join.inputs[0], ops.Neg)) is None:
        return None
    x = _halved(join.inputs[1], 0)
    return x if x is _halved(negation.inputs[0], 1) else None


def _halved(half: Value, which: int) -> Value | None:
    """x, if this is the first (0) or the second (1) half of its last axis."""
    cut, last, width = half.producer, half.rank - 1, half.shape[-1]
    if cut is None or not cut.inputs or not isinstance(width, int):
        return None
    if isinstance(cut.op, ops.Split | ops.SplitV):
        is_half = cut.op.axis == last and len(cut.outputs) == 2 and cut.outputs[which] is half
    else:
        is_half = box_of(cut) == {last: range(which * width, (which + 1) * width)}
    return cut.inputs[0] if is_half and cut.inputs[0].shape[-1] == 2 * width else None

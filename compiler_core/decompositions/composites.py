"""Gives each composite operator the form that it runs in."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.decompositions import normalization, recurrent
from compiler_core.decompositions.attention import attention
from compiler_core.decompositions.cache_update import cache_update
from compiler_core.decompositions.rotary_embedding import rotary_embedding
from compiler_core.ir import Builder, Node, Value
from compiler_core.rewrite import Declined, Priority, Rewriter, rule

_MAX_UNROLLED_STEPS = 16


@rule(ops.Composite, priority=Priority.DECOMPOSE)
def decompose_composites(node: Node, edit: Rewriter) -> Declined | None:
    """Spell out a normalization, attention, rotary embedding, cache update or recurrent layer."""
    for old, new in zip(node.outputs, _decomposed(edit, node), strict=True):
        if new is not None:
            edit.replace(old, new)
    return None


def _decomposed(build: Builder, node: Node) -> Sequence[Value | None]:
    match node.op:
        case ops.LayerNorm():
            return [normalization.layer_norm(build, node.op, *node.inputs)]
        case ops.RmsNorm():
            return [normalization.rms_norm(build, node.op, *node.inputs)]
        case ops.GroupNorm():
            return [normalization.group_norm(build, node.op, *node.inputs)]
        case ops.Attention():
            return [attention(build, node.op, *node.inputs)]
        case ops.RotaryEmbedding():
            return [rotary_embedding(build, node.op, *node.inputs)]
        case ops.CacheUpdate():
            return [cache_update(build, node.op, *node.inputs)]
    assert isinstance(node.op, ops.Recurrent)
    steps = node.inputs[0].shape[0]
    if isinstance(steps, int) and 0 < steps <= _MAX_UNROLLED_STEPS:
        return recurrent.unrolled(build, node.op, node.inputs, steps)
    return recurrent.looped(build, node.op, node.inputs, bool(node.outputs[0].uses))

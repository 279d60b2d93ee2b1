import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node, Trait, Value
from compiler_core.rewrite import Declined, Phase, Rewriter, rule

# A score plus the mask is below the floor, and both are finite in float16.
_MASK, _FLOOR = -60_000.0, -30_000.0
_HUGE = -1e6
_REACH = 12


@rule(ops.Softmax, phase=Phase.FINISH)
def limit_masks_for_float16(node: Node, edit: Rewriter) -> Declined | None:
    """Mask the input of a softmax with a number that float16 holds.

    A mask of -1e9 is infinite there, and gives NaN. The floor keeps a row that is masked
    throughout as even as it is in the source.

        softmax(x + m · -1e9)  →  softmax(max(x + m · -60000, -30000))
    """
    (scores,) = node.inputs
    paths = _paths_to_masks(scores, _REACH, edit.sweep_memo.setdefault(limit_masks_for_float16, {}))
    if not paths:
        return None
    if _adds_masks(paths):
        return Declined("two masks are added, so a row may tell one from both")
    limited = {}
    for value in paths:
        if value.producer is None:
            assert value.data is not None
            limited[value] = _limited(edit, value)
        else:
            inputs = [limited.get(x, x) for x in value.producer.inputs]
            limited[value] = edit.variant(value.producer, inputs=inputs).output
    edit.rebuild(node, inputs=[edit(ops.Maximum(), _FLOOR, limited[scores])])
    return None


def _paths_to_masks(value: Value, reach: int, is_mask: dict[Value, bool]) -> list[Value]:
    """The constants that mask this value, and what is made of them, in order of computation."""
    if value.dtype is not DType.FLOAT32:
        return []
    if value.data is not None:
        if value not in is_mask:
            is_mask[value] = value.data.min(initial=0) <= _HUGE and value.data.max() < -_FLOOR
        return [value] if is_mask[value] else []
    if not (reach and value.producer and _passes_masks_on(value.producer)):
        return []
    found = [v for x in value.producer.inputs for v in _paths_to_masks(x, reach - 1, is_mask)]
    return list(dict.fromkeys([*found, value])) if found else []


def _passes_masks_on(node: Node) -> bool:
    if isinstance(node.op, ops.Mul):  # Only as `hidden · -1e9`: a factor would scale the mask.
        return any(x.data is not None and x.data.max() <= _HUGE for x in node.inputs)
    if isinstance(node.op, ops.Add):
        return not node.op.activation
    moves = node.op.has(Trait.REARRANGES | Trait.JOINS) and len(node.outputs) == 1
    return moves or isinstance(node.op, ops.Select | ops.Minimum)


def _adds_masks(paths: list[Value]) -> bool:
    sums = (value.producer for value in paths if isinstance(value.op, ops.Add))
    return any(node and set(node.inputs) <= set(paths) for node in sums)


def _limited(edit: Rewriter, mask: Value) -> Value:
    """Layers that share a mask share the new one too."""
    key = limit_masks_for_float16, mask
    if key not in edit.memo:
        assert mask.data is not None
        edit.memo[key] = edit.like(mask, np.maximum(mask.data, _MASK))
    limited: Value = edit.memo[key]
    return limited

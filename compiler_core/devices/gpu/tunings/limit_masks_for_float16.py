import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node, Trait, Value
from compiler_core.ops.compose import cast, lowest, reshape_like
from compiler_core.rewrite import Declined, Phase, Rewriter, rule

# A number below _HUGE masks. Limited, it is still below any bias.
_HUGE, _LIMITED, _LOWEST_BIAS = -1e6, -30_000.0, -15_000.0
# This far below the others, a score has no weight left in float32.
_MARGIN = 128
_REACH = 12


@rule(ops.Softmax, phase=Phase.FINISH)
def limit_masks_for_float16(node: Node, edit: Rewriter) -> Declined | None:
    """Mask the input of a softmax with numbers that float16 holds.

    A mask of -1e9 is infinite there, and gives NaN. No fixed number in its place would be below
    every score, so hidden scores go just below the least of their row. It costs one reduction.

        softmax(x + hidden · -1e9)  →  softmax(v + hidden · (min(v) - 128)), v = x or 0 if hidden
    """
    masked = node.inputs[0]
    while masked.producer and isinstance(masked.op, ops.Reshape):
        masked = masked.producer.inputs[0]
    if not masked.producer or masked.shape[-1:] != node.output.shape[-1:]:
        return None
    found: tuple[Value, Value] | Declined | None
    if isinstance(masked.op, ops.Select):
        found = _split_selection(edit, *masked.producer.inputs)
    elif isinstance(masked.op, ops.Add) and not masked.op.activation:
        found = _split_sum(edit, *masked.producer.inputs)
    else:
        return None
    if not isinstance(found, tuple):
        return found
    scores, is_hidden = found
    visible = edit(ops.Select(), is_hidden, 0, scores)
    floor = edit(ops.Sub(), edit(ops.ReduceMin((-1,), keep_dims=True), visible), _MARGIN)
    # A score may be -∞ by another mask, and 0 times that is NaN.
    floor = edit(ops.Maximum(), lowest(DType.FLOAT32), floor)
    result = edit(ops.Add(), visible, edit(ops.Mul(), floor, cast(edit, is_hidden, DType.FLOAT32)))
    if masked is not node.inputs[0]:
        result = reshape_like(edit, result, node.inputs[0])
    edit.rebuild(node, inputs=[result])
    return None


def _split_selection(
    edit: Rewriter, condition: Value, a: Value, b: Value
) -> tuple[Value, Value] | None:
    """The scores, and where they are hidden."""
    if _is_all_huge(a) and b.rank:
        return b, condition
    return (a, edit(ops.LogicalNot(), condition)) if _is_all_huge(b) and a.rank else None


def _split_sum(edit: Rewriter, a: Value, b: Value) -> tuple[Value, Value] | Declined | None:
    """The scores with whatever bias the mask has, and where they are hidden."""
    from_a, from_b = _steps_from_masks(a, _REACH), _steps_from_masks(b, _REACH)
    if not (from_a or from_b):
        return None
    scores, steps = (b, from_a) if from_a else (a, from_b)
    sums = [step.producer for step in steps if step.producer and isinstance(step.op, ops.Add)]
    if (from_a and from_b) or any(set(each.inputs) <= set(steps) for each in sums):
        return Declined("two masks are added, so a row may tell one from both")
    if any(x.data is None and x not in steps for each in sums for x in each.inputs):
        return Declined("the mask is added to a computed tensor first")
    limited: dict[Value, Value] = {}
    for step in steps:
        if step.producer:
            inputs = [limited.get(x, x) for x in step.producer.inputs]
            limited[step] = edit.variant(step.producer, inputs=inputs).output
        else:
            limited[step] = _limited(edit, step)
    mask = limited[steps[-1]]
    is_hidden = edit(ops.Less(), mask, _LOWEST_BIAS)
    return edit(ops.Add(), scores, edit(ops.Select(), is_hidden, 0, mask)), is_hidden


def _steps_from_masks(value: Value, reach: int) -> list[Value]:
    """The constants that mask this value, and what is made of them, in order of computation."""
    if value.dtype is not DType.FLOAT32:
        return []
    if value.data is not None:
        masks = value.data <= _HUGE
        return [value] if masks.any() and (masks | (abs(value.data) < -_LOWEST_BIAS)).all() else []
    if not (reach and value.producer and _passes_masks_on(value.producer)):
        return []
    found = [step for x in value.producer.inputs for step in _steps_from_masks(x, reach - 1)]
    return list(dict.fromkeys([*found, value])) if found else []


def _passes_masks_on(node: Node) -> bool:
    if isinstance(node.op, ops.Arithmetic) and node.op.activation:
        return False
    if isinstance(node.op, ops.Mul):  # Only as `hidden · -1e9`: a factor would scale the mask.
        return any(map(_is_all_huge, node.inputs))
    moves = node.op.has(Trait.REARRANGES | Trait.JOINS) and len(node.outputs) == 1
    return moves or isinstance(node.op, ops.Add | ops.Select | ops.Minimum)


def _is_all_huge(x: Value) -> bool:
    return x.data is not None and bool((x.data <= _HUGE).all())


def _limited(edit: Rewriter, mask: Value) -> Value:
    """Layers that share a mask share the new one too."""
    key = limit_masks_for_float16, mask
    if key not in edit.memo:
        assert mask.data is not None
        edit.memo[key] = edit.like(mask, np.maximum(mask.data, _LIMITED))
    limited: Value = edit.memo[key]
    return limited

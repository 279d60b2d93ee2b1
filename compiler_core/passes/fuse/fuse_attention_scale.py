from collections.abc import Sequence
from dataclasses import replace
from math import isfinite, sqrt

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Operand, Trait, Value
from compiler_core.passes.analysis.affine import as_affine
from compiler_core.passes.analysis.matching import activation_of, float_weights
from compiler_core.passes.analysis.rounding import refusal_to_overflow
from compiler_core.passes.analysis.scalars import near, unscaled
from compiler_core.rewrite import Declined, Rewriter, rule

_REACH = 8
# Beyond this, a factor could take ordinary weights out of float32's range.
_LARGEST_FACTOR = 2.0**20


@rule(ops.Attention)
def fuse_attention_scale(node: Node, edit: Rewriter) -> Declined | None:
    """Gather the factors of the queries and the keys into one scale, and fold that into the layer
    or the gain that makes either. A key cache is then never scaled.

    A layer that makes queries, keys and values at once is scaled as a whole, which keeps their
    ranges in proportion for quantization. The layer after the attention undoes that for the values.

        attention(heads(dense(x, w)) · a, k · b, v)  →  attention(heads(dense(x, w · a · b)), k, v)
    """
    op = node.op
    assert isinstance(op, ops.Attention)
    if _gather_factor(node, op, edit):
        return None
    if near(factor := op.scale / (op.softcap or 1), 1):
        return None
    if not 1 / _LARGEST_FACTOR < factor < _LARGEST_FACTOR:
        return Declined("the scale is too far from 1")
    unit = replace(op, scale=op.softcap or 1.0)
    for position in (0, 1):
        steps = _steps_before(node, [position])
        if steps and (operands := _scaled_operands(steps[0], factor)):
            first = edit.variant(steps[0], inputs=operands).output
            edit.rebuild(node, unit, _inputs_after(edit, steps, first, node, [position]))
            return None
    if not _scale_joint_layer(node, unit, sqrt(factor), edit):
        return Declined("no layer or gain makes the queries or the keys for this attention alone")
    return None


def _gather_factor(node: Node, op: ops.Attention, edit: Rewriter) -> bool:
    for position in (0, 1):
        if not (steps := _steps_before(node, [position])) or len(steps[0].outputs) != 1:
            continue
        x, factor = unscaled(steps[0].output, depth=1)
        if x is not steps[0].output and isfinite(scale := op.scale * factor):
            inputs = _inputs_after(edit, steps, x, node, [position])
            edit.rebuild(node, replace(op, scale=scale), inputs)
            return True
    return False


def _scale_joint_layer(node: Node, unit: ops.Attention, factor: float, edit: Rewriter) -> bool:
    before, after = _steps_before(node, range(3)), _steps_after(node)
    if not before or not after:
        return False
    operands, undone = _scaled_operands(before[0], factor), _scaled_weights(after[-1], 1 / factor)
    if not operands or undone is None:
        return False
    first = edit.variant(before[0], inputs=operands).output
    result = edit.variant(node, unit, _inputs_after(edit, before, first, node, range(3))).output
    for step in after[:-1]:
        result = edit.variant(step, inputs=[result, *step.inputs[1:]]).output
    edit.rebuild(after[-1], inputs=[result, undone, *after[-1].inputs[2:]])
    return True


def _hands_on_factor(node: Node) -> bool:
    """Whether a factor on its first input comes out on its results."""
    return node.op.has(Trait.REARRANGES) or isinstance(node.op, ops.RotaryEmbedding)


def _steps_before(attention: Node, positions: Sequence[int]) -> list[Node]:
    """The one node that these inputs come from, and then those that hand on a factor from it, in
    order. Empty if anything else reads their results."""
    steps: dict[Node, None] = {}
    for position in positions:
        path, node = list[Node](), attention.inputs[position].producer
        while node and _hands_on_factor(node) and len(path) < _REACH:
            path.append(node)
            node = node.inputs[0].producer
        if node is None or (steps and node is not next(iter(steps))):
            return []
        steps |= dict.fromkeys([node, *reversed(path)])
    expected = {(attention, position) for position in positions} | {(step, 0) for step in steps}
    uses = (use for step in steps for result in step.outputs for use in result.uses)
    return list(steps) if expected.issuperset(uses) else []


def _steps_after(attention: Node) -> list[Node]:
    """The nodes that hand on its result to one layer alone, and last that layer."""
    steps, result = list[Node](), attention.output
    while len(result.uses) == 1 and len(steps) < _REACH:
        ((node, position),) = result.uses
        steps.append(node)
        if position == 0 and isinstance(node.op, ops.Linear):
            return steps
        if position or not _hands_on_factor(node) or len(node.outputs) != 1:
            break
        result = node.output
    return []


def _inputs_after(
    edit: Rewriter, steps: list[Node], first: Value, attention: Node, positions: Sequence[int]
) -> list[Value]:
    """The attention's inputs, with the steps built again on `first` for the first one's result."""
    new = {steps[0].output: first}
    for step in steps[1:]:
        again = edit.variant(step, inputs=[new[step.inputs[0]], *step.inputs[1:]])
        new |= zip(step.outputs, again.outputs, strict=True)
    return [new[x] if at in positions else x for at, x in enumerate(attention.inputs)]


def _scaled_operands(node: Node, factor: float) -> list[Operand] | None:
    """The inputs with which a layer or a gain gives its result times the factor."""
    if activation_of(node):
        return None
    if isinstance(node.op, ops.Mul) and (gain := as_affine(node)) and gain.scale is not None:
        return [gain.x, np.asarray(gain.scale * np.float32(factor))]
    if (weights := _scaled_weights(node, factor)) is None:
        return None
    biases = [np.asarray(bias.data) * np.float32(factor) for bias in node.inputs[2:]]
    return [node.inputs[0], weights, *biases]


def _scaled_weights(node: Node, factor: float) -> Operand | None:
    if not isinstance(node.op, ops.FullyConnected | ops.Conv2D | ops.DepthwiseConv2D):
        return None
    if isinstance(constants := float_weights(node), Declined):
        return None
    weights = constants[0] * np.float32(factor)
    return None if refusal_to_overflow(weights) else weights

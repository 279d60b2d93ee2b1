from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import float_weights
from compiler_core.passes.analysis.rounding import refusal_to_overflow, refusal_to_round
from compiler_core.passes.analysis.scalars import ramps
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Relu0To1, ops.Minimum, ops.Maximum)
def fuse_unit_clamp(node: Node, edit: Rewriter) -> Declined | None:
    """Fuse the clamp of a hard sigmoid into the layer before it, as a ReLU6 at another scale.
    The factor that remains usually folds into the next layer.

        clamp(conv(x, w, b), 0, 1)  →  conv(x, 6w, 6b, activation=RELU6) / 6
    """
    *between, (result, ramp) = ramps(node.output)
    layer = result.producer
    if layer is None or not isinstance(layer.op, ops.Linear) or (ramp.slope, ramp.offset) != (1, 0):
        return None
    low, high = layer.op.activation.bounds
    if (ramp(low), ramp(high)) != (0, 1):
        return None
    if any(len(value.uses) > 1 for value in [result, *(value for value, _ in between[1:])]):
        return Declined(f"the result of {layer} is also used elsewhere")
    if isinstance(constants := float_weights(layer), Declined):
        return constants
    if refusal := refusal_to_round(node.output) or refusal_to_overflow(constants[0]):
        return refusal

    x, _, *others = layer.inputs[: layer.op.bias_position]
    op = replace(layer.op, activation=ops.Activation.RELU6)
    wide = edit.variant(layer, op, [x, constants[0] * 6, *others, constants[1] * 6]).output
    edit.replace(node.output, edit(ops.Mul(), wide, edit.like(wide, 1 / 6)))
    return None

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Operand
from compiler_core.passes.analysis.affine import (
    LARGEST_MOVED_SHIFT,
    Affine,
    affine_before,
    as_affine,
    per_channel,
)
from compiler_core.passes.analysis.matching import activation_of, float_weights, is_pointwise
from compiler_core.passes.analysis.rounding import refusal_to_overflow, refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule

# A row of quantized weights shares one scale, which the largest gain would set.
_LARGEST_GAIN_OVER_TYPICAL = 1.5


@rule(ops.Add, ops.Mul)
def fuse_gain_into_layers(node: Node, edit: Rewriter) -> Declined | None:
    """Fold the gain and the offset of a norm into several dense layers that read it, such as those
    of the queries, keys and values. For one layer, `fuse_binary_into_following` does that.

        y = norm(x) · g + t;  dense(y, w), dense(y, v)
            →  dense(norm(x), w · g, w ∗ t), dense(norm(x), v · g, v ∗ t)
    """
    step, layers = as_affine(node), node.output.users
    if step is None or activation_of(node) or len(layers) < 2 or not _follows_norm(step):
        return None
    if not all(is_pointwise(layer) and layer.inputs[0] is node.output for layer in layers):
        return Declined("not only dense layers read it")
    numbers = step.shift if step.scale is None else step.scale
    if numbers is None or (vector := per_channel(numbers, step.x)) is None:
        return Declined("the constant varies along an axis other than the channels")
    if step.scale is not None and _has_outliers(vector):
        return Declined("a few large gains would spoil the quantization of the weights")
    folded = []
    for layer in layers:
        if isinstance(constants := _folded(layer, vector, step.scale is not None), Declined):
            return constants
        folded.append(constants)

    for layer, constants in zip(layers, folded, strict=True):
        edit.rebuild(layer, inputs=[step.x, *constants])
    return None


def _follows_norm(step: Affine) -> bool:
    x = earlier.x if (earlier := affine_before(step.x)) else step.x
    return isinstance(x.op, ops.Normalization)


def _has_outliers(gain: Array) -> bool:
    typical = np.sqrt(np.square(gain, dtype=float).mean())
    return bool(np.abs(gain).max() > _LARGEST_GAIN_OVER_TYPICAL * typical)


def _folded(layer: Node, vector: Array, is_gain: bool) -> list[Operand] | Declined:
    """The layer's new weights, and its bias if it needs one."""
    if isinstance(constants := float_weights(layer), Declined):
        return constants
    if refusal := refusal_to_round(layer.output):
        return refusal
    weights, bias = constants
    if is_gain:
        return refusal_to_overflow(scaled := weights * vector) or [scaled, *layer.inputs[2:]]
    gained = (weights * vector).reshape(len(weights), -1).sum(1, np.float64)
    if not np.abs(gained).max(initial=0) <= LARGEST_MOVED_SHIFT:
        return Declined("a large offset would be applied later, which loses precision")
    return [layer.inputs[1], (bias + gained).astype(np.float32)]

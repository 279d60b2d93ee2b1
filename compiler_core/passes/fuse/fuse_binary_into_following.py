import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Use, Value
from compiler_core.passes.analysis.affine import (
    LARGEST_MOVED_SHIFT,
    Affine,
    affine_before,
    per_channel,
)
from compiler_core.passes.analysis.matching import float_weights, is_float
from compiler_core.passes.analysis.raw_inputs import LARGEST_OFFSET, is_raw, is_uneven
from compiler_core.passes.analysis.rounding import refusal_to_overflow, refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule

_REACH = 3
# How far t / s may stretch a tensor's range. Once quantized, all channels share that range.
_MOST_STRETCH = 8


@rule(ops.Conv2D, ops.DepthwiseConv2D, ops.FullyConnected)
def fuse_binary_into_following(node: Node, edit: Rewriter) -> Declined | None:
    """Fold a scalar or per-channel scale and shift into the convolution or dense layer after it.

    A scale also passes through zero padding and through a product with another tensor. A shift
    does not pass padding, whose zeros it would change. The normalization of an input stays if its
    features differ in scale or lie far from 0, since the folded layer could not be quantized.

        conv(x · s, w, b)        →  conv(x, w · s, b)
        conv(x + t, w, b)        →  conv(x, w, b + w ∗ t)
        conv(x · s + t, w, SAME) →  conv(x + t / s, w · s, SAME)
    """
    if (found := _find_step(node.inputs[0])) is None:
        return None
    step, between = found
    stepped = between[-1].node.inputs[between[-1].position] if between else node.inputs[0]
    if isinstance(constants := float_weights(node), Declined):
        return constants
    if step.x.shape != stepped.shape:
        return Declined("the constant widens the input")
    weights, bias = constants
    x, scale, shift = step.x, step.scale, step.shift
    kept_shift = None
    if shift is not None and (_pads(node) or not all(_passes_shift(u.node) for u in between)):
        earlier = affine_before(x) if scale is None else None
        if earlier is None or earlier.scale is None or earlier.shift is not None:
            return Declined("a shift cannot pass the padding or the product between them")
        with np.errstate(all="ignore"):
            x, scale, kept_shift, shift = earlier.x, earlier.scale, shift / earlier.scale, None
    factors = _along_weights(np.ones((), np.float32) if scale is None else scale, x, node)
    offsets = _along_weights(np.zeros((), np.float32) if shift is None else shift, x, node)
    if factors is None or offsets is None:
        return Declined("the constant varies along an axis other than the channels")
    with np.errstate(all="ignore"):
        gained = _summed(weights * offsets, node) if shift is not None else np.zeros_like(bias)
        weights = weights if scale is None else weights * factors
    if not _peak(gained) <= LARGEST_MOVED_SHIFT:
        return Declined("a large offset would be applied later, which loses precision")
    if not (np.isfinite(weights).all() and (kept_shift is None or np.isfinite(kept_shift).all())):
        return Declined("the new constants would not be finite")
    if kept_shift is not None and _peak(kept_shift) * _peak(scale) > _MOST_STRETCH * _peak(
        step.shift
    ):
        return Declined("dividing the shift by so uneven a scale would spoil quantization")
    if _evens_out(step) and is_raw(x):
        return Declined("it normalizes inputs that are uneven or far from 0, as quantization needs")
    if refusal := refusal_to_round(node.output) or refusal_to_overflow(weights):
        return refusal

    if kept_shift is not None:
        x = edit(ops.Add(), x, np.asarray(kept_shift))
    for carrier, position in reversed(between):
        inputs = [x if at == position else value for at, value in enumerate(carrier.inputs)]
        x = edit.variant(carrier, inputs=inputs).output
    edit.rebuild(node, inputs=[x, weights, bias + gained])
    return None


def _find_step(value: Value, reach: int = _REACH) -> tuple[Affine, list[Use]] | None:
    """The step, and the nodes between it and `value`, last first. They keep the channels."""
    if step := affine_before(value):
        return step, []
    node = value.producer
    if node is None or len(value.uses) > 1 or not reach or not is_float(value):
        return None
    if node.op == ops.Mul():
        positions = [0, 1]
    else:
        positions = [0] if isinstance(node.op, ops.Pad | ops.Reshaping) else []
    for position in positions:
        source = node.inputs[position]
        if source.shape[-1:] == value.shape[-1:] and (found := _find_step(source, reach - 1)):
            margins = node.inputs[1].data if isinstance(node.op, ops.Pad) else np.zeros(2)
            if margins is not None and not margins.ravel()[-2:].any():
                return found[0], [Use(node, position), *found[1]]
    return None


def _evens_out(step: Affine) -> bool:
    """Whether the step, with the one before it, evens out scales or removes a large offset."""
    earlier = affine_before(step.x) or Affine(step.x)
    scale = earlier.scale if step.scale is None else step.scale
    if scale is None:
        return False
    offset = step.shift
    if step.scale is not None and earlier.shift is not None:
        with np.errstate(over="ignore"):
            offset = earlier.shift * step.scale
    return is_uneven(scale) or _peak(offset) > LARGEST_OFFSET


def _peak(numbers: Array | None) -> float:
    return 0 if numbers is None else float(np.abs(numbers).max(initial=0))


def _passes_shift(node: Node) -> bool:
    return isinstance(node.op, ops.Reshaping)


def _pads(layer: Node) -> bool:
    is_same = isinstance(layer.op, ops.Convolution) and layer.op.padding is ops.Padding.SAME
    return is_same and layer.inputs[1].shape[1:3] != (1, 1)


def _along_weights(numbers: Array, x: Value, layer: Node) -> Array | None:
    """For each weight, the number of the input channel that it multiplies."""
    if (vector := per_channel(numbers, x)) is None or not vector.size:
        return None
    outputs, *_, taken = np.array(layer.inputs[1].shape, int)
    if isinstance(layer.op, ops.DepthwiseConv2D):
        return np.repeat(vector, taken // len(vector))
    if isinstance(layer.op, ops.FullyConnected):
        return None if taken % len(vector) else np.tile(vector, taken // len(vector))
    groups = vector.reshape(-1, 1, 1, taken)
    return np.repeat(groups, outputs // len(groups), axis=0)


def _summed(products: Array, layer: Node) -> Array:
    assert isinstance(layer.op, ops.Linear)
    axes = tuple(axis for axis in range(products.ndim) if axis != layer.op.channel_axis)
    return np.asarray(products.sum(axes, np.float64), np.float32)

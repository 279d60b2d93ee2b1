"""Follows a layer's channels to the layers that mix them."""

from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.ir.graph import Return
from compiler_core.passes.analysis.matching import activation_of, float_weights
from compiler_core.rewrite import Declined

_MOST_STEPS = 32


@dataclass(frozen=True)
class Signal:
    """For each channel, |value − level| ≤ gain · |the first layer's sum of products| + border."""

    level: Array
    gain: Array
    border: Array

    def padded(self) -> "Signal":
        """Beside zeros, a level is no longer the same everywhere."""
        return Signal(np.zeros_like(self.level), self.gain, self.border + np.abs(self.level))


@dataclass(frozen=True)
class Reader:
    node: Node
    weights: Array
    bias: Array
    signal: Signal


# An operator on the way, with its constants that have one entry for each channel.
Step = tuple[Node, tuple[Array, ...]]


def followed(start: Value, signal: Signal) -> tuple[list[Step], list[Reader]] | Declined:
    steps: list[Step] = []
    readers, pending = [], [(start, signal)]
    while pending:
        value, signal = pending.pop()
        if len(steps) > _MOST_STEPS:
            return Declined("too many operators lie before the layers that read its channels")
        for user, position in value.uses:
            if isinstance(user.op, Return):
                return Declined("its channels are an output of the graph")
            if position or not (isinstance(user.op, _LAYERS) or _keeps_channels_apart(user)):
                return Declined(f"{user} needs all of its channels")
            if not isinstance(user.op, _LAYERS):
                steps.append((user, ()))
                pending.append((user.output, _after(user, signal)))
                continue
            constants = float_weights(user)
            if isinstance(constants, Declined):
                return constants
            weights, bias = constants
            if weights.shape[-1] != value.shape[-1]:
                return Declined(f"{user} reads its channels in groups")
            pads = getattr(user.op, "padding", None) is ops.Padding.SAME
            seen = signal.padded() if pads and weights.shape[1:3] != (1, 1) else signal
            if isinstance(user.op, ops.DepthwiseConv2D):
                steps.append((user, constants))
                pending.append((user.output, _after(user, _filtered(seen, weights, bias))))
            else:
                readers.append(Reader(user, weights, bias, seen))
    return steps, readers


def magnitudes(weights: Array) -> Array:
    """[outputs, inputs], summed over the window."""
    return np.asarray(np.abs(weights).sum(tuple(range(1, weights.ndim - 1)), np.float64))


_LAYERS = (ops.Conv2D, ops.DepthwiseConv2D, ops.FullyConnected)


def _keeps_channels_apart(node: Node) -> bool:
    """And never widens the distance from a level."""
    if isinstance(node.op, ops.Pad):
        margins = node.inputs[1].data
        return margins is not None and not margins.ravel()[-2:].any()
    if isinstance(node.op, ops.Mean):
        return node.inputs[0].rank - 1 not in node.op.axes
    return isinstance(node.op, ops.Clamp | ops.Pool2D | ops.Resize)


def _filtered(signal: Signal, weights: Array, bias: Array) -> Signal:
    taps = weights.reshape(-1, len(bias)).astype(np.float64)
    reach = np.abs(taps).sum(0)
    return Signal(signal.level * taps.sum(0) + bias, signal.gain * reach, signal.border * reach)


def _after(node: Node, signal: Signal) -> Signal:
    if isinstance(node.op, ops.Pad):
        return signal.padded()
    bounds = (node.op if isinstance(node.op, ops.Clamp) else activation_of(node)).bounds
    return replace(signal, level=np.clip(signal.level, *bounds))

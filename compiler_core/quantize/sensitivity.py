"""How much an error in each channel of a tensor counts, as the next layers see it.

A wide channel often has small weights, and a narrow one large ones. Clipping the wide channel then
costs little, and the finer steps are worth much to the narrow one.
"""

from collections.abc import Mapping

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Graph, Node, Trait, Value
from compiler_core.quantize.spec import constant_weights, weighs_each_channel
from compiler_core.quantize.statistics import Spread

_OVER_PIXELS = ops.Pad, ops.Pool2D, ops.Resize, ops.Mean, ops.Reshaping


def channel_sensitivities(graph: Graph, spreads: Mapping[str, Spread]) -> dict[str, Array]:
    """By key. A tensor is left out if one of its users is not understood, or is the graph's end."""
    known = {
        value: spread
        for value in (*graph.inputs, *(y for node in graph.ordered() for y in node.outputs))
        if (spread := spreads.get(value.tap or "")) and spread.is_by_channel and value.rank
    }
    found: dict[Value, Array] = {}
    for x in reversed(known):
        with np.errstate(all="ignore"):  # The square of a mask's huge number overflows.
            by_user = [_seen_through(user, x, known, found) for user in x.users]
        understood = [each for each in by_user if each is not None and np.isfinite(each).all()]
        if by_user and len(understood) == len(by_user):
            found[x] = np.sum(understood, 0)
    return {x.tap: weights for x, weights in found.items() if x.tap and weights.any()}


def _seen_through(
    user: Node, x: Value, known: Mapping[Value, Spread], found: Mapping[Value, Array]
) -> Array | None:
    if len(user.outputs) != 1 or (result := known.get(user.output)) is None:
        return None
    depth, weights = len(known[x].low), constant_weights(user)
    counts = found.get(user.output, result.weight_of_noise)
    if weights is not None and weighs_each_channel(user):
        squares = np.square(weights)
        if isinstance(user.op, ops.DepthwiseConv2D):
            return np.asarray(squares.sum((0, 1, 2)) * counts)
        by_output = squares.reshape(len(squares), -1, depth).sum(1)
        return np.asarray(result.weight_of_noise @ by_output)
    if not _keeps_channels_apart(user, x):
        return None
    if isinstance(user.op, ops.Mean) and len(x.users) > 1:  # It averages errors away.
        return np.zeros(depth)
    # An error passes an activation or a gate about as well as the signal does.
    passed = result.variances / np.maximum(known[x].variances, 1e-30)
    is_gain = isinstance(user.op, ops.Mul) and any(y.data is not None for y in user.inputs)
    return np.asarray((passed if is_gain else np.minimum(passed, 1)) * counts)


def _keeps_channels_apart(node: Node, x: Value) -> bool:
    keeps = node.op.has(Trait.ELEMENTWISE) or isinstance(node.op, _OVER_PIXELS)
    return keeps and node.output.shape[-1] == x.shape[-1]

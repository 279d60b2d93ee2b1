"""The range of a tensor that its consumers can tell apart. Steps spent outside it are wasted."""

from functools import reduce

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Graph, Node, Value
from compiler_core.passes.analysis.matching import activation_of
from compiler_core.quantize.spec import is_real

# Scalars, or one for each index of the last axis.
Bounds = tuple[Array | float, Array | float]

_ALL: Bounds = (-np.inf, np.inf)


def visible_bounds(graph: Graph) -> dict[Value, Bounds]:
    bounds: dict[Value, Bounds] = {}
    computed = [value for node in graph.ordered() for value in node.outputs]
    for value in filter(is_real, reversed([*graph.inputs, *computed])):
        seen = [_seen_by(user, value, bounds) for user in value.users] or [_ALL]
        lows, highs = zip(*seen, strict=True)
        bounds[value] = reduce(np.minimum, lows), reduce(np.maximum, highs)
    return bounds


def clamp_of(value: Value) -> tuple[float, float]:
    """The bounds to which a tensor's producer limits it."""
    if isinstance(value.op, ops.Clamp):
        return value.op.bounds
    return ops.Activation(getattr(value.op, "activation", 0)).bounds


def _seen_by(user: Node, value: Value, bounds: dict[Value, Bounds]) -> Bounds:
    if isinstance(user.op, ops.Clamp):
        return user.op.bounds
    if user.op.flat_outside:
        return user.op.flat_outside
    if isinstance(user.op, ops.Arithmetic | ops.Linear) and (affine := _affine(user)):
        _, gain, offset = affine
        low, high = bounds.get(user.output, _ALL)
        floor, ceiling = user.op.activation.bounds
        return (np.maximum(low, floor) - offset) / gain, (np.minimum(high, ceiling) - offset) / gain
    if isinstance(user.op, ops.Mul):
        left, right = user.inputs
        gate = right if left is value else left
        return _closed_below(gate, value), np.inf
    return _ALL


def _affine(node: Node) -> tuple[Value, Array | float, Array | float] | None:
    """x, a positive gain and an offset, if the node adds or multiplies by a channel constant."""
    if isinstance(node.op, ops.DepthwiseConv2D) and len(node.inputs) == 3:
        x, weights, bias = node.inputs[0], node.inputs[1].data, node.inputs[2].data
        if weights is None or bias is None or weights.shape != (1, 1, 1, x.shape[3]):
            return None
        return (x, weights.ravel(), bias.ravel()) if (weights > 0).all() else None
    if not isinstance(node.op, ops.Add | ops.Mul):
        return None
    x, constant = sorted(node.inputs, key=lambda value: value.data is not None)
    data = constant.data
    if data is None or x.shape != node.output.shape or data.size not in (1, *data.shape[-1:]):
        return None
    if not np.isfinite(data).all():
        return None
    if isinstance(node.op, ops.Add):
        return x, 1.0, data.ravel()
    return (x, data.ravel(), 0.0) if (data > 0).all() else None


def _closed_below(gate: Value, x: Value) -> Array | float:
    """In x · gate(x): the x below which the gate is zero."""
    node = gate.producer
    threshold: Array | float
    if node and isinstance(node.op, ops.Logistic) and node.op.flat_outside:
        threshold, gate = node.op.flat_outside[0], node.inputs[0]
    elif node and isinstance(node.op, ops.Clamp) and node.op.bounds[0] == 0:
        threshold, gate = 0.0, node.inputs[0]
    else:
        return -np.inf
    while gate is not x:
        node = gate.producer
        affine = _affine(node) if node and not activation_of(node) else None
        if affine is None:
            return -np.inf
        gate, gain, offset = affine
        threshold = (threshold - offset) / gain
    return threshold

"""Evens out the ranges of a tensor's channels, which must all share one scale.

A layer divides each output channel by a factor s, and the next layers multiply their weights by it.
The factors pass through whatever lies between, if it treats channels separately and f(x/s) is
f(x)/s. A swish does not, so its gate is given the unscaled input:

    x · gate(x)  →  x' · gate(x' · s),  where x' = x / s
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Graph, Module, Node, Trait, Value
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.encoding import along
from compiler_core.quantize.journal import Journal, keyed
from compiler_core.quantize.spec import constant_weights, entry_graphs, key
from compiler_core.quantize.statistics import Spread
from compiler_core.quantize.visibility import clamp_of
from compiler_core.rewrite import Rewriter

# Room for inputs that drive a channel further than any sample did.
_HEADROOM = 1.25
# With fewer observations than this a channel's range is a guess, and is only half evened out.
_WELL_OBSERVED = 1000
# A gate costs operators, so it must save this many times the noise of one ideal rounding.
_WORTH_A_GATE = 16


@dataclass
class _Region:
    """Tensors that must be scaled by the same factors, and the nodes around them."""

    tensors: list[Value]
    sources: list[Node] = field(default_factory=list)
    sinks: list[Node] = field(default_factory=list)
    gates: list[Node] = field(default_factory=list)


def equalize(
    module: Module, calibration: Calibration, frozen: set[str], journal: Journal
) -> list[Node]:
    """Rescale in place, but no node whose output is `frozen`. Returns the layers that divided."""
    changed: list[Node] = []
    for graph in entry_graphs(module):
        # All are chosen before any is applied, while the calibration still describes the graph.
        found = [(region, _factors(region, calibration)) for region in _regions(graph, frozen)]
        chosen = [(region, factors) for region, factors in found if factors is not None]
        _rescale(graph, chosen, journal)
        changed += (layer for region, _ in chosen for layer in region.sources)
    return changed


def _regions(graph: Graph, frozen: set[str]) -> list[_Region]:
    regions, seen = [], set[Value]()
    for node in graph.ordered():
        if constant_weights(node) is not None and node.output not in seen:
            region = _Region([node.output])
            is_closed = _grow(region)
            seen.update(region.tensors)
            touched = (*region.sources, *region.sinks, *region.gates)
            if is_closed and not any(key(node.output) in frozen for node in touched):
                regions.append(region)
    return regions


def _grow(region: _Region) -> bool:
    """Follow the factors both ways. False if they reach something that cannot absorb them."""
    members = set(region.tensors)
    for value in region.tensors:
        node, reached = value.producer, []
        if node and constant_weights(node) is not None:
            region.sources.append(node)
        elif node and (scaled := _scaled_inputs(node)):
            reached += scaled
        else:
            return False
        for user in value.users:
            if user.op.has(Trait.HARD_GATED) or _is_swish_gate(user):
                region.gates.append(user)
            if value in _scaled_inputs(user):
                reached.append(user.output)
            elif _absorbs(user, value):
                region.sinks.append(user)
            elif not _is_swish_gate(user):
                return False
        region.tensors += [found for found in dict.fromkeys(reached) if found not in members]
        members.update(reached)
    return bool(region.sinks)


def _scaled_inputs(node: Node) -> list[Value]:
    """The inputs whose factors come out of the node unchanged."""
    op, inputs = node.op, node.inputs
    if isinstance(op, ops.Add | ops.Sub):
        scaled = inputs
    elif isinstance(op, ops.Mul):  # Features times a gate: a swish, or squeeze and excitation.
        full = [v for v in inputs if v.shape == node.output.shape and v.data is None]
        scaled = [v for v in full if not isinstance(v.op, ops.Logistic | ops.Relu0To1)][:1]
        scaled = scaled if inputs[0] is not inputs[1] else []
    elif op.has(Trait.HARD_GATED):
        scaled = inputs if inputs[0].rank == 4 else []
    elif isinstance(op, ops.Mean):
        scaled = inputs if inputs[0].rank - 1 not in op.axes else []
    else:
        scaled = inputs[:1] if op.has(Trait.COMMUTES_WITH_GAINS) else []
    keeps_channels = all(v.rank and v.shape[-1:] == node.output.shape[-1:] for v in scaled)
    return list(scaled) if keeps_channels else []


def _is_swish_gate(node: Node) -> bool:
    return isinstance(node.op, ops.Logistic) and all(
        isinstance(user.op, ops.Mul) and node.inputs[0] in user.inputs for user in node.output.users
    )


def _absorbs(node: Node, x: Value) -> bool:
    weights = constant_weights(node)
    return weights is not None and node.inputs[0] is x and weights.shape[-1] == x.shape[-1]


def _factors(region: _Region, calibration: Calibration) -> Array | None:
    """Factors up to 1, or None if they would not lower the noise that reaches the next layers."""
    spreads = [calibration.spreads[key(value)] for value in region.tensors]
    outputs = [calibration.spreads[key(node.output)] for node in region.sinks]
    nodes = region.tensors + [node.output for node in region.sinks]
    pairs = zip(nodes, spreads + outputs, strict=True)
    if not all(s.is_finite and len(s.low) == value.shape[-1] for value, s in pairs):
        return None
    most_rows = max(spread.rows for spread in spreads)
    # A pooled tensor says little about a channel's range.
    spreads = [spread for spread in spreads if spread.rows * 16 >= most_rows]
    shares = np.max([_shares(spread) for spread in spreads], 0)
    shares = np.minimum(_HEADROOM * shares, 1) ** (1 if most_rows >= _WELL_OBSERVED else 0.5)
    factors = np.clip(np.ceil(shares * 255), 2, 255).astype(np.float32) / 255  # Exact in int8.
    for value, spread in ((v, calibration.spreads[key(v)]) for v in region.tensors):
        for bound in _clamp_bounds(value):  # It must stay where it is, or out of reach.
            reach = spread.high if bound > 0 else spread.low
            factors = np.maximum(factors, np.minimum(_HEADROOM * reach / bound, 1))

    importance = sum(map(_importance, region.sinks, outputs))
    before = sum(_width(spread, np.ones(1)) ** 2 for spread in spreads) * np.sum(importance)
    after = sum(_width(spread, factors) ** 2 for spread in spreads) * np.sum(
        importance * factors**2
    )
    helps = after < 0.8 * before and before - after > _WORTH_A_GATE * len(region.gates)
    return factors if helps else None


def _clamp_bounds(value: Value) -> list[float]:
    return [bound for bound in clamp_of(value) if 0 < abs(bound) < np.inf]


def _shares(spread: Spread) -> Array:
    """How much of the common range each channel needs, with zero placed where that is least."""
    above = np.linspace(0.02, 0.98, 25)[:, None]
    needs = np.maximum(spread.high / above, -spread.low / (1 - above))
    best = needs[np.log(needs + 1e-30).sum(1).argmin()]
    return np.asarray(best / max(best.max(), 1e-30))


def _width(spread: Spread, factors: Array) -> float:
    return float((spread.high / factors).max() - (spread.low / factors).min())


def _importance(sink: Node, output: Spread) -> Array:
    """For each input channel: how strongly noise in it shows in the layer's channels' ranges."""
    weights, reach = constant_weights(sink), (output.high - output.low).astype(float)
    assert weights is not None and isinstance(sink.op, ops.Linear)
    weight = (reach > 0) / (reach + 0.1 * reach.mean() + 1e-30) ** 2 / len(reach)
    shown = np.square(weights) * along(weight, sink.op.channel_axis, weights.ndim)
    return np.asarray(shown.reshape(-1, weights.shape[-1]).sum(0))


def _rescale(graph: Graph, chosen: list[tuple[_Region, Array]], journal: Journal) -> None:
    # A layer may end one region and start the next, so its factors are gathered first.
    multipliers = defaultdict[Node, list[tuple[int, Array]]](list)
    for region, factors in chosen:
        for layer in region.sources:
            assert isinstance(layer.op, ops.Linear)
            by_output = along(1 / factors, layer.op.channel_axis, layer.inputs[1].rank)
            multipliers[layer].append((1, by_output))
            if layer.op.bias_of(layer):
                multipliers[layer].append((layer.op.bias_position, 1 / factors))
        for layer in region.sinks:
            multipliers[layer].append((1, factors))
        for gate in region.gates:
            with journal.editing(graph, gate, "equalization") as edit:
                _unscale_gate(edit, gate, factors)
    for layer, by_position in multipliers.items():
        with journal.editing(graph, layer, "equalization") as edit:
            inputs = list(layer.inputs)
            for position, multiplier in by_position:
                inputs[position] = edit.constant(inputs[position].data * multiplier)
            edit.rebuild(layer, inputs=inputs)


def _unscale_gate(edit: Rewriter, node: Node, factors: Array) -> None:
    x = node.inputs[0]
    if not node.op.has(Trait.HARD_GATED):
        edit.rebuild(node, inputs=[keyed(edit(ops.Mul(), x, factors), node, "unscaled")])
        return
    # x · s / 6 + 1 / 2 in one operator.
    weights, bias = factors.reshape(1, 1, 1, -1) / 6, np.full_like(factors, 0.5)
    ramp = keyed(edit(ops.DepthwiseConv2D(), x, weights, bias), node, "ramp")
    gate = keyed(edit(ops.Relu0To1(), ramp), node, "gate")
    edit.rebuild(node, ops.Mul(), [x, gate])

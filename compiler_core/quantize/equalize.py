"""Evens out the ranges of a tensor's channels, which must all share one scale.

A layer divides each output channel by a factor s, and the next layers multiply their weights by it.
Beside a float node, such as a norm, a product takes the layer's part. That moves a transformer's
outliers into its weights. A swish does not hand factors on, so its gate gets the unscaled input:

    x · gate(x)  →  x' · gate(x' · s),  where x' = x / s
"""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Graph, Module, Node, Trait, Value
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.channel_flow import ChannelFlow, End, excited_image
from compiler_core.quantize.encoding import along
from compiler_core.quantize.journal import Journal, keyed, keyed_like
from compiler_core.quantize.regions import Region, find_regions
from compiler_core.quantize.spec import DIVIDED, RESTORED, entry_graphs, key
from compiler_core.rewrite import Rewriter

_NAME = "equalization"


def uneven_regions(
    calibration: Calibration, frozen: set[str], in_float: Collection[Node]
) -> list[Region]:
    """Of the calibrated module. None of them changes a node whose output is `frozen`."""
    flows = (ChannelFlow(graph, frozen, in_float) for graph in entry_graphs(calibration.module))
    return [region for flow in flows for region in find_regions(flow, calibration, in_float)]


def equalized(module: Module, regions: list[Region], journal: Journal) -> Module:
    """A copy of the module that the regions were found in."""
    copy = module.clone()
    for graph in entry_graphs(copy):
        _Rescaling(graph, journal).apply(regions)
    return copy


class _Rescaling:
    """It finds nodes and tensors by their keys, which outlast a copy and an edit."""

    def __init__(self, graph: Graph, journal: Journal) -> None:
        self._graph, self._journal = graph, journal
        self._nodes = {key(node.outputs[0]): node for node in graph if node.outputs}

    def apply(self, regions: list[Region]) -> None:
        regions = [r for r in regions if key(r.ends[0].node.output) in self._nodes]
        for region in regions:
            self._add_products(region.entries, 1 / region.factors, DIVIDED)
            self._add_products(region.exits, region.factors, RESTORED)
        # Only now, as a gate may be an exit, which is found by its key.
        self._scale_excitations(regions)
        # A layer may end one region and start the next, so its factors are gathered first.
        multipliers = defaultdict[Node, list[tuple[int, Array]]](list)
        for region in regions:
            for source in region.sources:
                layer, inverse = self._node(source), 1 / region.factors[source.numbers]
                assert isinstance(layer.op, ops.Linear)
                by_output = along(inverse, layer.op.channel_axis, layer.inputs[1].rank)
                multipliers[layer].append((1, by_output))
                if layer.op.bias_of(layer):
                    multipliers[layer].append((layer.op.bias_position, inverse))
            for sink in region.sinks:
                multipliers[self._node(sink)].append((1, region.factors[sink.numbers]))
            for gate in region.gates:
                with self._journal.editing(self._graph, self._node(gate), _NAME) as edit:
                    _unscale_gate(edit, self._node(gate), region.factors[gate.numbers])
        for layer, by_position in multipliers.items():
            with self._journal.editing(self._graph, layer, _NAME) as edit:
                inputs = list(layer.inputs)
                for position, multiplier in by_position:
                    inputs[position] = edit.constant(inputs[position].data * multiplier)
                edit.rebuild(layer, inputs=inputs)

    def _node(self, end: End) -> Node:
        return self._nodes[key(end.node.outputs[0])]

    def _scale_excitations(self, regions: list[Region]) -> None:
        """Each gate takes the factors off its image, and puts those of the result on."""
        ratios = defaultdict[Node, list[Array]](list)
        for region in regions:
            for end in region.gated_images:
                ratios[self._node(end)].append(region.factors[end.numbers])
            for end in region.gated_results:
                ratios[self._node(end)].append(1 / region.factors[end.numbers])
        for node, factors in ratios.items():
            with self._journal.editing(self._graph, node, _NAME) as edit:
                edit.explain(_NAME, "the gate rescales channels that were evened out")
                (gate,) = (x for x in node.inputs if x is not excited_image(node))
                scaled = keyed(_times_factors(edit, gate, np.prod(factors, 0)), node, "gate")
                inputs = [scaled if x is gate else x for x in node.inputs]
                self._nodes[key(node.output)] = edit.rebuild(node, inputs=inputs)

    def _add_products(self, ends: list[End], factors: Array, role: str) -> None:
        """Each end's node reads its tensor times the factors. Nodes share the product."""
        products: dict[str, Value] = {}
        for end in ends:
            node, name = self._node(end), key(end.value)
            with self._journal.editing(self._graph, node, _NAME) as edit:
                inputs = list(node.inputs)
                for position in (at for at, x in enumerate(inputs) if x.tap == name):
                    if name not in products:
                        product = edit(ops.Mul(), inputs[position], factors[end.numbers])
                        products[name] = keyed_like(product, end.value, role)
                    inputs[position] = products[name]
                self._nodes[key(node.outputs[0])] = edit.rebuild(node, inputs=inputs)


def _unscale_gate(edit: Rewriter, node: Node, factors: Array) -> None:
    edit.explain(_NAME, "the channels were evened out, and the gate needs them as they were")
    x = node.inputs[0]
    if not node.op.has(Trait.HARD_GATED):
        edit.rebuild(node, inputs=[keyed(_times_factors(edit, x, factors), node, "unscaled")])
        return
    ramp = keyed(_depthwise(edit, x, factors / 6, offset=0.5), node, "ramp")
    gate = keyed(edit(ops.Relu0To1(), ramp), node, "gate")
    edit.rebuild(node, ops.Mul(), [x, gate])


def _times_factors(edit: Rewriter, x: Value, factors: Array) -> Value:
    """In int8 a depthwise layer is faster than a MUL, and it does not round the factors."""
    return _depthwise(edit, x, factors) if x.rank == 4 else edit(ops.Mul(), x, factors)


def _depthwise(edit: Rewriter, x: Value, factors: Array, offset: float = 0) -> Value:
    """x · factors + offset, in one operator."""
    weights, bias = factors.reshape(1, 1, 1, -1), np.full_like(factors, offset)
    return edit(ops.DepthwiseConv2D(), x, weights, bias)

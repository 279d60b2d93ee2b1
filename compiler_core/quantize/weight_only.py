"""The modes that shrink the weights and keep float activations: float16 and dynamic."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.capabilities import Feature
from compiler_core.costs import byte_size
from compiler_core.ir import Builder, DType, Module, Node, Value
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.rounding import round_to_nearest
from compiler_core.quantize.scheme import EXCLUDED, Placement, Unit, lift_reasons
from compiler_core.quantize.spec import constant_weights, is_real, weights_key

# Smaller constants save less than their scales and conversions cost.
_FEWEST_ELEMENTS = {DType.FLOAT16: 256, DType.INT8: 1024}
_SHORTEST_ROW = 24
_READS_WEIGHTS = (ops.Linear, ops.BatchMatMul, ops.Gather, ops.Arithmetic, ops.Prelu)


class WeightScheme:
    """A `Scheme`."""

    def __init__(self, module: Module, rules: Constraints) -> None:
        self.module, self._rules = module, rules
        self._dtype = DType.FLOAT16 if rules.settings.mode == "float16" else DType.INT8
        self._placed = {
            node: self._placement(node, weights)
            for graph in module.graphs
            for node in graph.ordered()
            if (weights := _weights_of(node))
        }
        self.units = [
            Unit(f"{node.name} (weights)", frozenset([weights_key(node)]), (node,))
            for node, placement in self._placed.items()
            if placement.reason is None
        ]

    def place(self, lifted: Collection[Unit]) -> dict[Node, Placement]:
        reasons = lift_reasons(lifted)
        return self._placed | {n: Placement(DType.FLOAT32, why) for n, why in reasons.items()}

    def build(self, lifted: Collection[Unit]) -> Module:
        return self.isolate(set(self.units) - set(lifted))

    def isolate(self, units: Collection[Unit]) -> Module:
        module, keys = self.module.clone(), {name for unit in units for name in unit.keys}
        for graph in module.graphs:
            for node in list(graph):
                if (weights := _weights_of(node)) and weights_key(node) in keys:
                    self._shrink(Builder(graph, node.origin), node, weights)
        return module

    def _placement(self, node: Node, weights: Value) -> Placement:
        assert weights.data is not None
        reason = None
        if self._rules.excludes(node):
            reason = EXCLUDED
        elif weights.data.size < _FEWEST_ELEMENTS[self._dtype]:
            reason = "its weights are too few to be worth it"
        elif not np.abs(weights.data).max() <= np.finfo(np.float16).max:
            reason = "its weights are too large"
        return Placement(DType.FLOAT32 if reason else self._dtype, reason)

    def _shrink(self, build: Builder, node: Node, weights: Value) -> None:
        op, data, position = node.op, weights.data, node.inputs.index(weights)
        assert data is not None
        if self._dtype is DType.FLOAT16:
            node.set_input(position, build(ops.Dequantize(), data.astype(np.float16)))
            return
        axis = op.channel_axis if isinstance(op, ops.Linear) else 0
        # A scale and a zero point take 12 bytes, which a short row of a table does not earn back.
        per_channel = isinstance(op, ops.Linear) or data[0].size >= _SHORTEST_ROW
        target, feature = self._rules.target, self._per_channel_feature(node, weights)
        rounded = round_to_nearest(data, axis, per_channel and target.has(feature))
        stored = build.constant(rounded.steps, rounded.quantization)
        if feature is Feature.PER_CHANNEL_DEQUANTIZE:
            stored = build(ops.Dequantize(), stored)
        elif isinstance(op, ops.FullyConnected):
            is_asymmetric = target.has(Feature.ASYMMETRIC_HYBRID_INPUTS)
            node.op = replace(op, asymmetric_quantize_inputs=is_asymmetric)
        node.set_input(position, stored)

    def _per_channel_feature(self, node: Node, weights: Value) -> Feature:
        """The layer reads int8 weights if it has a fast kernel for them; else DEQUANTIZE does."""
        if constant_weights(node) is weights.data and self._rules.target.has(Feature.HYBRID_LAYERS):
            if isinstance(node.op, ops.FullyConnected):
                return Feature.PER_CHANNEL_HYBRID_DENSE
            if isinstance(node.op, ops.Conv2D) and _is_ungrouped(node):
                return Feature.PER_CHANNEL_HYBRID_CONVOLUTION
        return Feature.PER_CHANNEL_DEQUANTIZE


def _weights_of(node: Node) -> Value | None:
    """The largest float constant that a node computes with."""
    if not isinstance(node.op, _READS_WEIGHTS):
        return None
    constants = [v for v in node.inputs[:2] if v.data is not None and v.data.size and is_real(v)]
    return max(constants, key=lambda value: byte_size(value), default=None)


def _is_ungrouped(node: Node) -> bool:
    return node.inputs[0].shape[3] == node.inputs[1].shape[3]

"""In the integer modes: each tensor's scale and zero point, and each layer's rounded weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from compiler_core import ops
from compiler_core.ir import DType, Graph, Node
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.encoding import Encoding, Range
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.rounding import (
    Rounded,
    round_exactly,
    round_for_inputs,
    round_to_nearest,
    round_to_own_grid,
)
from compiler_core.quantize.scores import ranges_for_scores
from compiler_core.quantize.spec import (
    constant_weights,
    key,
)
from compiler_core.quantize.statistics import Spread
from compiler_core.quantize.trained_ranges import range_of_branch

# int16 has steps to spare for inputs beyond the samples.
_INT16_HEADROOM = 2


@dataclass(frozen=True)
class Techniques:
    bias_correction: bool = False
    # It helps these layers more often than the others.
    depthwise_bias_correction: bool = True
    range_clipping: bool = True
    # Counts an error from clipping for less than one from rounding, which suits long tails.
    tight_clipping: bool = False
    error_aware_rounding: bool = True

    def corrects(self, node: Node) -> bool:
        """Whether it is a layer whose bias is to be corrected."""
        if isinstance(node.op, ops.DepthwiseConv2D):
            return self.depthwise_bias_correction
        return self.bias_correction and isinstance(node.op, ops.Linear)


class Parameters:
    """`encoding` and `weights` go by key, and compute each answer once."""

    def __init__(
        self, calibration: Calibration, constraints: Constraints, techniques: Techniques
    ) -> None:
        self._calibration, self._constraints, self._techniques = (
            calibration,
            constraints,
            techniques,
        )
        graphs = constraints.graphs(calibration.module)
        self._by_key = {key(n.outputs[0]): n for graph in graphs for n in graph if n.outputs}
        self._unclipped = set(_unclipped(graphs))
        self._least_ranges: dict[str, Range] = {}
        for graph in graphs:
            self._least_ranges |= ranges_for_scores(graph, calibration.spreads)
        self.encoding, self.weights = cache(self._choose_encoding), cache(self._round_weights)

    def _choose_encoding(self, name: str, dtype: DType) -> Encoding | None:
        if not self._calibration.spreads and name in self._by_key:
            implied = range_of_branch(self._by_key[name].outputs[0])
            return Encoding.covering(implied, dtype) if implied else None
        if (spread := self._calibration.spreads.get(name)) is None or not spread.is_finite:
            return None
        if dtype is DType.INT16:
            low, high = (extreme * _INT16_HEADROOM for extreme in spread.extremes)
        else:
            low, high = self._range_in_int8(name, spread)
        lowest, highest = self._least_ranges.get(name, (0, 0))
        return Encoding.covering((min(low, lowest), max(high, highest)), dtype)

    def _range_in_int8(self, name: str, spread: Spread) -> Range:
        if not self._techniques.range_clipping or name in self._unclipped:
            return spread.likely_range
        cost = 0.25 if self._techniques.tight_clipping else 2
        sensitivities = self._calibration.sensitivities.get(name)
        return spread.least_error_range(cost, sensitivities)

    def _round_weights(self, name: str) -> Rounded:
        node = self._by_key[name]
        weights = constant_weights(node)
        assert weights is not None and isinstance(node.op, ops.Linear)
        axis, per_channel = node.op.channel_axis, self._constraints.per_channel(node)
        known = [s for s in self._constraints.trained_scales if per_channel or len(s) == 1]
        if trained := round_exactly(weights, axis, known):
            return trained
        if known and per_channel and (trained := round_to_own_grid(weights, axis)):
            return trained
        nearest = round_to_nearest(weights, axis, per_channel)
        moments = self._calibration.moments.get(name)
        if moments is None or not moments.count or name in self._constraints.sharing_weights:
            return nearest
        return round_for_inputs(node, nearest, moments, self._techniques.error_aware_rounding)


def _unclipped(graphs: list[Graph]) -> Iterator[str]:
    """Tensors whose rare extremes are the answer: outputs, and the scores before them."""
    pending = [value for graph in graphs for value in graph.outputs]
    seen = set(pending)
    for value in pending:
        yield value.tap or ""
        if value.producer and not isinstance(value.op, ops.Linear | ops.BatchMatMul | ops.Add):
            pending += [earlier for earlier in value.producer.inputs if earlier not in seen]
            seen.update(value.producer.inputs)

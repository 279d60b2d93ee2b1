"""In the integer modes: which node computes in which precision, and why."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node, Value
from compiler_core.ir.costs import macs
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.groups import connected
from compiler_core.quantize.latency import Latency
from compiler_core.quantize.loops import starts_loops
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.scheme import EXCLUDED, Placement, Unit, promotion_reasons
from compiler_core.quantize.spec import (
    DIVIDED,
    RESTORED,
    activations,
    constant_weights,
    has_kernel,
    is_real,
    keeps_scale,
    key,
    reads_table,
    selects,
    weights_key,
)
from compiler_core.quantize.trained_ranges import form_ahead, range_of_branch, trained_form
from compiler_core.quantize.transformers import transformer_parts

_FLOAT = DType.FLOAT32


class Placer:
    def __init__(self, calibration: Calibration, constraints: Constraints) -> None:
        self._calibration, self._constraints = calibration, constraints
        self._low = constraints.activation_type
        self._graphs = constraints.graphs(calibration.module)
        self._loops = constraints.loops(calibration.module)
        self._nodes = [node for graph in self._graphs for node in graph.ordered()]
        self._excluded = {node for node in self._nodes if constraints.excludes(node)}
        self.obstacles = dict(self._find_obstacles())
        device = constraints.device
        self.latency = Latency(calibration.module, device, constraints.savings) if device else None
        self._by_rule = self._apply_rules()
        self.units = list(self._find_units())

    def place(self, promoted: Collection[Unit]) -> dict[Node, Placement]:
        reasons = promotion_reasons(promoted) | self._by_rule
        reasons |= dict.fromkeys(self._excluded, EXCLUDED)
        placed = {node: Placement(_FLOAT, reason) for node, reason in self.obstacles.items()}
        for node in filter(self._computes, self._nodes):
            if node not in placed:
                placed[node] = self._placement(node, reasons.get(node))
                if node in self._by_rule:
                    placed[node] = replace(placed[node], is_by_rule=True)
        if not self._constraints.settings.integer_only and self._calibration.spreads:
            placed |= _pads_before_float_layers(placed)
            integer = [node for node in self._nodes if node in placed and not placed[node].reason]
            islands = connected(integer, activations)
            # Converting to integers and back pays only around a layer, if the model has any.
            without_layers = [island for island in islands if not any(map(_gains, island))]
            if len(without_layers) < len(islands):
                stranded = (node for island in without_layers for node in island)
                placed |= dict.fromkeys(stranded, Placement(_FLOAT, "it lies between float nodes"))
        return placed

    def _apply_rules(self) -> dict[Node, str]:
        """The nodes that get the higher precision without a search, each with the reason."""
        constraints, reasons = self._constraints, dict[Node, str]()
        if (
            self._low is not DType.INT8
            or not self._calibration.spreads
            or not constraints.can_promote
        ):
            return reasons
        latency = None if constraints.settings.integer_only else self.latency
        for node in filter(self._computes, self._nodes):
            name = key(node.outputs[0]) if node.outputs else ""
            if name in constraints.for_outputs:
                reasons[node] = constraints.for_outputs[name]
            elif name.endswith((DIVIDED, RESTORED)):
                reasons[node] = "it evens out the channels of a layer's input or output"
            elif latency and not _gains(node) and latency.is_faster_in_float(node):
                reasons[node] = "the device computes it faster in float"
        for graph in self._graphs:
            reasons |= transformer_parts(graph)
        return reasons

    def _computes(self, node: Node) -> bool:
        """Whether a node does float work, as opposed to converting or looking at a shape. The work
        of a loop is that of its body."""
        if node in self._loops or (self._loops and starts_loops(node)):
            return False
        converts = isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Shape)
        return not converts and any(v.dtype.is_float for v in (*node.inputs, *node.outputs))

    def _placement(self, node: Node, promoted_because: str | None) -> Placement:
        integer_only = self._constraints.settings.integer_only
        if promoted_because and not integer_only:
            return Placement(_FLOAT, promoted_because)
        target = self._constraints.target
        has_int16 = has_kernel(node, DType.INT16) and target.has_kernel(node, DType.INT16)
        if not has_int16 and (promoted_because or self._low is DType.INT16):
            return Placement(DType.INT8 if integer_only else _FLOAT, "it has no int16 kernel")
        if promoted_because and self._low is DType.INT8:
            return Placement(DType.INT16, promoted_because)
        return Placement(self._low)

    def _find_obstacles(self) -> Iterator[tuple[Node, str]]:
        """The nodes that cannot compute in integers, each with the reason."""
        for graph in self._calibration.module.graphs:
            if graph not in self._graphs:
                reason = "it is inside a loop or branch, which calibration does not reach"
                yield from ((node, reason) for node in graph if self._computes(node))
        live = {value for graph in self._graphs for value in graph.inputs}
        trained: set[Value] = set()
        for node in self._nodes:
            reads_data = any(value in live for value in node.inputs) or node.op.has_effects
            if (reads_data or node in self._loops) and not isinstance(node.op, ops.Shape):
                live.update(node.outputs)
            if isinstance(node.op, ops.Dequantize) and trained_form(node.inputs[0]):
                trained.add(node.output)
            if not self._computes(node):
                continue
            if obstacle := self._obstacle(node, reads_data, trained):
                yield node, obstacle
            else:
                trained.update(node.outputs)

    def _obstacle(self, node: Node, reads_data: bool, trained: set[Value]) -> str | None:
        tensors = (*node.inputs, *node.outputs)
        if not has_kernel(node, DType.INT8) or any(v.dtype.is_float != is_real(v) for v in tensors):
            return "TFLite has no integer kernel for it"
        if not self._constraints.target.has_kernel(node, DType.INT8):
            return (
                "the device, or the runtime that `min_runtime` names, has no integer kernel for it"
            )
        if not reads_data:
            return "it computes on shapes or constants, which must stay exact"
        if isinstance(node.op, ops.Linear) and constant_weights(node) is None:
            return "its weights are computed"
        constants = [v.data for v in node.inputs if v.data is not None and is_real(v)]
        spreads = [self._calibration.spreads.get(key(value)) for value in activations(node)]
        # Where elements are only picked, an infinite constant can become the type's limit.
        constants_fit = selects(node.op) or all(np.isfinite(data).all() for data in constants)
        if not constants_fit or not all(spread.is_finite for spread in spreads if spread):
            return "it meets infinite values"
        if all(spreads):
            return None
        inputs = [value for value in node.inputs if is_real(value)]
        is_exact = selects(node.op) and len(inputs) == 1 and inputs[0].data is None
        has_scale = is_exact or form_ahead(node.outputs[0]) or range_of_branch(node.outputs[0])
        if has_scale and all(value in trained or value.data is not None for value in inputs):
            return None
        return "the model has no scale for it; the mode 'int8' would calibrate one"

    def _find_units(self) -> Iterator[Unit]:
        integer = {node for node, found in self.place([]).items() if found.reason is None}
        nodes = [node for node in self._nodes if node in integer]
        tensors = list(dict.fromkeys(value for node in nodes for value in activations(node)))

        def neighbours(value: Value) -> list[Node]:
            return [node for node in (value.producer, *value.users) if node and node in integer]

        def sharing(value: Value) -> list[Node]:
            return [node for node in neighbours(value) if keeps_scale(node.op)]

        settings, can_promote = self._constraints.settings, self._constraints.can_promote
        for group in connected(tensors, sharing):
            first = group[0].producer
            if first and first in integer and isinstance(first.op, ops.Linear):
                keys = frozenset([weights_key(first)])
                yield Unit(f"{first.name} (weights)", keys, (first,), not settings.integer_only)
            around = dict.fromkeys(node for value in group for node in neighbours(value))
            yield Unit(group[0].name, frozenset(map(key, group)), tuple(around), can_promote)


def _pads_before_float_layers(placed: dict[Node, Placement]) -> dict[Node, Placement]:
    """A runtime makes a PAD part of the convolution after it, unless a conversion lies between."""

    def is_float_layer(node: Node) -> bool:
        is_layer = isinstance(node.op, ops.Convolution)
        return is_layer and node in placed and placed[node].precision == _FLOAT

    return {
        node: Placement(_FLOAT, "it pads for a layer in float")
        for node, placement in placed.items()
        if isinstance(node.op, ops.Pad) and not placement.reason
        if all(map(is_float_layer, node.output.users))
    }


def _gains(node: Node) -> bool:
    """Whether integers make it faster or smaller, so that they are worth conversions."""
    return bool(macs(node)) or reads_table(node)

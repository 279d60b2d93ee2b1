"""The modes that compute in integers: which node gets which precision, and with what ranges."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

import numpy as np

from compiler_core import ops
from compiler_core.backends.capabilities import Feature
from compiler_core.ir import Array, Builder, DType, Graph, Module, Node, Value
from compiler_core.ir.costs import macs
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.encoding import Encoding
from compiler_core.quantize.lowering import Plan, lower
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.rounding import (
    Rounded,
    round_exactly,
    round_for_inputs,
    round_to_nearest,
)
from compiler_core.quantize.scheme import EXCLUDED, Placement, Unit, lift_reasons
from compiler_core.quantize.spec import (
    SAME_SCALE,
    SELECTING,
    activations,
    constant_weights,
    fixed_output,
    has_kernel,
    is_real,
    key,
    weights_key,
)

T = TypeVar("T")

_FLOAT = DType.FLOAT32
# int16 has steps to spare for inputs beyond the samples.
_INT16_HEADROOM = 2


@dataclass(frozen=True)
class Techniques:
    bias_correction: bool = True
    range_clipping: bool = True
    # Counts an error from clipping for less than one from rounding, which suits long tails.
    tight_clipping: bool = False
    error_aware_rounding: bool = True


class IntegerScheme:
    """A `Scheme`. With an empty calibration, it uses only the scales that the model came with."""

    def __init__(
        self, calibration: Calibration, rules: Constraints, techniques: Techniques
    ) -> None:
        self.calibration, self.techniques = calibration, techniques
        self.module = module = calibration.module
        self._built: dict[frozenset[Unit], Module] = {}
        self._rules = rules
        self._low = DType.INT16 if rules.settings.mode == "int16x8" else DType.INT8
        self._graphs = _entry_graphs(module)
        self._nodes = [node for graph in self._graphs for node in graph.ordered()]
        self._by_key = {key(node.outputs[0]): node for node in self._nodes if node.outputs}
        self._excluded = {node for node in self._nodes if rules.excludes(node)}
        self._unclipped = set(_unclipped(self._graphs))
        self._encoding, self._weights = cache(self._choose_encoding), cache(self._round_weights)
        self.obstacles = dict(self._find_obstacles())
        self.units = list(self._find_units())

    def place(self, lifted: Collection[Unit]) -> dict[Node, Placement]:
        reasons = lift_reasons(lifted) | dict.fromkeys(self._excluded, EXCLUDED)
        placed = {node: Placement(_FLOAT, reason) for node, reason in self.obstacles.items()}
        for node in filter(_computes, self._nodes):
            if node not in placed:
                placed[node] = self._placement(node, reasons.get(node))
        if not self._rules.settings.integer_only and self.calibration.spreads:
            integer = [node for node in self._nodes if node in placed and not placed[node].reason]
            islands = _connected(integer, activations)
            idle = [island for island in islands if not any(map(macs, island))]
            for island in idle if len(idle) < len(islands) else ():
                placed |= dict.fromkeys(island, Placement(_FLOAT, "it lies between float nodes"))
        return placed

    def build(self, lifted: Collection[Unit]) -> Module:
        if (choice := frozenset(lifted)) not in self._built:
            self._built[choice] = self._lower(lifted)
            if self._corrects_biases:
                self.calibration.debiaser.correct(self._built[choice])
        return self._built[choice].clone()

    @property
    def _corrects_biases(self) -> bool:
        # A model that was trained with its rounding has the biases that it needs.
        is_calibrated = bool(self.calibration.spreads) and not self._rules.trained_scales
        return is_calibrated and self.techniques.bias_correction

    def _lower(self, lifted: Collection[Unit]) -> Module:
        dtypes = {
            key(node.outputs[0]): DType(placement.precision)
            for node, placement in self.place(lifted).items()
            if placement.precision != _FLOAT
        }
        module, io_type = self.module.clone(), DType(self._rules.settings.io_type)
        for graph in _entry_graphs(module):
            plan = Plan(dtypes, self._encoding, self._weights, self._rules.target)
            lower(graph, plan, None if io_type is _FLOAT else io_type)
        return module

    def isolate(self, units: Collection[Unit]) -> Module:
        module, keys = self.module.clone(), {name for unit in units for name in unit.keys}
        for graph in _entry_graphs(module):
            build, nodes = Builder(graph), list(graph)
            for node in nodes:
                if isinstance(node.op, ops.Linear) and weights_key(node) in keys:
                    weights, bias = self._weights(key(node.output)), node.op.bias_of(node)
                    node.set_input(1, build.constant(weights.real))
                    if bias and bias.data is not None:
                        corrected = build.like(bias, bias.data - weights.drift)
                        node.set_input(node.op.bias_position, corrected)
            for value in [*graph.inputs, *(value for node in nodes for value in node.outputs)]:
                if value.tap in keys:
                    _round_in_float(build, value, *self._roundings[key(value)])
        return module

    @cached_property
    def _roundings(self) -> dict[str, tuple[Encoding, Array | None]]:
        """Each tensor's encoding, and the shift of its means that bias correction would undo."""
        forms = {}
        for value in (value for node in self._nodes for value in activations(node)):
            fixed = value.producer and fixed_output(value.producer, self._low)
            if form := fixed or self._encoding(key(value), self._low):
                forms[key(value)] = form
        shifts = self.calibration.rounding_shifts(forms) if self._corrects_biases else {}
        return {name: (form, shifts.get(name)) for name, form in forms.items()}

    def _placement(self, node: Node, lifted_because: str | None) -> Placement:
        integer_only = self._rules.settings.integer_only
        if lifted_because and not integer_only:
            return Placement(_FLOAT, lifted_because)
        has_int16 = has_kernel(node, DType.INT16) and self._rules.target.has_kernel(
            node, DType.INT16
        )
        if not has_int16 and (lifted_because or self._low is DType.INT16):
            return Placement(DType.INT8 if integer_only else _FLOAT, "it has no int16 kernel")
        if lifted_because and self._low is DType.INT8:
            return Placement(DType.INT16, lifted_because)
        return Placement(self._low)

    def _find_obstacles(self) -> Iterator[tuple[Node, str]]:
        """The nodes that cannot compute in integers, each with the reason."""
        for graph in self.module.graphs:
            if graph not in self._graphs:
                reason = "it is inside a loop or branch, which calibration does not reach"
                yield from ((node, reason) for node in graph if _computes(node))
        live = {value for graph in self._graphs for value in graph.inputs}
        trained: set[Value] = set()
        for node in self._nodes:
            reads_data = any(value in live for value in node.inputs) or node.op.has_effects
            if reads_data and not isinstance(node.op, ops.Shape):
                live.update(node.outputs)
            if isinstance(node.op, ops.Dequantize) and _is_8_bit(node.inputs[0]):
                trained.add(node.output)
            if not _computes(node):
                continue
            if obstacle := self._obstacle(node, reads_data, trained):
                yield node, obstacle
            else:
                trained.update(node.outputs)

    def _obstacle(self, node: Node, reads_data: bool, trained: set[Value]) -> str | None:
        tensors = (*node.inputs, *node.outputs)
        if not has_kernel(node, DType.INT8) or any(v.dtype.is_float != is_real(v) for v in tensors):
            return "TFLite has no integer kernel for it"
        if not self._rules.target.has_kernel(node, DType.INT8):
            return "the runtime that `min_runtime` names has no integer kernel for it"
        if not reads_data:
            return "it computes on shapes or constants, which must stay exact"
        if isinstance(node.op, ops.Linear) and constant_weights(node) is None:
            return "its weights are computed"
        constants = [v.data for v in node.inputs if v.data is not None and is_real(v)]
        spreads = [self.calibration.spreads.get(key(value)) for value in activations(node)]
        if not all(s.is_finite for s in spreads if s) or not (
            isinstance(node.op, SELECTING) or all(np.isfinite(data).all() for data in constants)
        ):
            return "it meets infinite values"
        if all(spreads):
            return None
        inputs = [value for value in node.inputs if is_real(value)]
        is_exact = isinstance(node.op, SELECTING) and len(inputs) == 1 and inputs[0].data is None
        has_scale = is_exact or _leads_to_quantize(node.outputs[0])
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
            return [node for node in neighbours(value) if isinstance(node.op, SAME_SCALE)]

        settings = self._rules.settings
        can_widen = self._low is DType.INT8 and self._rules.target.has(Feature.INT8_TO_INT16)
        can_lift = can_widen or not settings.integer_only
        for group in _connected(tensors, sharing):
            first = group[0].producer
            if first and first in integer and isinstance(first.op, ops.Linear):
                keys = frozenset([weights_key(first)])
                yield Unit(f"{first.name} (weights)", keys, (first,), not settings.integer_only)
            around = dict.fromkeys(node for value in group for node in neighbours(value))
            yield Unit(group[0].name, frozenset(map(key, group)), tuple(around), can_lift)

    def _choose_encoding(self, name: str, dtype: DType) -> Encoding | None:
        if (spread := self.calibration.spreads.get(name)) is None or not spread.is_finite:
            return None
        if dtype is DType.INT16:
            low, high = spread.extremes
            return Encoding.covering((low * _INT16_HEADROOM, high * _INT16_HEADROOM), dtype)
        clips = self.techniques.range_clipping and name not in self._unclipped
        cost = 0.25 if self.techniques.tight_clipping else 2
        return Encoding.covering(
            spread.least_error_range(cost) if clips else spread.likely_range, dtype
        )

    def _round_weights(self, name: str) -> Rounded:
        node = self._by_key[name]
        weights = constant_weights(node)
        assert weights is not None and isinstance(node.op, ops.Linear)
        axis, per_channel = node.op.channel_axis, self._rules.per_channel(node)
        known = [s for s in self._rules.trained_scales if per_channel or len(s) == 1]
        if trained := round_exactly(weights, axis, known):
            return trained
        nearest, moments = (
            round_to_nearest(weights, axis, per_channel),
            self.calibration.moments.get(name),
        )
        if moments is None or not moments.count or name in self._rules.sharing_weights:
            return nearest
        return round_for_inputs(node, nearest, moments, self.techniques.error_aware_rounding)


def _entry_graphs(module: Module) -> list[Graph]:
    return list(dict.fromkeys(signature.graph for signature in module.signatures))


def _computes(node: Node) -> bool:
    """Whether a node does float work, as opposed to converting or looking at a shape."""
    converts = isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Shape)
    return not converts and any(value.dtype.is_float for value in (*node.inputs, *node.outputs))


def _is_8_bit(value: Value) -> bool:
    return Encoding.of(value.type) is not None and value.dtype is not DType.INT16


def _leads_to_quantize(value: Value) -> bool:
    while len(value.users) == 1:
        (user,) = value.users
        if isinstance(user.op, ops.Quantize):
            return _is_8_bit(user.output)
        moves = isinstance(user.op, (*SELECTING, ops.Clamp)) and len(user.outputs) == 1
        if not moves or len(activations(user)) != 2:
            break
        value = user.output
    return False


def _unclipped(graphs: list[Graph]) -> Iterator[str]:
    """Tensors whose rare extremes are the answer: outputs, and the scores before them."""
    pending = [value for graph in graphs for value in graph.outputs]
    seen = set(pending)
    for value in pending:
        yield value.tap or ""
        if value.producer and not isinstance(value.op, ops.Linear | ops.BatchMatMul | ops.Add):
            pending += [earlier for earlier in value.producer.inputs if earlier not in seen]
            seen.update(value.producer.inputs)


def _round_in_float(build: Builder, value: Value, form: Encoding, shift: Array | None) -> None:
    uses = list(value.uses)
    stored = build(ops.Quantize(form.dtype), value, quantization=form.quantization)
    rounded = build(ops.Dequantize(), stored)
    if shift is not None:
        rounded = build(ops.Sub(), rounded, shift)
    for user, position in uses:
        user.set_input(position, rounded)


def _connected(items: list[T], links: Callable[[T], Iterable[object]]) -> list[list[T]]:
    """Groups of items that share links, in the order of their first members."""
    holders = defaultdict(list)
    for item in items:
        for link in links(item):
            holders[link].append(item)
    groups, seen = [], set[T]()
    for start in items:
        if start not in seen:
            seen.add(start)
            groups.append(group := [start])
            for item in group:
                for other in (o for link in links(item) for o in holders.pop(link, ())):
                    if other not in seen:
                        seen.add(other)
                        group.append(other)
    return groups

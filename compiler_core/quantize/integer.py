"""The modes that compute in integers: builds their candidates for the search."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from compiler_core import ops
from compiler_core.ir import Array, DType, Module, Node, Value
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.encoding import Encoding
from compiler_core.quantize.io_types import IoTypes, io_types
from compiler_core.quantize.journal import Journal
from compiler_core.quantize.loops import carry_in_integers
from compiler_core.quantize.lowering import Plan, lower
from compiler_core.quantize.parameters import Parameters, Techniques
from compiler_core.quantize.placement import Placer
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.rounding import Rounded
from compiler_core.quantize.scheme import Placement, Unit
from compiler_core.quantize.spec import activations, entry_graphs, fixed_output, key, weights_key
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Rewriter


class IntegerScheme:
    """A `Scheme`. With an empty calibration, it uses only the scales that the model came with."""

    def __init__(
        self, calibration: Calibration, constraints: Constraints, techniques: Techniques
    ) -> None:
        self.calibration, self.techniques, self._constraints = calibration, techniques, constraints
        self._placer = Placer(calibration, constraints)
        self._parameters = Parameters(calibration, constraints, techniques)
        self.module, self.units = calibration.module, self._placer.units
        self.latency = self._placer.latency
        self._built: dict[frozenset[Unit], tuple[Module, Journal]] = {}

    def place(self, promoted: Collection[Unit]) -> dict[Node, Placement]:
        return self._placer.place(promoted)

    def in_float(self, promoted: Collection[Unit] = ()) -> set[Node]:
        placed = self.place(promoted)
        return {node for node in placed if placed[node].precision == DType.FLOAT32}

    def build(self, promoted: Collection[Unit], log: PassLog | None = None) -> Module:
        choice = frozenset(promoted)
        if choice not in self._built:
            self._built[choice] = self._lower(promoted)
        module, journal = self._built[choice]
        if log:
            journal.write_to(log)
        return module.clone()

    def without_bias_correction(self) -> "IntegerScheme | None":
        """None if it corrects no bias as it is."""
        if not any(map(self.techniques.corrects, self.module.nodes())):
            return None
        plain = replace(self.techniques, bias_correction=False, depthwise_bias_correction=False)
        return IntegerScheme(self.calibration, self._constraints, plain)

    def isolate(self, units: Collection[Unit]) -> Module:
        module, journal = self.module.clone(), Journal()
        keys = {name for unit in units for name in unit.keys}
        for graph in self._constraints.graphs(module):
            for node in list(graph):
                if isinstance(node.op, ops.Linear) and weights_key(node) in keys:
                    with journal.editing(graph, node, "simulate_rounding") as edit:
                        _use_rounded_weights(edit, node, self._parameters.weights(key(node.output)))
            for value in [*graph.inputs, *(value for node in graph for value in node.outputs)]:
                if value.tap in keys:
                    root = value.producer or graph.sink
                    with journal.editing(graph, root, "simulate_rounding") as edit:
                        _round_in_float(edit, value, *self._roundings[key(value)])
        return module

    @property
    def _can_correct_biases(self) -> bool:
        # A model that was trained with its rounding has the biases that it needs.
        return bool(self.calibration.spreads) and not self._constraints.trained_scales

    def _lower(self, promoted: Collection[Unit]) -> tuple[Module, Journal]:
        dtypes = {
            key(node.outputs[0]): DType(placement.precision)
            for node, placement in self.place(promoted).items()
            if placement.precision != DType.FLOAT32
        }
        parameters, settings = self._parameters, self._constraints.settings
        plan = Plan(dtypes, parameters.encoding, parameters.weights, self._constraints.target)
        module, journal = self.module.clone(), Journal()
        loops = self._constraints.loops(module)

        def carried_as(result: Value) -> Encoding | None:
            dtype = (
                dtypes.get(key(result), self._constraints.activation_type) if result.tap else None
            )
            return parameters.encoding(key(result), dtype) if dtype else None

        for graph in self._constraints.graphs(module):
            for loop in [node for node in graph if node in loops]:
                carry_in_integers(graph, loop, carried_as, journal)
        for graph in entry_graphs(module):
            lower(graph, plan, journal, io_types(module, graph, settings))
        for body in loops.values():
            lower(body, plan, journal, IoTypes())
        if self._can_correct_biases and any(map(self.techniques.corrects, module.nodes())):
            self.calibration.debiaser.correct(module, self.techniques.corrects, journal)
        for graph in entry_graphs(module):
            for node in graph.ordered():
                journal.apply(self._constraints.tunings, graph, node)
        return module, journal

    @cached_property
    def _roundings(self) -> dict[str, tuple[Encoding, Array | None]]:
        """Each tensor's encoding, and the shift of its means that bias correction would undo."""
        forms, dtype = {}, self._constraints.activation_type
        nodes = (node for graph in self._constraints.graphs(self.module) for node in graph)
        for value in (value for node in nodes for value in activations(node)):
            fixed = fixed_output(value.producer, dtype) if value.producer else None
            if form := fixed or self._parameters.encoding(key(value), dtype):
                forms[key(value)] = form
        is_corrected = self._can_correct_biases and self.techniques.bias_correction
        shifts = self.calibration.rounding_shifts(forms) if is_corrected else {}
        return {name: (form, shifts.get(name)) for name, form in forms.items()}


def _use_rounded_weights(edit: Rewriter, layer: Node, weights: Rounded) -> None:
    assert isinstance(layer.op, ops.Linear)
    inputs, bias = list(layer.inputs), layer.op.bias_of(layer)
    inputs[1] = edit.constant(weights.real)
    if bias and bias.data is not None:
        inputs[layer.op.bias_position] = edit.like(bias, bias.data - weights.drift)
    edit.rebuild(layer, inputs=inputs)


def _round_in_float(edit: Rewriter, value: Value, form: Encoding, shift: Array | None) -> None:
    uses = list(value.uses)
    stored = edit(ops.Quantize(form.dtype), value, quantization=form.quantization)
    rounded = edit(ops.Dequantize(), stored)
    if shift is not None:
        rounded = edit(ops.Sub(), rounded, shift)
    for use in uses:
        edit.redirect(use, rounded)

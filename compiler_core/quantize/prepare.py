"""Gets a float module ready to be quantized, and gathers what limits the choices."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from compiler_core import ops
from compiler_core.backends.capabilities import Capabilities, Feature
from compiler_core.backends.tflite.legalize import legalize
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import Array, DType, Graph, Module, Node, SourceTensor, Trait, Value
from compiler_core.ir.pool import ArrayPool
from compiler_core.passes.analysis.raw_inputs import is_raw
from compiler_core.quantize.encoding import Encoding, decode, encode
from compiler_core.quantize.exclusion import excluded_names, matches
from compiler_core.quantize.journal import PHASE, Journal
from compiler_core.quantize.loops import quantizable_loops
from compiler_core.quantize.spec import constant_weights, entry_graphs, is_real, key
from compiler_core.quantize.trials import Bench
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Rule, run_rules
from compiler_core.rewrite.device import DeviceModel
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.verify.running import Kernels


@dataclass
class Constraints:
    settings: QuantizationSettings
    target: Capabilities
    # The scales of the weights that came quantized.
    trained_scales: list[Array]
    # Layers, by their outputs' keys, whose weights must stay equal to be stored once.
    sharing_weights: set[str]
    # Layers, likewise, whose weights are to have one scale though the target could take more.
    with_one_scale: frozenset[str] = frozenset()
    # Nodes, likewise, that an output needs in a higher precision, each with the reason.
    for_outputs: dict[str, str] = field(default_factory=dict)
    # If the device's costs are times: the device, and what the int8 file should take at most.
    device: DeviceModel | None = None
    allowed_time: float = math.inf
    # The device's rewrites for integer nodes, and by key, the time that they save.
    tunings: Sequence[Rule] = ()
    savings: dict[str, float] = field(default_factory=dict)
    # By name, the source's layers that round their input as they run; and whether all others are
    # to stay as they are.
    dynamic_layers: frozenset[str] = frozenset()
    shrinks_no_others: bool = False

    @property
    def can_promote(self) -> bool:
        """Whether the integer modes have a higher precision for sensitive tensors."""
        can_widen = self.activation_type is DType.INT8 and self.target.has(Feature.INT8_TO_INT16)
        return not self.settings.integer_only or (
            can_widen and self.settings.allow_int16 is not False
        )

    @property
    def activation_type(self) -> DType:
        """In the integer modes."""
        return DType.INT16 if self.settings.mode == "int16x8" else DType.INT8

    def per_channel(self, node: Node) -> bool:
        if node.output.tap in self.with_one_scale:
            return False
        is_dense = isinstance(node.op, ops.FullyConnected)
        return not is_dense or self.target.has(Feature.PER_CHANNEL_DENSE)

    def loops(self, module: Module) -> dict[Node, Graph]:
        """The loops that compute in integers too, each with its body."""
        return quantizable_loops(module) if self.settings.integer_only else {}

    def graphs(self, module: Module) -> list[Graph]:
        """Those that the integer modes calibrate."""
        return [*entry_graphs(module), *self.loops(module).values()]

    def came_in_int8(self, node: Node) -> bool:
        is_layer = node.op.has(Trait.SUMS_PRODUCTS) and bool(self.dynamic_layers)
        return is_layer and not self.dynamic_layers.isdisjoint(node.origin.names())

    def excludes(self, node: Node) -> bool:
        return any(_matches(node, pattern) for pattern in self.settings.exclude)


def is_quantization_aware(module: Module) -> bool:
    """Whether float layers work on tensors that the model rounds and turns back into floats."""
    rounds = any(
        isinstance(node.op, ops.Dequantize) and _rounds_an_activation(node.inputs[0])
        for node in module.nodes()
    )
    layers = [node for node in module.nodes() if node.op.has(Trait.SUMS_PRODUCTS)]
    return rounds and bool(layers) and not _integer_layer(module)


def refuse_if_quantized(module: Module) -> None:
    if node := _integer_layer(module):
        raise CompileError(
            ErrorCode.ALREADY_QUANTIZED,
            f"The model is already quantized: {node} computes on integers, and rounding it again "
            "would only add error. Upload the float model, or leave `quantization` out.",
        )


def prepare(
    bench: Bench,
    settings: QuantizationSettings,
    passes: Sequence[Rule],
    target: Capabilities,
    log: PassLog,
) -> tuple[Module, Constraints]:
    """A copy with plain float weights, in which every computed tensor has a key."""
    module, journal = bench.original.clone(), Journal()
    _assign_keys(module)
    scales: list[Array] = []
    unpacked = _densify(module, bench, journal)
    for graph in module.graphs:
        _remove_unused(graph, journal)
        _skip_tie_breaking(graph, journal)
        unpacked |= _unpack_constants(graph, scales, journal)
        _prefer_int8(graph, journal)
    journal.write_to(log)
    if unpacked:  # Passes that need constant weights can now do their work.
        run_rules(module, passes, log, PHASE)
        legalize(module, log)
        _assign_keys(module)
    _refuse_idle_patterns(module, settings)
    return module, Constraints(settings, target, scales, _sharing_weights(module))


def with_keys(
    optimized: Module, settings: QuantizationSettings, target: Capabilities
) -> tuple[Module, Constraints]:
    """As `prepare`, but the weights stay as they came."""
    module = optimized.clone()
    _assign_keys(module)
    _refuse_idle_patterns(module, settings)
    return module, Constraints(settings, target, [], set())


def _refuse_idle_patterns(module: Module, settings: QuantizationSettings) -> None:
    if settings.exclude:
        names = [name for node in module.nodes() for name in node.origin.names()]
        excluded_names(settings.exclude, names)


def _remove_unused(graph: Graph, journal: Journal) -> None:
    for node in [node for node in graph if node.is_unused]:
        with journal.editing(graph, node, "remove_unused") as edit:
            edit.remove(node)


def _matches(node: Node, pattern: str) -> bool:
    return any(matches(name, pattern) for name in node.origin.names())


def _rounds_an_activation(stored: Value) -> bool:
    node = stored.producer
    if not node or not isinstance(node.op, ops.Quantize):
        return False
    return is_real(node.inputs[0]) and node.inputs[0].data is None


def _integer_layer(module: Module) -> Node | None:
    kinds = ops.Linear, ops.BatchMatMul, ops.EmbeddingLookup, ops.Opaque
    layers = (node for node in module.nodes() if isinstance(node.op, kinds))
    return next((n for n in layers if any(value.type.quantization for value in n.inputs)), None)


def _assign_keys(module: Module) -> None:
    for number, graph in enumerate(module.graphs):
        for value in (value for node in graph for value in node.inputs):
            value.source = None
        computed = [value for node in graph.ordered() for value in node.outputs]
        for index, value in enumerate([*graph.inputs, *computed]):
            value.source = SourceTensor(f"{number}.{index}")


def _replace_by_constant(graph: Graph, node: Node, data: Array, journal: Journal) -> None:
    with journal.editing(graph, node, "unpack_constant") as edit:
        edit.replace(node.output, edit.constant(data, node.output.type.quantization))


def _densify(module: Module, bench: Bench, journal: Journal) -> bool:
    """LiteRT knows the sparse formats, so read the dense weights off one run."""
    found = False
    for signature in module.signatures:
        if nodes := [node for node in signature.graph if isinstance(node.op, ops.Densify)]:
            taps, found = [key(node.output) for node in nodes], True
            with bench.loaded(module.clone()) as model:
                inputs = list(bench.data[signature.key].read([0]))
                (run,) = model.runner.run(signature.key, inputs, Kernels.BUILTIN, taps)
            for node, tap in zip(nodes, taps, strict=True):
                _replace_by_constant(signature.graph, node, run.taps[tap], journal)
    return found


def _unpack_constants(graph: Graph, scales: list[Array], journal: Journal) -> bool:
    size = len(graph)
    for node in graph.ordered():
        if not isinstance(node.op, ops.Quantize | ops.Dequantize):
            continue
        x = node.inputs[0]
        if x.data is None or not node.output.dtype.in_numpy:
            continue
        real = decode(x.data, x.type.quantization).astype(np.float32)
        _replace_by_constant(graph, node, encode(real, node.output.type), journal)
        if x.type.quantization and x.rank > 1:
            scales.append(np.array(x.type.quantization.scales, np.float32))
    return len(graph) < size


def _skip_tie_breaking(graph: Graph, journal: Journal) -> None:
    """Legalization puts round(x / scale) · scale before a Quantize that must break ties as ONNX
    does. An integer kernel rounds in its own way, so that would only keep it from being used."""
    for node in graph.ordered():
        if not isinstance(node.op, ops.Quantize) or not (form := Encoding.of(node.output.type)):
            continue
        if x := _before_rounding(node.inputs[0], form.scale):
            with journal.editing(graph, node, "skip_tie_breaking") as edit:
                edit.rebuild(node, inputs=[_before_far_clamp(x, form)])


def _before_rounding(value: Value, scale: float) -> Value | None:
    """x, if `value` is round(x / scale) · scale."""
    for op in (ops.Mul(), ops.Round(), ops.Div()):
        step = value.producer
        if not step or step.op != op:
            return None
        if any(v.data is None or (v.data != scale).any() for v in step.inputs[1:]):
            return None
        value = step.inputs[0]
    return value


def _before_far_clamp(value: Value, form: Encoding) -> Value:
    """Legalization also clamps x far outside its range, lest QUANTIZE overflow. A tensor that a
    layer makes in integers needs no such clamp; an input does."""
    x, (low, high) = value, form.limits
    for op in (ops.Maximum(), ops.Minimum()):
        step = x.producer
        bound = step.inputs[0].data if step and step.op == op else None
        if not step or bound is None or bound.size != 1 or low <= bound.item() <= high:
            return value
        if (bound.item() < low) != (op == ops.Maximum()):
            return value
        x = step.inputs[1]
    return value if is_raw(x) else x


def _prefer_int8(graph: Graph, journal: Journal) -> None:
    """A uint8 tensor that only goes back to float holds the same numbers in int8."""
    for node in graph.ordered():
        if node.op != ops.Quantize(DType.UINT8) or not (form := Encoding.of(node.output.type)):
            continue
        unsigned = node.output
        if not all(isinstance(user.op, ops.Dequantize) for user in unsigned.users):
            continue
        with journal.editing(graph, node, "prefer_int8") as edit:
            type = form.as_dtype(DType.INT8).applied_to(unsigned.type)
            signed = edit.retyped(node, ops.Quantize(DType.INT8), node.inputs, [type]).output
            signed.name, signed.source = unsigned.name, unsigned.source
            for user in unsigned.users:
                edit.rebuild(user, inputs=[signed])


def _sharing_weights(module: Module) -> set[str]:
    pool, groups = ArrayPool[str](), defaultdict(list)
    for node in module.nodes():
        if (weights := constant_weights(node)) is not None:
            groups[pool.first(weights, key(node.output))].append(key(node.output))
    return {name for group in groups.values() if len(group) > 1 for name in group}

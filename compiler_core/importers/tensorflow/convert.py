"""A TensorFlow program to a module: screen each entry, then lower it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from compiler_core import ops
from compiler_core.devices.cpu.tunings.loop_large_recurrence import loop_large_recurrence
from compiler_core.devices.registry import DEVICES
from compiler_core.errors import CompileError
from compiler_core.importers.source import (
    RefusedNodes,
    Source,
    check_names,
    input_shape,
    unsupported,
)
from compiler_core.importers.tensorflow.bridge import Bridge
from compiler_core.importers.tensorflow.control import Unrolling
from compiler_core.importers.tensorflow.dataflow import dataflow
from compiler_core.importers.tensorflow.equivalence import counterparts
from compiler_core.importers.tensorflow.items import tensor_of
from compiler_core.importers.tensorflow.listing import all_nodes
from compiler_core.importers.tensorflow.lowerer import Lowerer
from compiler_core.importers.tensorflow.nodes import (
    Ref,
    TfNode,
    invalid_graph,
    op_def,
    to_dtype,
    to_shape,
)
from compiler_core.importers.tensorflow.plans import Plan, make_plan, observed_variables
from compiler_core.importers.tensorflow.program import Entry, Program
from compiler_core.importers.tensorflow.runner import TensorFlowRunner
from compiler_core.importers.tensorflow.screening import PLACEHOLDERS, writers
from compiler_core.ir import Builder, Graph, Module, Signature, TensorType
from compiler_core.nn.refusal import Unsupported
from compiler_core.settings import Settings

Pins = Mapping[str, Sequence[int | None]]

# Up to this GraphDef version, a placeholder's empty shape meant "unknown" and not "scalar".
_LAST_VERSION_WITHOUT_SCALARS = 21


def convert(program: Program, settings: Settings) -> Source:
    input_names = []
    for entry in program.entries:
        _settle_inputs(program, entry)
        for name, ref in (entry.inputs or {}).items():
            input_names += _spellings(name, ref)
    check_names(settings.input_shapes, input_names, "input_shapes", "an input")

    signatures = _Signatures(program, settings)
    signatures.plan()
    while True:
        written = signatures.written_variables()
        bridge = Bridge(program.graph.limits) if settings.bridge else None
        lowerer = Lowerer(program, written, bridge, _unrolling(settings))
        graphs = signatures.lower(lowerer)
        # What only a dropped signature writes is a constant after all, so the others start again.
        if signatures.written_variables() == written:
            break

    module = Module([Signature.of(key, graph) for key, graph in graphs.items()])
    source = Source(program.format, module, TensorFlowRunner(program, signatures.plans))
    source.nodes = all_nodes(program.graph, signatures.plans.values(), lowerer.nodes)
    source.dropped_signatures = signatures.dropped
    source.dataflow = partial(dataflow, program, program.entries[0])
    if bridge and bridge.notes:
        source.importer, source.notes = "bridge", bridge.notes
    return source


def _unrolling(settings: Settings) -> Unrolling:
    if not DEVICES[settings.device].unrolls_loops:
        return Unrolling.UNAVOIDABLE
    loops_large_layers = any(rule.name == loop_large_recurrence.name for rule in settings.passes)
    return Unrolling.SMALL_WEIGHTS if loops_large_layers else Unrolling.ALL


class _Signatures:
    """A program's entries. One that fails is dropped, unless it is required or the last."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self._program, self._settings = program, settings
        self.plans: dict[str, Plan] = {}
        # The reason for each.
        self.dropped = dict(program.dropped)

    def plan(self) -> None:
        graph, entries = self._program.graph, self._program.entries
        outputs = [ref for entry in entries for ref in entry.outputs.values()]
        observed = observed_variables(graph, outputs)
        for entry in entries:
            with self._dropping_on_error(entry):
                self.plans[entry.key] = make_plan(
                    graph, entry.inputs, entry.outputs, observed, self._settings.bridge
                )

    def written_variables(self) -> set[str]:
        return {name for plan in self.plans.values() for name in plan.written}

    def lower(self, lowerer: Lowerer) -> dict[str, Graph]:
        graphs: dict[str, Graph] = {}
        for entry in self._program.entries:
            if entry.key in self.plans:
                with self._dropping_on_error(entry):
                    graphs[entry.key] = self._graph_for(entry, lowerer, graphs)
        return graphs

    def _graph_for(self, entry: Entry, lowerer: Lowerer, earlier: Mapping[str, Graph]) -> Graph:
        """The graph of an earlier signature that computes the same, or else a new one."""
        plan, pins = self.plans[entry.key], self._settings.input_shapes
        types = [
            _input_type(self._program, entry, name, ref, pins) for name, ref in plan.inputs.items()
        ]
        for key, graph in earlier.items():
            if [value.type for value in graph.inputs] != types:
                continue
            names = counterparts(self.plans[key], plan)
            if names is not None:
                plan.counterparts = names
                return graph
        plan.counterparts = {}
        return _lower_entry(entry, plan, types, lowerer)

    @contextmanager
    def _dropping_on_error(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            self.plans.pop(entry.key, None)
            self.dropped[entry.key] = error.message
            none_is_left = all(other.key in self.dropped for other in self._program.entries)
            if entry.key in self._program.required or none_is_left:
                if isinstance(error, RefusedNodes) and entry is self._program.entries[0]:
                    error.dataflow = dataflow(self._program, entry, error.nodes)
                raise


def _spellings(name: str, ref: Ref) -> list[str]:
    """The names by which settings may refer to an input."""
    return [name, str(ref), f"{ref.node}:{ref.port}"]


def _settle_inputs(program: Program, entry: Entry) -> None:
    """Finds the inputs of an entry that names none, and drops those that nothing reads."""
    if entry.inputs is not None and not entry.drops_unused_inputs:
        return
    graph = program.graph
    if entry.inputs is None:
        names = (name for name in graph.top_level if graph.nodes[name].op in PLACEHOLDERS)
        entry.inputs = {name: Ref(name) for name in names}
    fed = set(entry.inputs.values())
    reachable = graph.reachable((r.node for r in entry.outputs.values() if r not in fed), fed)
    read = [*entry.outputs.values(), *(Ref(node.name) for node in writers(graph, reachable))]
    read += [ref for node in graph.live(read, fed) for ref in node.inputs]
    needed = {graph.resolve(ref, fed) for ref in read}
    entry.inputs = {name: ref for name, ref in entry.inputs.items() if ref in needed}


def _lower_entry(entry: Entry, plan: Plan, types: list[TensorType], lowerer: Lowerer) -> Graph:
    b = Builder(Graph(entry.key))
    inputs = [b.graph.add_input(name, type) for name, type in zip(plan.inputs, types, strict=True)]
    if lowerer.has_state(plan.live):
        b.node(ops.CallOnce(lowerer.initializer), [])
    results = lowerer.lower(plan.block, b, inputs, is_main=True)
    for name, item in zip(entry.outputs, results, strict=True):
        try:
            b.graph.add_output(name, tensor_of(b, item))
        except Unsupported as error:
            raise unsupported({f"an output with {error}": [name]}) from None
    return b.graph


def _input_type(program: Program, entry: Entry, name: str, ref: Ref, pins: Pins) -> TensorType:
    node = program.graph[ref.node]
    pinned = next((pins[spelling] for spelling in _spellings(name, ref) if spelling in pins), None)
    if op_def(node.op) is None or ref.port >= len(node.output_types()):
        raise invalid_graph(f"the type of the input {name!r} is unknown")
    try:
        dtype = to_dtype(node.output_types()[ref.port])
    except Unsupported as error:
        raise unsupported({f"an input with {error}": [name]}) from None
    declared = _declared_shape(program, node, ref)
    if declared is None:
        declared = entry.shapes.get(ref)
    return TensorType(dtype, input_shape(name, declared, pinned))


def _declared_shape(program: Program, node: TfNode, ref: Ref) -> list[int] | None:
    if node.op in PLACEHOLDERS or node.op == "PlaceholderWithDefault":
        shape = to_shape(node["shape"])
        is_old = program.graph.graph_def.versions.producer <= _LAST_VERSION_WITHOUT_SCALARS
        means_unknown = shape == [] and is_old and node.op == "Placeholder"
        return None if means_unknown else shape
    recorded = node.get("_output_shapes", [])
    if ref.port < len(recorded):
        return to_shape(recorded[ref.port])
    if node.op == "DecodeWav":  # The samples, then their rate.
        return [] if ref.port else [node["desired_samples"], node["desired_channels"]]
    if node.op in ("DecodeJpeg", "DecodePng", "DecodeBmp"):
        return [-1, -1, node["channels"] or -1]
    return _shape_from_upstream(program, ref)


def _shape_from_upstream(program: Program, ref: Ref) -> list[int] | None:
    """The shape of an inner tensor, if the part of the graph before it can be lowered."""
    graph, b = program.graph, Builder(Graph())
    starts = {node.name: Ref(node.name) for node in graph.live([ref]) if node.op in PLACEHOLDERS}
    try:
        plan = make_plan(graph, starts, {"": ref}, (), bridge=False)
        inputs = []
        for name, start in starts.items():
            shape = input_shape(name, _declared_shape(program, graph[name], start), None)
            inputs.append(b.graph.add_input(name, TensorType(graph[name].dtype("dtype"), shape)))
        (item,) = Lowerer(program, plan.written).lower(plan.block, b, inputs, is_main=True)
        return [dim if isinstance(dim, int) else -1 for dim in tensor_of(b, item).shape]
    except (CompileError, Unsupported):
        return None

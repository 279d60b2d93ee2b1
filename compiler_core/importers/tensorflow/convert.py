"""A TensorFlow program to a module: screen each entry, then lower it node by node."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.importers.registry import Unsupported
from compiler_core.importers.source import (
    Source,
    check_names,
    input_shape,
    unlisted_inputs,
    unsupported,
)
from compiler_core.importers.tensorflow.lowerings import LOWERINGS
from compiler_core.importers.tensorflow.nodes import (
    Ref,
    TfNode,
    invalid_graph,
    op_def,
    to_dtype,
    to_shape,
)
from compiler_core.importers.tensorflow.program import Entry, Program
from compiler_core.importers.tensorflow.runner import Plan, TensorFlowRunner
from compiler_core.importers.tensorflow.screening import (
    PLACEHOLDERS,
    VARIABLES,
    is_importable,
    screen,
)
from compiler_core.ir import (
    Builder,
    Graph,
    Module,
    Origin,
    ShapeError,
    Signature,
    TensorType,
    Value,
)
from compiler_core.settings import Settings

Pins = Mapping[str, Sequence[int | None]]

# Up to this GraphDef version, a placeholder's empty shape meant "unknown" and not "scalar".
_LAST_VERSION_WITHOUT_SCALARS = 21


def convert(program: Program, settings: Settings) -> Source:
    for entry in program.entries:
        _settle_inputs(program, entry)
    spellings = [
        s for e in program.entries for i in (e.inputs or {}).items() for s in _spellings(*i)
    ]
    check_names(settings.input_shapes, spellings, "input_shapes", "an input")

    signatures, plans, dropped = [], {}, dict(program.dropped)
    for entry in program.entries:
        try:
            graph, plans[entry.key] = _convert_entry(program, entry, settings.input_shapes)
            signatures.append(Signature.of(entry.key, graph))
        except CompileError as error:
            is_default = program.has_default and entry is program.entries[0]
            if is_default or (entry is program.entries[-1] and not signatures):
                raise
            dropped[entry.key] = error.message
    reference = TensorFlowRunner(program, plans)
    return Source(program.format, Module(signatures), reference, dropped_signatures=dropped)


def _spellings(name: str, ref: Ref) -> list[str]:
    return [name, str(ref), f"{ref.node}:{ref.port}"]


def _settle_inputs(program: Program, entry: Entry) -> None:
    if entry.inputs is not None and not entry.drops_unused_inputs:
        return
    graph = program.graph
    if entry.inputs is None:
        names = (name for name in graph.top_level if graph.nodes[name].op in PLACEHOLDERS)
        entry.inputs = {name: Ref(name) for name in names}
    fed = set(entry.inputs.values())
    read = [*entry.outputs.values()]
    read += [ref for node in graph.live(entry.outputs.values(), fed) for ref in node.inputs]
    needed = {graph.resolve(ref, fed) for ref in read}
    entry.inputs = {name: ref for name, ref in entry.inputs.items() if ref in needed}


def _convert_entry(program: Program, entry: Entry, pins: Pins) -> tuple[Graph, Plan]:
    flat = program.graph
    inputs = {name: flat.resolve(ref) for name, ref in (entry.inputs or {}).items()}
    fed = set(inputs.values())
    live = flat.live(entry.outputs.values(), fed)
    reachable = flat.reachable((r.node for r in entry.outputs.values() if r not in fed), fed)
    if any(flat.nodes[ref.node].op not in PLACEHOLDERS for ref in fed):
        # An inlined call reaches its whole body, but what lies before a cut is gone.
        upstream = set(flat.live(fed)) - set(live)
        reachable = [node for node in reachable if node not in upstream]
    screen(flat, live, reachable)
    if unfed := [node.name for node in live if node.op in PLACEHOLDERS]:
        raise unlisted_inputs(unfed)

    graph = Graph(entry.key)
    values = {
        ref: graph.add_input(name, _input_type(program, entry, name, ref, pins))
        for name, ref in inputs.items()
    }
    _lower(program, live, Builder(graph), values)
    for name, ref in entry.outputs.items():
        graph.add_output(name, _value_at(values, flat.resolve(ref, fed)))
    return graph, Plan(inputs, entry.outputs, live, reachable)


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
        return None if shape == [] and is_old and node.op == "Placeholder" else shape
    if ref.port < len(recorded := node.get("_output_shapes", [])):
        return to_shape(recorded[ref.port])
    return _shape_from_upstream(program, ref)


def _shape_from_upstream(program: Program, ref: Ref) -> list[int] | None:
    """The shape of an inner tensor, if the part of the graph before it can be lowered."""
    upstream, scratch, values = program.graph.live([ref]), Graph(), {}
    if not all(is_importable(node) for node in upstream):
        return None
    try:
        for node in (node for node in upstream if node.op in PLACEHOLDERS):
            shape = input_shape(node.name, _declared_shape(program, node, Ref(node.name)), None)
            values[Ref(node.name)] = scratch.add_input("", TensorType(node.dtype("dtype"), shape))
        _lower(program, [n for n in upstream if n.op not in PLACEHOLDERS], Builder(scratch), values)
    except (CompileError, Unsupported):
        return None
    return [dim if isinstance(dim, int) else -1 for dim in _value_at(values, ref).shape]


def _lower(
    program: Program, nodes: Collection[TfNode], build: Builder, values: dict[Ref, Value]
) -> None:
    """Add each node's results to `values`, which starts with the inputs."""
    fed = set(values)
    refused: dict[str, list[str]] = defaultdict(list)
    skipped: set[str] = set()
    for node in nodes:
        refs = [program.graph.resolve(ref, fed) for ref in node.inputs]
        if any(ref.node in skipped and ref not in fed for ref in refs):
            skipped.add(node.name)
            continue
        build.origin = Origin(node.name)
        try:
            results = _lower_node(program, node, build, [_value_at(values, ref) for ref in refs])
        except Unsupported as error:
            refused[f"{node.op} with {error}"].append(node.name)
            skipped.add(node.name)
            continue
        for port, value in enumerate(results):
            ref = Ref(node.name, port)
            if ref not in fed:
                values[ref] = value
                if value.source is None and (value.producer or value.data is not None):
                    value.name = value.source = str(ref)
    if refused:
        raise unsupported(refused)


def _lower_node(
    program: Program, node: TfNode, build: Builder, inputs: list[Value]
) -> Sequence[Value]:
    try:
        if node.op in VARIABLES:
            node.dtype("dtype")
            return [build.constant(program.read_variable(node))]
        expected = sum(map(len, node.argument_types(op_def(node.op).input_arg).values()))
        if len(inputs) != expected:
            raise ShapeError(f"it takes {expected} inputs, but has {len(inputs)}")
        results = LOWERINGS[node.op](build, node, *inputs)
    except (ShapeError, ValueError, IndexError) as error:
        raise CompileError(
            ErrorCode.INVALID_MODEL,
            f"{node.op} {node.name!r} is not valid: {excerpt(error)}. Check `input_shapes`, or "
            "export the model again.",
        ) from error
    return [results] if isinstance(results, Value) else results


def _value_at(values: Mapping[Ref, Value], ref: Ref) -> Value:
    if ref in values:
        return values[ref]
    if Ref(ref.node) in values:
        raise unsupported({f"reading output {ref.port}": [ref.node]})
    raise invalid_graph(f"{ref.node!r} depends on itself, or gives no tensor")

"""Loads an ONNX model: cut it, screen it, then lower it node by node."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from onnx import NodeProto, TensorProto

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.interface import Found
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.dataflow import dataflow
from compiler_core.importers.onnx.doubles import Doubles, has_doubles
from compiler_core.importers.onnx.graphs import name_of, operator_of, subgraphs
from compiler_core.importers.onnx.half_precision import widened
from compiler_core.importers.onnx.interface import input_types, named_sizes, stated
from compiler_core.importers.onnx.model import Model, cut, own_reader, read_model
from compiler_core.importers.onnx.outcomes import InvalidNode, Refused
from compiler_core.importers.onnx.reference_reader import read_for_reference
from compiler_core.importers.onnx.runner import onnxruntime_runner, reference_runner
from compiler_core.importers.onnx.scope import Scope
from compiler_core.importers.onnx.screening import take_census
from compiler_core.importers.onnx.tensors import computed_as, to_dtype
from compiler_core.importers.onnx.ties import forced_ties
from compiler_core.importers.outline import Outline, SignatureOutline
from compiler_core.importers.source import EXPORT_WITHOUT, RefusedNodes, Source, unsupported
from compiler_core.importers.source_nodes import SourceNodes
from compiler_core.ir import Array, Graph, Module, Origin, Signature, Symbol, Value
from compiler_core.ops.compose import cast
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits

SIGNATURE = "serving_default"

# By how the name of an unsupported operator starts.
_REMEDIES = {
    "com.microsoft.nchwc.": "They suit one processor. Upload the model from before onnxruntime "
    "optimized it.",
    "com.microsoft.QLinear": "Quantize the float model with `quant_format=QuantFormat.QDQ`.",
}


def load(found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
    reader, nodes = own_reader(found.path), SourceNodes()
    model = read_model(found.path, reader)
    _list_nodes(model.graph.node, "", nodes)
    model = cut(model, settings.inputs, settings.outputs)
    try:
        graph, notes = _screen_and_lower(model, settings, limits, nodes)
    except RefusedNodes as refusal:
        refusal.dataflow = dataflow(model, refusal.nodes)
        raise
    signature = Signature.of(SIGNATURE, graph)
    signature.narrows_float64 = has_doubles(model)
    module = Module([signature])
    module.drop_unused_nodes()
    read = {name for node in model.graph.node for name in node.input}
    judged = cut(read_for_reference(found.path, model.weights), settings.inputs, settings.outputs)
    judged = widened(judged)
    return Source(
        "onnx",
        module,
        onnxruntime_runner(judged),
        second_opinion=reference_runner(judged),
        reads_shapes=any(slot.name in read for slot in model.graph.input),
        files=[found.path, *reader.files],
        nodes=nodes,
        dataflow=partial(dataflow, model),
        notes=list(dict.fromkeys([*model.notes, *notes])),
    )


def outline(found: Found, limits: Limits, scratch: Path) -> Outline:
    model = cut(read_model(found.path), None, None)
    census, graph = take_census(model, limits), model.graph
    signature = SignatureOutline(
        SIGNATURE, [*map(stated, graph.input)], [*map(stated, graph.output)]
    )
    return Outline("onnx", [signature], census.operators, dict(census.unsupported))


def _list_nodes(protos: Iterable[NodeProto], prefix: str, nodes: SourceNodes) -> None:
    """Also those that will not be lowered."""
    for proto in protos:
        nodes.mark(label := prefix + name_of(proto), operator_of(proto))
        for body in subgraphs(proto):
            _list_nodes(body.node, f"{label}/", nodes)


def _screen_and_lower(
    model: Model, settings: Settings, limits: Limits, nodes: SourceNodes
) -> tuple[Graph, list[str]]:
    if problems := take_census(model, limits).unsupported:
        raise unsupported(problems, _remedy_for(problems))
    try:
        graph, notes = _lower(model, settings, limits, {}, nodes)
        ties = forced_ties(graph, named_sizes(model.graph.input))
        return _lower(model, settings, limits, ties, nodes) if ties else (graph, notes)
    except Refused as error:
        raise unsupported(error.problems) from None
    except InvalidNode as error:
        raise CompileError(
            ErrorCode.INVALID_MODEL, f"{error}. Check `input_shapes`, or export the model again."
        ) from error


def _remedy_for(operators: Iterable[str]) -> str:
    starts = (start for start in _REMEDIES for name in operators if name.startswith(start))
    return _REMEDIES.get(next(starts, ""), EXPORT_WITHOUT)


def _lower(
    model: Model,
    settings: Settings,
    limits: Limits,
    ties: Mapping[Symbol, Symbol],
    nodes: SourceNodes,
) -> tuple[Graph, list[str]]:
    graph = Graph(SIGNATURE)
    build = Build(graph)
    scope = Scope(build, model.opsets, model.functions, limits, Doubles(build), nodes=nodes)
    for name, type in input_types(model.graph.input, settings.input_shapes, ties).items():
        build.origin = Origin(name)
        scope.values[name] = cast(build, graph.add_input(name, type), computed_as(type.dtype))
    for name, array in model.weights.items():
        build.origin = Origin(name)
        scope.define(name, build.stored(array))
    for slot, value in zip(model.graph.output, scope.run_graph(model.graph), strict=True):
        if not isinstance(value, Value):
            raise Refused({"a sequence as output": [slot.name]})
        build.origin = Origin(slot.name)
        code = slot.type.tensor_type.elem_type
        if value.dtype.is_float and code in (TensorProto.FLOAT16, TensorProto.DOUBLE):
            value = cast(build, value, to_dtype(code))
        graph.add_output(slot.name, value)
    given: list[Value | Array] = [*graph.inputs, *graph.outputs, *model.weights.values()]
    if others := {str(x.dtype) for x in given} & {"float16", "float64"}:
        scope.notes.append(f"Its {' and '.join(sorted(others))} tensors are computed in float32.")
    return graph, scope.notes

"""Loads a frozen GraphDef."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework import graph_pb2

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.interface import Found
from compiler_core.importers.source import Source
from compiler_core.importers.tensorflow.convert import convert
from compiler_core.importers.tensorflow.flatten import FUNCTIONAL, INLINED, FlatGraph
from compiler_core.importers.tensorflow.frames import Frames
from compiler_core.importers.tensorflow.importer import is_text_graph_def
from compiler_core.importers.tensorflow.nodes import Ref, TfNode, op_def
from compiler_core.importers.tensorflow.program import Entry, Program, find_tensor
from compiler_core.importers.tensorflow.protos import read_proto
from compiler_core.importers.tensorflow.screening import PLACEHOLDERS
from compiler_core.ir import Array
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits


def load(found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
    proto = read_proto(graph_pb2.GraphDef(), found.path, is_text_graph_def(found.path))
    graph = FlatGraph(proto, limits)
    if any(
        Ref.parse(n).node not in graph.nodes
        for n in (settings.inputs or []) + (settings.outputs or [])
    ):
        graph.reachable(graph.top_level)  # The name may be inside a function.
    inputs = None
    if settings.inputs:
        inputs = {name: find_tensor(graph, name, {}, "inputs") for name in settings.inputs}
    if settings.outputs:
        outputs = {name: find_tensor(graph, name, {}, "outputs") for name in settings.outputs}
    else:
        outputs = {str(ref): ref for ref in _inferred_outputs(graph, inputs)}
    entry = Entry("serving_default", inputs, outputs)
    return convert(Program("graphdef", graph, [entry], _not_frozen, lambda names: {}), settings)


def _inferred_outputs(graph: FlatGraph, inputs: dict[str, Ref] | None) -> list[Ref]:
    """The tensors that depend on an input, and that nothing reads."""
    nodes = [graph.nodes[name] for name in graph.top_level]
    readers: dict[str, list[str]] = {}
    for node in nodes:
        for ref in node.inputs:
            readers.setdefault(ref.node, []).append(node.name)
    starts = [ref.node for ref in inputs.values()] if inputs else []
    starts = starts or [node.name for node in nodes if node.op in PLACEHOLDERS]
    # A cut inside a function reaches the top level through the call that holds it.
    found = [name.partition("/")[0] if name not in graph.top_level else name for name in starts]
    downstream = set(found)
    for name in found:
        fresh = [reader for reader in readers.get(name, []) if reader not in downstream]
        downstream.update(fresh)
        found += fresh
    awaited = {name for node in nodes if node.op != INLINED for name in node.controls}
    sinks = [
        graph[node.name]
        for node in nodes
        if (node.name in downstream or not starts)
        and node.name not in readers
        and node.name not in awaited
        and node.op not in PLACEHOLDERS
    ]
    frames = Frames(
        graph, graph.reachable(node.name for node in sinks), set((inputs or {}).values())
    )
    used = {_construct_of(graph, node) for node in nodes if node.name in readers} - {None}
    outputs = [
        ref
        for node in sinks
        if not _is_list(node) and _construct_of(graph, node) not in used
        for ref in (Ref(node.name, port) for port in range(_result_count(node)))
        if not frames.place_of(ref)
    ]
    if not outputs:
        raise CompileError(
            ErrorCode.INVALID_SETTINGS,
            "No tensor in the graph looks like an output. Name the tensors in `outputs`.",
        )
    return outputs


def _construct_of(graph: FlatGraph, node: TfNode) -> str | None:
    """The branch or loop whose result this node is. Those hand out their counters too, so where
    one result is read, the others are no outputs."""
    scope = node.name.rpartition("/")[0]
    if node.op == "Identity" and node.inputs and node.inputs[0].node == scope:
        return scope if graph[scope].op in FUNCTIONAL else None
    return scope if scope and node.op in ("Exit", "Merge") else None


def _is_list(node: TfNode) -> bool:
    makes_array = node.op in ("TensorArrayV3", "TensorArrayWriteV3", "TensorArrayScatterV3")
    return makes_array or node.output_types() == [tf.variant.as_datatype_enum]


def _result_count(node: TfNode) -> int:
    if node.op == INLINED:
        return len(node.inputs)
    if op_def(node.op) is None or node.op.startswith(("FusedBatchNorm", "Merge")):
        return 1  # Their other outputs are for training.
    return len(node.output_types())


def _not_frozen(variable: TfNode) -> Array:
    raise CompileError(
        ErrorCode.UNSUPPORTED_MODEL,
        f"The graph is not frozen: it holds the variable {variable.name!r}, but not its value. "
        "Freeze it, or upload the SavedModel.",
    )

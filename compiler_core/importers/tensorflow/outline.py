"""The outline of a GraphDef or a SavedModel, straight from its protobuf."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import graph_pb2

from compiler_core.importers.interface import Found
from compiler_core.importers.outline import Outline, SignatureOutline, TensorOutline
from compiler_core.importers.tensorflow.flatten import INLINED, FlatGraph
from compiler_core.importers.tensorflow.importer import is_text_graph_def
from compiler_core.importers.tensorflow.nodes import Ref, to_shape
from compiler_core.importers.tensorflow.protos import read_proto, read_saved_model
from compiler_core.importers.tensorflow.saved_model import serving_graph
from compiler_core.uploads.limits import Limits

_NOT_OUTPUTS = ("Placeholder", "Const", "NoOp", "Assert")


def outline_graph_def(found: Found, limits: Limits, scratch: Path) -> Outline:
    proto = read_proto(graph_pb2.GraphDef(), found.path, is_text_graph_def(found.path))
    graph = FlatGraph(proto, limits)
    read = {Ref.parse(name.removeprefix("^")).node for node in proto.node for name in node.input}
    inputs = [
        _tensor(node.name, node.attr["dtype"].type, node.attr["shape"].shape)
        for node in proto.node
        if node.op == "Placeholder"
    ]
    sinks = [node for node in proto.node if node.name not in read and node.op not in _NOT_OUTPUTS]
    signature = SignatureOutline("serving_default", inputs, [TensorOutline(n.name) for n in sinks])
    return Outline("graphdef", [signature], _count(graph, graph.top_level))


def outline_saved_model(found: Found, limits: Limits, scratch: Path) -> Outline:
    meta = serving_graph(read_saved_model(found.path))
    tables = {k: s for k, s in sorted(meta.signature_def.items()) if not k.startswith("__saved")}

    def side(infos: Any) -> list[TensorOutline]:
        return [_tensor(key, infos[key].dtype, infos[key].tensor_shape) for key in sorted(infos)]

    signatures = [
        SignatureOutline(key, side(s.inputs), side(s.outputs)) for key, s in tables.items()
    ]
    roots = (Ref.parse(i.name).node for s in tables.values() for i in s.outputs.values() if i.name)
    return Outline("savedmodel", signatures, _count(FlatGraph(meta.graph_def, limits), roots))


def _tensor(name: str, dtype: int, shape: Any) -> TensorOutline:
    sizes = to_shape(shape)
    open_sizes = None if sizes is None else [size if size >= 0 else None for size in sizes]
    return TensorOutline(name, tf.as_dtype(dtype).name if dtype else None, open_sizes)


def _count(graph: FlatGraph, roots: Iterable[str]) -> Counter[str]:
    nodes = graph.reachable(roots)
    return Counter(node.op for node in [*nodes, *graph.nested(nodes)] if node.op != INLINED)

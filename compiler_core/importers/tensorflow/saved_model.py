"""Loads a SavedModel, TF1 or TF2, from its MetaGraphDef and checkpoint."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from compiler_core.errors import CompileError, ErrorCode, listed, suggest
from compiler_core.importers.interface import Found
from compiler_core.importers.source import Source
from compiler_core.importers.tensorflow.checkpoint import Checkpoint
from compiler_core.importers.tensorflow.convert import convert
from compiler_core.importers.tensorflow.flatten import FlatGraph
from compiler_core.importers.tensorflow.nodes import Ref, to_shape
from compiler_core.importers.tensorflow.program import Entry, Program, cut
from compiler_core.importers.tensorflow.protos import read_saved_model
from compiler_core.importers.tensorflow.restoring import restore
from compiler_core.importers.tensorflow.variables import Variables
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits

DEFAULT = "serving_default"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def load(found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
    meta = serving_graph(read_saved_model(found.path))
    graph = FlatGraph(meta.graph_def, limits)
    entries, dropped = _entries(meta)
    if settings.signatures:
        entries, dropped = _chosen(entries, dropped, settings.signatures), {}
    # TensorFlow takes a checkpoint's path for a pattern, in which "model [1]" matches nothing.
    folder = Path(tempfile.mkdtemp(dir=scratch), "saved_model")
    folder.symlink_to(found.path.parent.resolve())
    checkpoint = Checkpoint(folder, graph, meta.saver_def.restore_op_name)
    variables = Variables(graph, checkpoint, _init_ops(meta))
    if not entries and not settings.outputs:
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"The SavedModel has no usable signature. {' '.join(dropped.values())} Save it with "
            "`signatures=`, or name tensors in `inputs` and `outputs`.",
        )
    first, *others = entries or [Entry(DEFAULT, None, {})]
    if DEFAULT in dropped:
        raise CompileError(ErrorCode.UNSUPPORTED_MODEL, dropped[DEFAULT])
    required = set(settings.signatures or [DEFAULT])
    if settings.inputs or settings.outputs:
        required.add(first.key)
    entries = [cut(graph, first, settings, {}), *others]
    restore_op = meta.saver_def.restore_op_name
    stages = [[Ref.parse(restore_op).node] if restore_op else [], _init_ops(meta)]
    restored = partial(restore, graph, folder, stages)
    program = Program("savedmodel", graph, entries, variables.read, restored, dropped, required)
    source = convert(program, settings)
    source.notes += variables.notes
    return source


def serving_graph(saved: Any) -> Any:
    tags = [set(meta.meta_info_def.tags) for meta in saved.meta_graphs]
    serving = [i for i, t in enumerate(tags) if t == {"serve"}] or [
        i for i, t in enumerate(tags) if "serve" in t or len(tags) == 1
    ]
    if len(serving) != 1:
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"The SavedModel's graphs are tagged {listed(','.join(sorted(t)) for t in tags)}. "
            "Export it with one graph tagged 'serve'.",
        )
    return saved.meta_graphs[serving[0]]


def _entries(meta: Any) -> tuple[list[Entry], dict[str, str]]:
    """In a fixed order, which a protobuf map lacks: the default first, then by name."""
    entries, dropped = [], {}
    for key in sorted(meta.signature_def, key=lambda key: (key != DEFAULT, key)):
        signature = meta.signature_def[key]
        tensors = [*signature.inputs.values(), *signature.outputs.values()]
        if key.startswith("__saved_model_"):
            continue
        if not signature.outputs or not all(info.name for info in tensors):
            dropped[key] = f"The signature {key!r} has no outputs, or has sparse or ragged tensors."
            continue
        inputs, outputs = (
            {name: Ref.parse(side[name].name) for name in sorted(side)}
            for side in (signature.inputs, signature.outputs)
        )
        shapes = {
            Ref.parse(info.name): to_shape(info.tensor_shape)
            for info in signature.inputs.values()
            if info.HasField("tensor_shape")
        }
        entries.append(Entry(key, inputs, outputs, shapes))
    return entries, dropped


def _chosen(entries: list[Entry], dropped: dict[str, str], keys: list[str]) -> list[Entry]:
    """In the order asked for, so that the first becomes the default."""
    by_key = {entry.key: entry for entry in entries}
    for key in keys:
        if key in dropped:
            raise CompileError(ErrorCode.UNSUPPORTED_MODEL, dropped[key])
        if key not in by_key:
            raise CompileError(
                ErrorCode.INVALID_SETTINGS,
                f"`signatures` names {key!r}, which the model does not have. "
                f"{suggest(key, by_key)}",
            )
    return [by_key[key] for key in keys]


def _init_ops(meta: Any) -> list[str]:
    collections = [meta.collection_def[k] for k in _INIT_COLLECTIONS if k in meta.collection_def]
    names = [name for collection in collections for name in collection.node_list.value]
    if "__saved_model_init_op" in meta.signature_def:
        names += [i.name for i in meta.signature_def["__saved_model_init_op"].outputs.values()]
    return [Ref.parse(name).node for name in names]

"""Loads a TFLite file as a source."""

import re
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from compiler_core.backends.tflite.container import write_model
from compiler_core.backends.tflite.runner import LiteRtRunner
from compiler_core.backends.tflite.schema import operator_label, text
from compiler_core.devices.registry import DEVICES
from compiler_core.errors import excerpt
from compiler_core.importers.interface import Found
from compiler_core.importers.outline import Outline
from compiler_core.importers.source import Source, check_names
from compiler_core.importers.tflite.dataflow import dataflow
from compiler_core.importers.tflite.interface import cut, ensure_signature
from compiler_core.importers.tflite.metadata import DESCRIPTION, drop_metadata
from compiler_core.importers.tflite.parsing import (
    damaged,
    parse_tflite,
    read_attachments,
    repair_bias_axes,
)
from compiler_core.importers.tflite.reader import Pins, read_module, tensor_key
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits

_BY_INDEX = "it refers to tensors or operators by their old positions"
_STALE_METADATA = {"OfflineMemoryAllocation": _BY_INDEX, "model_control_dependencies": _BY_INDEX}


def load(found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
    model, path, stale = parse_tflite(found.path, limits), found.path, dict(_STALE_METADATA)
    ensure_signature(model)
    is_cut, is_repaired = bool(settings.inputs or settings.outputs), repair_bias_axes(model)
    if is_cut:
        interface = list(model.subgraphs[0].inputs), list(model.subgraphs[0].outputs)
        cut(model, settings.inputs, settings.outputs)
        if interface != (model.subgraphs[0].inputs, model.subgraphs[0].outputs):
            stale[DESCRIPTION] = "it describes the inputs and outputs from before the cut"
    if is_cut or is_repaired:
        write_model(model, path := scratch / "edited.tflite")

    indices = {
        (s, tensor_key(s, t)): t
        for s, subgraph in enumerate(model.subgraphs)
        for t in range(len(subgraph.tensors))
    }
    reference = LiteRtRunner(path, model, indices, scratch)
    never_resizes = DEVICES[settings.device].has_arena
    module = read_module(model, _pins(model, settings), cache(reference.loads), never_resizes)
    _refuse_if_litert_cannot_parse(path)
    module.attachments = read_attachments(found.path, limits)
    notes = [note for name, why in stale.items() for note in drop_metadata(module, name, why)]
    if is_repaired:
        notes.append(
            "Some biases had their scales along an axis that they lack, which LiteRT refuses. They "
            "now name axis 0, in the artifact and in the reference."
        )
    return Source("tflite", module, reference, notes=notes, dataflow=partial(dataflow, model))


def _refuse_if_litert_cannot_parse(path: Path) -> None:
    """A missing kernel is no damage: another runtime may have it."""
    try:
        Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    except (RuntimeError, ValueError) as error:
        if not re.search("Didn't find op|builtin_code out of range|custom op", str(error)):
            raise damaged(f"LiteRT says {excerpt(error, 200)!r}") from error


def _pins(model: Any, settings: Settings) -> Pins:
    """An input goes by its key in a signature, or by its tensor's name."""
    places: dict[str, list[tuple[int, int]]] = {}
    for signature in model.signatureDefs:
        tensors = model.subgraphs[signature.subgraphIndex].tensors
        for entry in signature.inputs:
            for name in (entry.name, tensors[entry.tensorIndex].name):
                places.setdefault(text(name), []).append(
                    (signature.subgraphIndex, entry.tensorIndex)
                )
    check_names(settings.input_shapes, places, "input_shapes", "an input")
    return {place: shape for name, shape in settings.input_shapes.items() for place in places[name]}


def outline(found: Found, limits: Limits, scratch: Path) -> Outline:
    """Without signatures: a file that is valid always loads, and the module has them."""
    model = parse_tflite(found.path, limits)
    operators = (operator for subgraph in model.subgraphs for operator in subgraph.operators)
    labels = (operator_label(model.operatorCodes[operator.opcodeIndex]) for operator in operators)
    return Outline("tflite", [], Counter(labels))

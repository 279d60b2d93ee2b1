"""Recognises ONNX files."""

from pathlib import Path

from compiler_core.importers import wire
from compiler_core.importers.interface import Found, Importer
from compiler_core.importers.outline import Outline
from compiler_core.importers.source import Source
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits

# The field numbers of ModelProto and GraphProto.
_MODEL_INTEGERS, _MODEL_MESSAGES = {1, 5}, {2, 3, 4, 6, 7, 8, 14, 20, 25, 26}
_GRAPH, _GRAPH_MESSAGES = 7, {1, 2, 5, 10, 11, 12, 13, 14, 15, 16}


class OnnxImporter(Importer):
    title = "ONNX"
    heavy_modules = ("compiler_core.importers.onnx.loader",)

    def sniff(self, path: Path, head: bytes) -> Found | None:
        model = wire.file_fields(path)
        graph = wire.fields(wire.first(model, _GRAPH))
        is_model = wire.has_layout(model, _MODEL_INTEGERS, _MODEL_MESSAGES)
        has_graph = wire.has_layout(graph, set(), _GRAPH_MESSAGES)
        return Found(self, path) if is_model and has_graph else None

    def outline(self, found: Found, limits: Limits, scratch: Path) -> Outline:
        from compiler_core.importers.onnx.loader import outline

        return outline(found, limits, scratch)

    def load(self, found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
        from compiler_core.importers.onnx.loader import load

        return load(found, settings, limits, scratch)

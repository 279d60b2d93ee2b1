"""Recognises GraphDefs and SavedModels, in binary and in text."""

import re
from pathlib import Path

from compiler_core.importers import wire
from compiler_core.importers.interface import Found, Importer
from compiler_core.importers.outline import Outline
from compiler_core.importers.source import Source
from compiler_core.settings import Settings
from compiler_core.uploads.files import read_head
from compiler_core.uploads.limits import Limits

# After a byte order mark, blank lines and comments.
_TEXT_START = rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*+"
_GRAPH_DEF_TEXT = re.compile(_TEXT_START + rb"(node|versions|library)\s*:?\s*[{<]")
_SAVED_MODEL_TEXT = re.compile(_TEXT_START + rb"(saved_model_schema_version|meta_graphs)\s*[:{<]")
# NodeDef and MetaGraphDef both have seven fields, and none is a number.
_SEVEN_FIELDS = set(range(1, 8))
_BESIDE_A_SAVED_MODEL = (
    "assets",
    "assets.extra",
    "variables",
    "debug",
    "keras_metadata.pb",
    "fingerprint.pb",
)


def is_text_graph_def(path: Path) -> bool:
    return _GRAPH_DEF_TEXT.match(read_head(path)) is not None


class GraphDefImporter(Importer):
    title = "frozen GraphDef"
    heavy_modules = ("compiler_core.importers.tensorflow.graph_def",)

    def sniff(self, path: Path, head: bytes) -> Found | None:
        if _GRAPH_DEF_TEXT.match(head):
            return Found(self, path)
        graph = wire.file_fields(path)
        has_node = wire.has_layout(wire.fields(wire.first(graph, 1)), set(), _SEVEN_FIELDS)
        return Found(self, path) if wire.has_layout(graph, {3}, {1, 2, 4, 5}) and has_node else None

    def outline(self, found: Found, limits: Limits, scratch: Path) -> Outline:
        from compiler_core.importers.tensorflow.outline import outline_graph_def

        return outline_graph_def(found, limits, scratch)

    def load(self, found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
        from compiler_core.importers.tensorflow.graph_def import load

        return load(found, settings, limits, scratch)


class SavedModelImporter(Importer):
    """It finds the protobuf."""

    title = "SavedModel (as zip or tar)"
    heavy_modules = ("compiler_core.importers.tensorflow.saved_model",)

    def sniff(self, path: Path, head: bytes) -> Found | None:
        found = Found(self, path, tuple(path.parent / part for part in _BESIDE_A_SAVED_MODEL))
        if _SAVED_MODEL_TEXT.match(head):
            return found
        model = wire.file_fields(path)
        has_graph = wire.has_layout(wire.fields(wire.first(model, 2)), set(), _SEVEN_FIELDS)
        return found if wire.has_layout(model, {1}, {2}) and has_graph else None

    def outline(self, found: Found, limits: Limits, scratch: Path) -> Outline:
        from compiler_core.importers.tensorflow.outline import outline_saved_model

        return outline_saved_model(found, limits, scratch)

    def load(self, found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
        from compiler_core.importers.tensorflow.saved_model import load

        return load(found, settings, limits, scratch)

"""From an upload to a `Source`. A framework is imported only when a format needs it."""

import importlib
from pathlib import Path

from compiler_core.importers.detection import Format, find_model
from compiler_core.importers.layouts import apply_layouts
from compiler_core.importers.source import Source
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits

# Each has `load(found, settings, limits, scratch) -> Source`.
LOADERS = {
    Format.TFLITE: "compiler_core.importers.tflite.loader",
    Format.KERAS: "compiler_core.importers.keras.loader",
    Format.KERAS_H5: "compiler_core.importers.keras.loader",
    Format.SAVEDMODEL: "compiler_core.importers.tensorflow.saved_model",
    Format.GRAPHDEF: "compiler_core.importers.tensorflow.graph_def",
    Format.GRAPHDEF_TEXT: "compiler_core.importers.tensorflow.graph_def",
    Format.ONNX: "compiler_core.importers.onnx.loader",
}


def load_source(upload: Path, settings: Settings, limits: Limits, scratch: Path) -> Source:
    found = find_model(upload, scratch, limits)
    loader = importlib.import_module(LOADERS[found.format])
    source: Source = loader.load(found, settings, limits, scratch)
    return apply_layouts(source, settings.layouts)


def import_frameworks() -> None:
    """Import all that any job may need, and run none of it, so that the process can fork."""
    for name in LOADERS.values():
        importlib.import_module(name)

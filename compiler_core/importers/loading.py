"""From an upload to a `Source`."""

import importlib
from pathlib import Path

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.importers.detection import find_model
from compiler_core.importers.formats import IMPORTERS
from compiler_core.importers.layouts import apply_layouts
from compiler_core.importers.source import Source
from compiler_core.ir.tracing import trace_transposes
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits


def load_source(upload: Path, settings: Settings, limits: Limits, scratch: Path) -> Source:
    found = find_model(upload, scratch, limits)
    source = apply_layouts(found.importer.load(found, settings, limits, scratch), settings.layouts)
    keys = [signature.key for signature in source.module.signatures]
    if settings.signatures and set(settings.signatures) != set(keys):
        raise CompileError(
            ErrorCode.INVALID_SETTINGS,
            f"`signatures` chooses among a SavedModel's signatures only. This model keeps "
            f"{listed(keys)}; leave the setting out.",
        )
    trace_transposes(source.module)
    return source


def import_frameworks() -> None:
    """Import all that any job may need, and run none of it, so that the process can fork."""
    for importer in IMPORTERS:
        for name in importer.heavy_modules:
            importlib.import_module(name)

"""Recognises TFLite files."""

from pathlib import Path

from compiler_core.importers.interface import Found, Importer
from compiler_core.importers.outline import Outline
from compiler_core.importers.source import Source
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits


class TfliteImporter(Importer):
    title = "TFLite"
    heavy_modules = ("compiler_core.importers.tflite.loader",)

    def sniff(self, path: Path, head: bytes) -> Found | None:
        return Found(self, path) if head[4:8] == b"TFL3" else None

    def outline(self, found: Found, limits: Limits, scratch: Path) -> Outline:
        from compiler_core.importers.tflite.loader import outline

        return outline(found, limits, scratch)

    def load(self, found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
        from compiler_core.importers.tflite.loader import load

        return load(found, settings, limits, scratch)

"""An optimized module to a TFLite file that can be run."""

from pathlib import Path

from compiler_core.backends.tflite.legalize import legalize
from compiler_core.backends.tflite.runner import LiteRtRunner
from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.ir import Module
from compiler_core.reporting.passlog import PassLog


def emit_tflite(module: Module, path: Path, log: PassLog) -> LiteRtRunner:
    """Legalizes `module` in place."""
    legalize(module, log)
    return write_legalized(module, path)


def write_legalized(module: Module, path: Path) -> LiteRtRunner:
    """The runner keeps its own files beside `path`."""
    written = write_tflite(module, path)
    indices = {
        (subgraph, value.tap): tensor
        for value, (subgraph, tensor) in written.locations.items()
        if value.tap
    }
    return LiteRtRunner(path, written.tables, indices, path.parent)

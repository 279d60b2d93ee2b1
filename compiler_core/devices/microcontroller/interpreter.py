"""TFLite Micro's own interpreter. It aborts on much, so this runs in a child process."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from compiler_core.errors import excerpt
from compiler_core.ir import Array
from compiler_core.verify.running import CannotRun

PACKAGE = "tflite-micro"


class Interpreter:
    def __init__(self) -> None:
        try:
            from tflite_micro.python.tflite_micro import runtime
        except ImportError:
            raise CannotRun(
                f"the worker lacks TFLite Micro. Install the Python package `{PACKAGE}`, which is "
                "built for Linux on x86-64."
            ) from None
        self._runtime = runtime

    def version(self) -> str:
        return metadata.version(PACKAGE)

    def print_allocations(self, path: Path, arena: int) -> None:
        self._load(path, arena).print_allocations()

    def run(
        self, path: Path, arena: int, calls: Sequence[Sequence[Array]], outputs: int
    ) -> list[list[Array]]:
        """Consecutive calls from a fresh state. Tensors go by their positions."""
        model, results = self._load(path, arena), []
        try:
            for inputs in calls:
                for position, array in enumerate(inputs):
                    model.set_input(array.copy(order="C"), position)
                model.invoke()
                results.append([model.get_output(position).copy() for position in range(outputs)])
        except (RuntimeError, ValueError) as error:
            raise CannotRun(excerpt(error)) from None
        return results

    def _load(self, path: Path, arena: int) -> Any:
        try:
            return self._runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=arena)
        except (RuntimeError, ValueError) as error:
            raise CannotRun(excerpt(error)) from None

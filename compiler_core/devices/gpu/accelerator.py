"""LiteRT's GPU accelerator, as a child process holds it: it aborts on some files."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_core.devices.gpu.driver import VARIABLES
from compiler_core.errors import excerpt
from compiler_core.verify.running import CannotRun, Tensors


class Accelerator:
    def __init__(self, manifests: str) -> None:
        os.environ.update(dict.fromkeys(VARIABLES, manifests))
        # Lavapipe keeps its memory in a file, and a job may write to its own folder alone.
        os.environ.update(XDG_RUNTIME_DIR=tempfile.gettempdir(), MESA_SHADER_CACHE_DISABLE="true")
        self._models: dict[tuple[Path, bool], Any] = {}

    def load(self, path: Path, in_float16: bool) -> None:
        """Anew, so with fresh state. It prints what it leaves to the CPU."""
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.hardware_accelerator import HardwareAccelerator as Hardware
        from ai_edge_litert.options import GpuOptions, Options

        gpu = GpuOptions(enforce_f32=not in_float16)
        options = Options(Hardware.GPU | Hardware.CPU, gpu_options=gpu)
        try:
            self._models[path, in_float16] = CompiledModel.from_file(str(path), options=options)
        except RuntimeError as error:
            raise CannotRun(excerpt(error)) from error

    def run(
        self,
        path: Path,
        in_float16: bool,
        signature: str,
        calls: Sequence[Tensors],
        outputs: Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]],
    ) -> list[Tensors]:
        """`outputs` has the shape and the dtype of each."""
        if (path, in_float16) not in self._models:
            self.load(path, in_float16)
        model, results = self._models[path, in_float16], []
        try:
            given = {name: model.create_input_buffer_by_name(signature, name) for name in calls[0]}
            taken = {name: model.create_output_buffer_by_name(signature, name) for name in outputs}
            for call in calls:
                for name, array in call.items():
                    given[name].write(np.asarray(array))
                model.run_by_name(signature, given, taken)
                results.append({name: _read(taken[name], *outputs[name]) for name in outputs})
        except (RuntimeError, ValueError) as error:
            raise CannotRun(excerpt(error)) from error
        return results


def _read(buffer: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return buffer.read(int(np.prod(shape)), dtype.type).reshape(shape)

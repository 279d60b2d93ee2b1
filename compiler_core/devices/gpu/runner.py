"""Runs a TFLite file on LiteRT's GPU accelerator."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import ai_edge_litert
import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.legalize import legalize
from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.decompositions.isolating import isolated
from compiler_core.devices.gpu import driver
from compiler_core.devices.gpu.accelerator import Accelerator
from compiler_core.devices.gpu.images import fixed_shape
from compiler_core.devices.gpu.objections import GpuAccelerator
from compiler_core.devices.interface import DeviceFile
from compiler_core.ir import Array, Builder, DType, Graph, Module, Signature, TensorType
from compiler_core.reporting.passlog import PassLog
from compiler_core.verify.inputs.plan import has_state
from compiler_core.verify.isolated import Isolated
from compiler_core.verify.running import CannotRun, Kernels, Run, Tensors

# What the accelerator's Python binding can write and read.
_PASSED_DTYPES = {"float32", "float16", "int64", "int32", "int8", "uint8", "bool"}
# In float16, adding 1 to this changes nothing.
_ABSORBING = 2048


class GpuRunner:
    """A `Runner`, in float32. With no taps it runs the very file.

    Making one raises CannotRun if this machine has no driver, and does not yet load the file.
    """

    follows_kernels = False

    def __init__(self, file: DeviceFile) -> None:
        self.file, self._folder = file, Path(tempfile.mkdtemp(dir=file.path.parent))
        self._with_taps = cache(self._write_with_taps)
        # What the accelerator printed as it loaded the file.
        self.loading_log = ""
        _refuse_what_cannot_be_passed(file.module)
        if not (manifests := driver.manifests()):
            raise CannotRun(f"there is no Vulkan driver. {driver.REMEDY}")
        self._child = Isolated(Accelerator, os.pathsep.join(map(str, manifests)))
        try:
            self.has_float16 = self._rounds_to_float16()
        except CannotRun as error:
            raise CannotRun(f"the Vulkan driver does not work: {error}. {driver.REMEDY}") from None
        adapter = re.search(r"Selected adapter: (.*?), arch", self._child.output)
        runtime = f"LiteRT {ai_edge_litert.__version__}'s GPU accelerator"
        self.name = f"{runtime} on {adapter[1]}" if adapter else runtime

    def load(self) -> None:
        self._child.call("load", self.file.path, False)
        self.loading_log = self._child.output

    def close(self) -> None:
        self._child.close()

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels = Kernels.BUILTIN,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
        in_float16: bool = False,
    ) -> list[Run]:
        if overrides:
            raise CannotRun("the accelerator takes no values for inner tensors")
        module, path = self.file.module, self.file.path
        if taps:
            module, path = self._with_taps(signature, tuple(taps))
        runs = []
        for results in self._run(module, path, signature, calls, in_float16):
            tapped = {tap: results.pop(_tap_name(at)) for at, tap in enumerate(taps)}
            runs.append(Run(results, tapped))
        return runs

    def _run(
        self, module: Module, path: Path, key: str, calls: Sequence[Tensors], in_float16: bool
    ) -> list[Tensors]:
        if has_state(module):
            self._child.call("load", path, in_float16)
        outputs = _signature(module, key).output_values
        types = {name: (fixed_shape(y), y.dtype.numpy) for name, y in outputs.items()}
        results: list[Tensors] = self._child.call("run", path, in_float16, key, calls, types)
        return results

    def _rounds_to_float16(self) -> bool:
        """A driver without float16 computes in float32, and says nothing."""
        graph = Graph()
        x = graph.add_input("x", TensorType(DType.FLOAT32, (1, 4)))
        graph.add_output("y", Builder(graph)(ops.Add(), x, _ABSORBING))
        module, path = Module([Signature.of("main", graph)]), self._folder / "probe.tflite"
        write_tflite(module, path)
        (results,) = self._run(module, path, "main", [{"x": np.ones((1, 4), np.float32)}], True)
        return bool((results["y"] == _ABSORBING).all())

    def _write_with_taps(self, key: str, taps: tuple[str, ...]) -> tuple[Module, Path]:
        """A copy in which these tensors are outputs too."""
        module = self.file.module.clone()
        signature = _signature(module, key)
        graph, outputs = signature.graph, dict(signature.outputs)
        values = {y.tap: y for node in graph for y in (*node.inputs, *node.outputs)}
        for at, tap in enumerate(taps):
            outputs[_tap_name(at)] = len(graph.outputs)
            graph.add_output(_tap_name(at), isolated(Builder(graph), values[tap]))
        module.signatures = [replace(signature, outputs=outputs)]
        legalize(module, PassLog(), GpuAccelerator())
        path = Path(tempfile.mkdtemp(dir=self._folder), "tapped.tflite")
        write_tflite(module, path)
        return module, path


def _signature(module: Module, key: str) -> Signature:
    return next(signature for signature in module.signatures if signature.key == key)


def _tap_name(position: int) -> str:
    return f"(inner tensor {position})"


def _refuse_what_cannot_be_passed(module: Module) -> None:
    for signature in module.signatures:
        for name, value in (signature.input_values | signature.output_values).items():
            if value.dtype not in _PASSED_DTYPES:
                raise CannotRun(
                    f"LiteRT's Python API cannot pass {name!r}, which is {value.dtype}."
                )

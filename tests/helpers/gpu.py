"""Runs graphs on LiteRT's GPU accelerator, as they are or fitted to it."""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.backends.tflite.legalize import legalize
from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.devices.gpu import driver
from compiler_core.devices.gpu.accelerator import Accelerator
from compiler_core.devices.gpu.device import Gpu
from compiler_core.devices.gpu.partitions import measured
from compiler_core.ir import DType
from compiler_core.reporting.passlog import PassLog
from compiler_core.verify.isolated import Isolated
from compiler_core.verify.running import CannotRun
from tests.helpers.nets import Net, run_module

needs_driver = pytest.mark.skipif(not driver.manifests(), reason=driver.REMEDY)


class Sketch(Net):
    """Short names, for tables of small graphs."""

    x, c = Net.input, Net.weights

    def i(self, *shape):
        return self.input(*shape, dtype=DType.INT32)

    def b(self, *shape):
        return self.input(*shape, dtype=DType.BOOL)

    def parts(self, op, *inputs):
        return list(self.node(op, inputs).outputs)

    def framed(self, x, fill=0):
        margins = self.ints([[0, 0], [1, 1], [1, 1], [0, 0]])
        return self(ops.PadV2(), x, margins, self.scalar(fill))

    def sample_inputs(self):
        """Integers are valid indices into 3 rows, and bools are both."""
        inputs = super().sample_inputs()
        for name, array in inputs.items():
            if array.dtype.kind != "f":
                inputs[name] = np.asarray(self.random.integers(0, 3, array.shape), array.dtype)
        return inputs


def sketched(build):
    net = Sketch()
    results = build(net)
    return net.module(*(results if isinstance(results, list) else [results])), net.sample_inputs()


@cache
def _accelerator():
    return Isolated(Accelerator, os.pathsep.join(map(str, driver.manifests())))


def on_gpu(module, inputs, fitted):
    """Whether it computes there what it does on the CPU, and what is left to the CPU."""
    expected, module, child = run_module(module, inputs), module.clone(), _accelerator()
    legalize(module, PassLog(), *([Gpu()] if fitted else []))
    types = {name: (array.shape, array.dtype) for name, array in expected.items()}
    with tempfile.TemporaryDirectory() as folder:
        write_tflite(module, path := Path(folder, "model.tflite"))
        try:
            child.call("load", path, False)
            left = measured(module, child.output).fallbacks
            (actual,) = child.call("run", path, False, "main", [inputs], types)
        except CannotRun:
            return False, []
    return all(_agrees(actual[name], array) for name, array in expected.items()), left


def _agrees(actual, expected):
    expected = expected.astype(float)
    return np.allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max() + 1e-7)

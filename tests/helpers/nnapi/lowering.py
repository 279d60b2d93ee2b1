"""Lowers graphs built in the IR to NNAPI, beside LiteRT."""

import shutil
from dataclasses import dataclass

import numpy as np
import pytest

from compiler_core.backends.nnapi.bundle import write_bundle
from compiler_core.backends.nnapi.emit import Lowered, lower
from compiler_core.backends.nnapi.geometry import shape_of
from compiler_core.backends.nnapi.options import NnapiSettings
from compiler_core.backends.nnapi.prepare import prepare
from compiler_core.backends.nnapi.runner import NnapiRunner
from compiler_core.ir import Module
from compiler_core.reporting.passlog import PassLog
from compiler_core.verify.running import Kernels
from tests.helpers.nets import run_module
from tests.helpers.nnapi import Bundle


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@dataclass
class OnNnapi:
    module: Module
    lowered: Lowered
    events: list

    @property
    def on_host(self):
        return [entry["op"] for entry in self.lowered.figures()["host_operators"]]

    @property
    def codes(self):
        return [o.code for subnet in self.lowered.program.subnets for o in subnet.model.operations]

    @property
    def steps(self):
        return [type(step).__name__ for step in self.lowered.program.steps]

    def sample_inputs(self):
        random = np.random.default_rng(0)

        def sample(value):
            dtype, shape = value.dtype.numpy, shape_of(value)
            if dtype.kind in "iu" and dtype.itemsize <= 2:
                limits = np.iinfo(dtype)
                return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
            return np.asarray(random.uniform(-4, 4, shape)).astype(dtype)

        return {name: sample(value) for name, value in self.lowered.program.inputs.items()}

    def evaluate(self, inputs):
        runner = NnapiRunner(self.lowered.program, self.module, self.lowered.module)
        return runner.run("main", [inputs], Kernels.BUILTIN)[0].outputs

    def assert_like_litert(self, run=None):
        """Floats to 2e-5 of the peak, quantized tensors to one step, and the rest exactly."""
        inputs = self.sample_inputs()
        actual, expected = (run or self.evaluate)(inputs), run_module(self.module, inputs)
        assert actual.keys() == expected.keys()
        for name, value in self.lowered.program.outputs.items():
            got, want = actual[name], expected[name]
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if want.dtype.kind == "f":
                peak = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * peak, err_msg=name)
            else:
                steps = np.abs(got.astype(np.int64) - want).max(initial=0)
                assert steps <= bool(value.type.quantization), name
        return self

    def bundle(self, folder, **settings):
        folder.mkdir(exist_ok=True)
        path = folder / "nnapi.zip"
        write_bundle(self.lowered.program, NnapiSettings(**settings), self.lowered.figures(), path)
        return Bundle(path, folder / "bundle")


def lower_net(net, *outputs, level=None):
    return lower_module(net.module(*outputs), level)


def lower_module(module, level=None):
    prepared, log = prepare(module.signatures[0]), PassLog()
    return OnNnapi(prepared, lower(prepared, level, log), log.events)

"""Graphs built straight in the IR, for testing passes on values."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.ir import Builder, DType, Graph, Module, Signature, Symbol, TensorType
from compiler_core.passes import PASSES
from compiler_core.passlog import PassLog
from compiler_core.rewrite import run_rules
from tests.helpers import litert

BATCH = Symbol.named("batch")
OPEN_SIZE = 3
LINEAR_KINDS = ("conv", "depthwise", "transposed", "dense")


@dataclass
class Optimized:
    module: Module
    events: list

    @property
    def nodes(self):
        return self.module.signatures[0].graph.ordered()

    @property
    def ops(self):
        return [node.op.name for node in self.nodes]

    @property
    def reasons(self):
        return " | ".join(e["reason"] for e in self.events if e["event"] == "declined")

    @property
    def changed(self):
        return any(event["event"] == "rewrote" for event in self.events)


class Net(Builder):
    def __init__(self):
        super().__init__(Graph())
        self.random = np.random.default_rng(0)

    def input(self, *shape, dtype=DType.FLOAT32, quantization=None):
        name = f"x{len(self.graph.inputs)}"
        return self.graph.add_input(name, TensorType(dtype, shape, quantization))

    def weights(self, *shape):
        """Distinct, of both signs, and well away from 0."""
        signs = self.random.choice([-1, 1], shape)
        return self.constant(np.asarray(signs * self.random.uniform(0.5, 2, shape), np.float32))

    def scalar(self, number):
        return self.constant(np.float32(number))

    def linear(self, kind="conv", bias=True, **attributes):
        """A new input through a layer with 4 output channels; images come out 4 by 4."""
        biases = [self.weights(4)] if bias else []
        if kind == "dense":
            inputs = self.input(BATCH, 5), self.weights(4, 5)
            return self(ops.FullyConnected(**attributes), *inputs, *biases)
        if kind == "depthwise":
            inputs = self.input(BATCH, 6, 6, 2), self.weights(1, 3, 3, 4)
            return self(ops.DepthwiseConv2D(**attributes), *inputs, *biases)
        if kind == "transposed":
            inputs = self.input(1, 2, 2, 3), self.weights(4, 2, 2, 3), self.ints([1, 4, 4, 4])
            return self(ops.TransposeConv(stride=(2, 2), **attributes), *inputs, *biases)
        inputs = self.input(BATCH, 6, 6, 3), self.weights(4, 3, 3, 3)
        return self(ops.Conv2D(**attributes), *inputs, *biases)

    def module(self, *outputs):
        for index, value in enumerate(outputs):
            self.graph.add_output(f"y{index}", value)
        return Module([Signature.of("main", self.graph)])

    def optimize(self, passes, *outputs):
        """Run the named passes, and assert that LiteRT computes the same before and after."""
        before, log = self.module(*outputs), PassLog()
        after = before.clone()
        run_rules(after, [PASSES[name] for name in passes.split()], log)
        inputs = self.sample_inputs()
        expected, actual = run_module(before, inputs), run_module(after, inputs)
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            assert (actual[name].shape, actual[name].dtype) == (array.shape, array.dtype)
            peak = np.abs(array[np.isfinite(array)].astype(float)).max(initial=0)
            np.testing.assert_allclose(actual[name], array, rtol=0, atol=1e-5 * peak)
        return Optimized(after, log.events)

    def sample_inputs(self):
        def sample(value):
            shape = [dim if isinstance(dim, int) else OPEN_SIZE for dim in value.shape]
            return np.asarray(self.random.uniform(-4, 4, shape)).astype(value.dtype.numpy)

        return {value.name: sample(value) for value in self.graph.inputs}


def write_module(module, path):
    emit_tflite(module.clone(), path, PassLog())
    return path


def run_module(module, inputs):
    with tempfile.TemporaryDirectory() as folder:
        return litert.run(write_module(module, Path(folder, "model.tflite")), inputs)

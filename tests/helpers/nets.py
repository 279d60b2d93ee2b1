"""Graphs built straight in the IR, for testing passes on values."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.devices.knobs import all_passes
from compiler_core.ir import Builder, DType, Graph, Module, Signature, Symbol, TensorType
from compiler_core.ir.evaluation import evaluate
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from tests.helpers import litert

BATCH = Symbol.named("batch")
OPEN_SIZE = 3
EXTREMES = (0.0, -0.0, np.inf, -np.inf, np.nan)
# The builtin kernels store infinity as the largest float, and compute on with that.
_INFINITE = 1e30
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
        rules = [rule for name, rule in all_passes().items() if name in passes.split()]
        assert len(rules) == len(set(passes.split()))
        run_rules(after, rules, log)
        inputs = self.sample_inputs()
        expected, actual = run_module(before, inputs), run_module(after, inputs)
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            assert (actual[name].shape, actual[name].dtype) == (array.shape, array.dtype)
            peak = np.abs(array[np.isfinite(array)].astype(float)).max(initial=0)
            np.testing.assert_allclose(actual[name], array, rtol=0, atol=1e-5 * peak)
        if any(event["event"] == "rewrote" for event in log.events):
            self._compare_at_extremes(before, after)
        return Optimized(after, log.events)

    def _compare_at_extremes(self, before, after):
        """At 0, -0, ±inf, and NaN, with and without XNNPACK, and on an empty batch."""
        calls = []
        for special, share in itertools.product(EXTREMES, (0.2, 1)):
            calls.append(self.sample_inputs())
            for array in calls[-1].values():
                if array.dtype.kind == "f":
                    array[self.random.random(array.shape) < share] = special
        with tempfile.TemporaryDirectory() as folder:
            old = write_module(before, Path(folder, "before.tflite"))
            new = write_module(after, Path(folder, "after.tflite"))
            for xnnpack in (False, True):
                for inputs in calls:
                    _assert_no_worse(self.graph, old, new, inputs, xnnpack)
            _assert_same_when_empty(old, new, self.sample_inputs(batch=0))

    def sample_inputs(self, batch=OPEN_SIZE):
        def sample(value):
            sizes = [batch if dim == BATCH else dim for dim in value.shape]
            shape = [size if isinstance(size, int) else OPEN_SIZE for size in sizes]
            return np.asarray(self.random.uniform(-4, 4, shape)).astype(value.dtype.numpy)

        return {value.name: sample(value) for value in self.graph.inputs}


def _assert_no_worse(graph, old, new, inputs, xnnpack):
    """Some kernels turn NaN into a number, so NumPy says which elements have a true value."""
    expected, actual = (_flat(litert.run(path, inputs, xnnpack=xnnpack)) for path in (old, new))
    tolerance = 1e-5 * np.abs(expected[np.abs(expected) < _INFINITE]).max(initial=1)
    if (exact := _evaluated(graph, inputs)) is not None:
        defined = np.abs(_flat(exact) - expected) <= tolerance
    elif all(np.isfinite(array).all() for array in inputs.values()):
        defined = ~np.isnan(expected)
    else:
        return
    np.testing.assert_allclose(actual[defined], expected[defined], rtol=0, atol=tolerance)


def _flat(outputs):
    arrays = [outputs[name].ravel() for name in sorted(outputs)]
    return np.concatenate(arrays, dtype=float).clip(-_INFINITE, _INFINITE)


def _evaluated(graph, inputs):
    """None if an operator has no NumPy form."""
    arrays = {value: inputs[value.name] for value in graph.inputs}
    for node in graph.ordered():
        operands = [arrays.get(value, value.data) for value in node.inputs]
        if not node.op.can_evaluate or (results := evaluate(node, operands)) is None:
            return None
        arrays.update(zip(node.outputs, results, strict=True))
    results = [arrays.get(value, value.data) for value in graph.outputs]
    return dict(zip(graph.output_names, results, strict=True))


def _assert_same_when_empty(old, new, inputs):
    """Without XNNPACK, which leaves the sizes of an empty result uninitialized."""
    if all(array.size for array in inputs.values()):
        return
    try:
        expected = _run_on_empty(old, inputs)
    except (RuntimeError, ValueError):
        return  # Not every kernel takes an empty tensor.
    for actual, array in zip(_run_on_empty(new, inputs), expected, strict=True):
        np.testing.assert_allclose(actual, array, 1e-4, 1e-4, strict=True)


def _run_on_empty(path, inputs):
    """LiteRT's Python binding cannot fetch every empty output, so those are read as shapes."""
    runtime = litert.interpreter(path)
    for slot in runtime.get_input_details():
        runtime.resize_tensor_input(slot["index"], inputs[slot["name"]].shape)
    runtime.allocate_tensors()
    for slot in runtime.get_input_details():
        runtime.set_tensor(slot["index"], inputs[slot["name"]])
    runtime.invoke()
    return [
        runtime.get_tensor(slot["index"]) if slot["shape"].all() else np.empty(slot["shape"])
        for slot in runtime.get_output_details()
    ]


def write_module(module, path):
    emit_tflite(module.clone(), path, PassLog())
    return path


def run_module(module, inputs):
    with tempfile.TemporaryDirectory() as folder:
        return litert.run(write_module(module, Path(folder, "model.tflite")), inputs)

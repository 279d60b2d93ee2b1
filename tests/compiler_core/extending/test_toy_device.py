"""A device that is added from outside the compiler: it runs a few operators, in NumPy."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.backends.capabilities import Capabilities, Feature
from compiler_core.decompositions.integers import abs_by_maximum
from compiler_core.decompositions.legalizer import Objection
from compiler_core.devices.delegates import tflite_name
from compiler_core.devices.interface import Device
from compiler_core.devices.registry import DEVICES, register_device
from compiler_core.errors import CompileError
from compiler_core.ir.evaluation import evaluate
from compiler_core.rewrite import rule
from compiler_core.settings import parse_settings
from compiler_core.verify.running import CannotRun, Run
from tests.helpers import litert
from tests.helpers.compiling import compile_file, refusal
from tests.helpers.nets import Net, write_module
from tests.helpers.rewrites import chain


@rule(ops.Mul)
def double_by_adding(node, edit):
    """x · 2  →  x + x"""
    x, factor = node.inputs
    if factor.data is not None and factor.data.tolist() == 2 and not node.op.activation:
        return edit.propose(node.output, edit(ops.Add(), x, x))
    return None


class Abacus(Device):
    name, title = "abacus", "abacus"
    tunings = (double_by_adding,)
    capabilities = Capabilities(frozenset({Feature.PER_CHANNEL_HYBRID_DENSE}))

    def __init__(self):
        self.operators = {"ADD": 1, "MUL": 5, "MAXIMUM": 1, "NEG": 1, "RELU": 1}
        self.error, self.is_plugged_in = 0, True

    def objection(self, node):
        if isinstance(node.op, ops.Abs):
            return Objection("it has no sign bit", [abs_by_maximum])
        return None if tflite_name(node) in self.operators else Objection("it has no such beads")

    def cost(self, nodes):
        return sum(self.operators.get(tflite_name(node), 100) for node in nodes)

    def runner(self, file):
        if not self.is_plugged_in:
            raise CannotRun("Install the package `abacus`.")
        return Beads(file.module.signatures[0], self.error)


class Beads:
    name, follows_kernels = "beads", False

    def __init__(self, signature, error):
        self.signature, self.error = signature, error

    def run(self, signature, calls, kernels, taps=(), overrides=None):
        return [self._run(call, taps, overrides or {}) for call in calls]

    def _run(self, call, taps, overrides):
        arrays = {value: call[name] for name, value in self.signature.input_values.items()}
        read = {}
        for node in self.signature.graph.ordered():
            (result,) = evaluate(node, [arrays.get(x, x.data) for x in node.inputs])
            read[node.output.tap] = result + np.float32(self.error)
            arrays[node.output] = overrides.get(node.output.tap, read[node.output.tap])
        outputs = {name: arrays[value] for name, value in self.signature.output_values.items()}
        return Run(outputs, {tap: read[tap] for tap in taps})


@pytest.fixture
def abacus():
    register_device(device := Abacus())
    yield device
    del DEVICES["abacus"]


def model(folder, *steps):
    net = Net()
    return write_module(net.module(chain(net, net.input(3, 5), *steps)), folder / "m.tflite")


def test_what_it_objects_to_takes_the_usual_form_or_the_one_that_it_names(abacus, tmp_path):
    compiled = compile_file(model(tmp_path, ops.HardSwish(), ops.Abs()), device="abacus")
    assert set(compiled.operators) == {"ADD", "MUL", "NEG", "MAXIMUM"}
    report = compiled.report
    assert report["verification"]["status"] == "passed"
    assert report["verification"]["device_runtime"] == "beads"
    assert report["deployment"]["delegates"]["abacus"]["fallbacks"] == []
    log = (compiled.folder / "passes.log").read_text()
    assert "abs_by_maximum: rewrote: it has no sign bit" in log


@pytest.mark.parametrize(
    ("settings", "price", "operator"),
    [
        ({"device": "abacus"}, 5, "ADD"),
        ({"device": "abacus"}, 1, "MUL"),
        ({"device": "abacus", "knobs": {"double_by_adding": False}}, 5, "MUL"),
        ({"device": "abacus", "optimization": "portable"}, 5, "MUL"),
        ({}, 5, "MUL"),
    ],
)
def test_its_tuning_is_a_knob_and_is_kept_if_the_cost_falls(
    abacus, tmp_path, settings, price, operator
):
    abacus.operators["MUL"] = price
    assert list(compile_file(model(tmp_path, (ops.Mul(), 2)), **settings).operators) == [operator]


def test_a_node_without_a_form_is_named_with_the_reason(abacus, tmp_path):
    path = model(tmp_path, ops.Cos())
    message = refusal(path, "unsupported_operator", device="abacus").error.message
    assert "it has no such beads, at 'y0' (Sin)" in message

    abacus.falls_back = True
    delegates = compile_file(path, device="abacus").report["deployment"]["delegates"]
    (fallback,) = delegates["abacus"]["fallbacks"]
    assert (fallback["op"], fallback["reason"]) == ("SIN", "it has no such beads")


def test_a_file_that_is_wrong_there_fails_the_job(abacus, tmp_path):
    abacus.error = 0.1
    failed = refusal(model(tmp_path, ops.Neg()), "verification_failed", device="abacus")
    assert "the abacus program is wrong at 'y0'" in failed.error.message


def test_without_its_runtime_the_job_is_unverified(abacus, tmp_path):
    abacus.is_plugged_in = False
    failed = refusal(model(tmp_path, ops.Neg()), "unverified", device="abacus")
    assert "Install the package `abacus`" in failed.error.message


def test_the_quantizer_keeps_to_its_limits(abacus, tmp_path, monkeypatch):
    monkeypatch.setattr(abacus, "runner", lambda file: file.litert)
    abacus.falls_back, net = True, Net()
    module = net.module(net(ops.FullyConnected(), net.input(1, 64), net.weights(32, 64)))
    path = write_module(module, tmp_path / "dense.tflite")

    def most_scales(device):
        compiled = compile_file(path, device=device, quantization={"mode": "dynamic"})
        slots = litert.interpreter(compiled.model).get_tensor_details()
        return max(len(slot["quantization_parameters"]["scales"]) for slot in slots)

    assert (most_scales("cpu"), most_scales("abacus")) == (32, 1)


def test_a_device_that_is_not_registered_is_refused():
    with pytest.raises(CompileError, match="'cpu'"):
        parse_settings({"device": "abacus"})

"""Whole jobs for a microcontroller."""

import sys

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.devices.microcontroller import fitting, interpreter, objections, running
from compiler_core.errors import CompileError
from compiler_core.ir import DType, Quantization
from compiler_core.settings import parse_settings
from tests.helpers import litert, onnx_models
from tests.helpers.compiling import compile_file, normal, refusal
from tests.helpers.micro import ON_MICRO
from tests.helpers.nets import BATCH, Net, write_module
from tests.helpers.quantizing import noise, snr

INT8 = {"mode": "int8"}


def dense(folder, gains=1.0, after=()):
    net = Net()
    weights = net.constant(net.weights(16, 24).data * np.float32(gains))
    x = net(ops.FullyConnected(), net.input(BATCH, 24), weights)
    for op in after:
        x = net(op, x)
    module = net.module(x)
    return write_module(module, folder / "dense.tflite"), noise(module, 40)


def tensors(path):
    return [tensor for graph in litert.tables(path).subgraphs for tensor in graph.tensors]


def test_a_job_runs_its_file_in_tflite_micro(tmp_path):
    report = compile_file(dense(tmp_path, after=[ops.Gelu()])[0], **ON_MICRO).report
    assert report["verification"]["status"] == "passed"
    assert report["verification"]["device_runtime"].startswith("TFLite Micro")
    assert report["interface"][0]["inputs"][0]["shape"] == [1, 24]


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_file_that_is_wrong_there_never_succeeds(tmp_path, monkeypatch, is_quantized):
    net = Net()
    if is_quantized:
        x = net(
            ops.Quantize(DType.INT8), net.input(1, 4, 4, 2), quantization=Quantization((0.1,), (9,))
        )
        y = net(ops.SpaceToBatchND(), x, net.ints([2, 2]), net.ints([[1, 1], [0, 2]]))
    else:
        steps = net.constant(np.int8([[9, 9], [9, 9]]), Quantization((0.1, 1.0), (0, 0)))
        y = net(ops.Mul(), net.input(2, 2), net(ops.Dequantize(), steps))
    path = write_module(net.module(y), tmp_path / "trap.tflite")
    compile_file(path, optimization="none", **ON_MICRO)
    monkeypatch.setattr(objections, "_to_the_form", lambda node: ())
    failed = refusal(path, "verification_failed", optimization="none", **ON_MICRO)
    assert "the microcontroller program is wrong" in failed.error.message


def test_without_the_runtime_the_job_is_unverified(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite_micro.python.tflite_micro", None)
    for module in (fitting, running):
        monkeypatch.setattr(module, "TfliteMicro", interpreter.Interpreter)
    path = dense(tmp_path)[0]
    assert "`tflite-micro`" in refusal(path, "unverified", **ON_MICRO).error.message
    assert compile_file(path, allow_unverified=True, **ON_MICRO).model.exists()
    for needs_figures in ({"targets": ["c"]}, {"gates": {"max_arena_bytes": 10**6}}):
        refusal(path, "unverified", allow_unverified=True, **needs_figures, **ON_MICRO)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({**ON_MICRO, "quantization": {"mode": "dynamic"}}, "cannot run the quantization mode"),
        ({**ON_MICRO, "quantization": {"mode": "float16"}}, "'int8', 'int16x8'"),
        ({"gates": {"max_arena_bytes": 9}}, "needs the `device` 'microcontroller'"),
        ({"targets": ["c"], "device": "cpu"}, "needs the `device` 'microcontroller'"),
        ({"targets": ["c"], "c": {"prefix": "a b"}}, "prefix"),
    ],
)
def test_settings_that_do_not_suit_the_device_are_refused(settings, message):
    with pytest.raises(CompileError, match=message):
        parse_settings(settings)


def test_int8_leaves_nothing_in_float_unless_that_is_allowed(tmp_path):
    path, samples = dense(tmp_path, 0.1, [ops.Sin()])
    failed = refusal(path, "unsupported_operator", samples, quantization=INT8, **ON_MICRO)
    assert "Set `integer_only` to false" in failed.error.message
    mixed = compile_file(path, samples, quantization=INT8 | {"integer_only": False}, **ON_MICRO)
    assert mixed.operators == ["QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE", "SIN"]


@pytest.mark.parametrize("op", [ops.Gelu(), ops.Exp()], ids=str)
def test_an_int8_function_without_a_kernel_is_a_table(tmp_path, op):
    path, samples = dense(tmp_path, 0.05, [op])
    compiled = compile_file(path, samples, quantization=INT8, **ON_MICRO)
    assert compiled.operators[-4:] == ["CAST", "ADD", "GATHER", "DEQUANTIZE"]
    inputs = {"x0": samples["x0"][0]}
    assert snr(litert.run(path, inputs)["y0"], compiled.run(**inputs)["y0"]) > 30


def test_int8_leaves_nothing_in_int16_unless_that_is_allowed(tmp_path):
    net = Net()
    wide = net(ops.Add(), net.input(1, 64), 40.0)
    module = net.module(net(ops.Sub(), net(ops.Mul(), wide, wide), 1600.0))
    path, samples = write_module(module, tmp_path / "offset.tflite"), noise(module, 40)
    asked = INT8 | {"min_snr_db": 28}
    failed = refusal(path, "accuracy_not_met", samples, quantization=asked, **ON_MICRO)
    assert "set `allow_int16`" in failed.error.message
    compiled = compile_file(path, samples, quantization=asked | {"allow_int16": True}, **ON_MICRO)
    assert "int16" in {layer["precision"] for layer in compiled.report["quantization"]["layers"]}


@pytest.mark.parametrize(("uneven", "scales"), [(False, 1), (True, 16)])
def test_a_dense_layer_has_one_scale_where_the_budget_allows(tmp_path, uneven, scales):
    net, gains = Net(), np.float32([1] + [0.002 if uneven else 1] * 15)[:, None]
    x = net(ops.FullyConnected(), net.input(1, 24), net.weights(16, 24).data * gains)
    # A clamp hides the large row, so that the small ones matter.
    module = net.module(net(ops.Tanh(), net(ops.Mul(), net(ops.Relu6(), x), 0.3 / gains[1])))
    path = write_module(module, tmp_path / "dense.tflite")
    compiled = compile_file(path, noise(module, 40), quantization=INT8, **ON_MICRO)
    (weights,) = (t for t in tensors(compiled.model) if list(t.shape) == [16, 24])
    assert len(weights.quantization.scale) == scales


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_stays_a_loop_in_int8_too(tmp_path, operator, gates):
    inputs = {"x": normal(12, 1, 8)}
    weights = {"w": normal(1, gates * 32, 8) / 4, "r": normal(1, gates * 32, 32) / 8}
    text = onnx_models.call(operator, "x, w, r", hidden_size=32)
    path = onnx_models.saved(onnx_models.model(text, inputs, weights), tmp_path)
    in_float = compile_file(path, **ON_MICRO)
    in_int8 = compile_file(path, {"x": normal(20, 12, 1, 8)}, quantization=INT8, **ON_MICRO)
    for compiled in (in_float, in_int8):
        assert compiled.operators.count("WHILE") == 1 and len(compiled.operators) < 35
    assert compile_file(in_float.model, **ON_MICRO).operators.count("WHILE") == 1
    floats = [t.name for t in tensors(in_int8.model) if t.type == litert.schema.TensorType.FLOAT32]
    assert floats == [b"x", b"y"]
    assert in_int8.model.stat().st_size < in_float.model.stat().st_size
    assert snr(in_float.run(**inputs)["y"], in_int8.run(**inputs)["y"]) > 20

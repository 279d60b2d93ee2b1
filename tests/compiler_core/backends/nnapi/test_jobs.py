"""The NNAPI target in whole jobs."""

import numpy as np
import onnx
import pytest

from compiler_core import ops
from compiler_core.backends.nnapi.appenders import APPENDERS, elementwise, layers
from compiler_core.backends.nnapi.legalize.constants import _dense
from compiler_core.backends.tflite.schema import schema
from compiler_core.errors import CompileError
from compiler_core.ir import DType, Module, Quantization, Signature
from compiler_core.settings import parse_settings
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.nets import Net, write_module
from tests.helpers.nnapi import Bundle
from tests.helpers.nnapi.cases import IMAGE, QUANTIZED, Quantized

ONLY = {"targets": ["nnapi"]}


def saved(tmp_path, net, *outputs):
    return write_module(net.module(*outputs), tmp_path / "source.tflite")


@pytest.fixture
def classifier(tmp_path):
    net = Net()
    pooled = net(ops.MaxPool2D(window=(2, 2), padding=ops.Padding.SAME), net.linear("conv"))
    scores = net(ops.Mean((1, 2)), net(ops.Tanh(), net(ops.Mul(), pooled, net.scalar(0.1))))
    return saved(tmp_path, net, net(ops.Softmax(), scores))


@pytest.fixture
def quantized(tmp_path):
    q = Quantized(Net(), DType.INT8)
    x = QUANTIZED["conv"](q)
    return saved(tmp_path, q.net, q(ops.Mean((1, 2)), q(ops.Add(), x, x, scale=0.1), scale=0.05))


def test_both_targets_compute_the_same(classifier, link_flags, tmp_path):
    done = compile_file(classifier, targets=["tflite", "nnapi"])
    bundle = Bundle(done.folder / "nnapi.zip", tmp_path / "bundle").build(link_flags)
    x = normal(1, 6, 6, 3)
    assert_close(bundle.run({"x0": x})["y0"], done.run(x0=x)["y0"])
    assert bundle.manifest["batch_fixed_to_1"] == ["x0"]
    report = done.report["nnapi"]
    assert (report["subnets"], report["host_operators"], report["macs_share"]) == (1, [], 1)
    assert report["verification"]["status"] == "passed"


def test_nnapi_alone_takes_samples_of_any_batch(classifier):
    done = compile_file(classifier, {"0/x0": normal(3, 6, 6, 3)}, **ONLY)
    assert (done.folder / "nnapi.zip").exists() and not done.model.exists()
    (case,) = done.report["nnapi"]["verification"]["cases"]
    assert case["shapes"] == {"x0": [1, 6, 6, 3]}


@pytest.mark.parametrize("level", [29, 30])
def test_a_quantized_model_is_compared_operator_by_operator(quantized, level):
    shown = compile_file(quantized, nnapi={"api_level": level}, **ONLY).report["nnapi"]
    assert shown["verification"]["tensors"] == 3 and shown["verification"]["operator_steps"] <= 1


def test_hybrid_weights_become_floats(tmp_path):
    net = Net()
    weights = net.constant((normal(8, 32) * 30).astype(np.int8), Quantization((0.02,), (0,)))
    path = saved(tmp_path, net, net(ops.FullyConnected(), net.input(2, 32), weights))
    shown = compile_file(path, **ONLY).report["nnapi"]
    assert (shown["api_level"], shown["operations"]) == (29, 1)
    assert shown["verification"]["outputs"]["y0"] < 1e-5


def test_a_wrong_float_appender_fails_the_job(classifier, monkeypatch):
    monkeypatch.setitem(elementwise._UNARY, ops.Tanh, "LOGISTIC")
    failed = refusal(classifier, "verification_failed", allow_unverified=True, **ONLY)
    assert "the NNAPI program is wrong" in failed.error.message
    assert failed.report["verification"]["status"] == "failed"
    assert not (failed.folder / "nnapi.zip").exists()


def test_a_program_that_android_would_reject_fails_the_job(classifier, monkeypatch):
    monkeypatch.setitem(layers._PADDING, ops.Padding.SAME, 2)
    failed = refusal(classifier, "verification_failed", **ONLY)
    assert "does not run: MAX_POOL_2D" in failed.error.message


def test_two_steps_in_one_quantized_operator_fail_the_job(quantized, monkeypatch):
    def shifted(node, net):
        layers.convolution(node, net)
        bias = net.model.operands[net.model.operations[-1].inputs[2]]
        bias.value = bias.value + 600

    monkeypatch.setitem(APPENDERS, ops.Conv2D, shifted)
    failed = refusal(quantized, "verification_failed", **ONLY)
    assert "on identical inputs, Conv2D" in failed.error.message


def test_one_signature_is_chosen(tmp_path):
    signatures = []
    for key, op in (("up", ops.Exp()), ("down", ops.Tanh())):
        net = Net()
        net.graph.add_output("y", net(op, net.input(*IMAGE)))
        signatures.append(Signature.of(key, net.graph))
    path = write_module(Module(signatures), tmp_path / "source.tflite")
    assert compile_file(path, **ONLY).report["nnapi"]["other_signatures"] == ["down"]
    chosen = compile_file(path, nnapi={"signature": "down"}, **ONLY).report["nnapi"]
    assert (chosen["signature"], chosen["other_signatures"]) == ("down", ["up"])
    failed = refusal(path, "invalid_settings", nnapi={"signature": "dwon"}, **ONLY)
    assert "Did you mean 'down'" in failed.error.message


@pytest.mark.parametrize(
    "given",
    [
        {"api_level": 26},
        {"api_level": 32},
        {"prefix": "a; #include"},
        {"prefix": "net\n"},
        {"prefix": "../up"},
        {"api_level": 27, "relax_float16": True},
    ],
)
def test_bad_settings_are_refused(given):
    with pytest.raises(CompileError, match=r"settings\.nnapi"):
        parse_settings({"nnapi": given})


def test_block_sparse_weights_are_unpacked():
    def level(size=0, segments=None, indices=None):
        table = schema.DimensionMetadataT()
        table.format, table.denseSize = int(segments is not None), size
        table.arraySegments, table.arrayIndices = schema.Int32VectorT(), schema.Int32VectorT()
        table.arraySegments.values, table.arrayIndices.values = segments, indices
        return table

    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2], [1]
    sparsity.dimMetadata = [level(3), level(segments=[0, 2, 2, 3], indices=[0, 2, 1]), level(2)]
    dense = _dense(np.arange(1, 7), (3, 6), sparsity)
    assert dense.tolist() == [[1, 2, 0, 0, 3, 4], [0] * 6, [0, 0, 5, 6, 0, 0]]


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8", "int16x8"])
def test_a_channels_first_model_is_quantized_for_nnapi(mode, tmp_path):
    graph = onnx.parser.parse_graph("""
        net (float[batch, 8, 6, 6] x) => (float[batch, 16, 4, 4] y) {
            z = Conv(x, w)
            y = Sigmoid(z)
        }""")
    graph.initializer.append(onnx.numpy_helper.from_array(normal(16, 8, 3, 3) / 9, "w"))
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), tmp_path / "m.onnx"
    )
    samples = {"x": normal(16, 8, 6, 6)}
    done = compile_file(tmp_path / "m.onnx", samples, quantization={"mode": mode}, **ONLY)
    shown = done.report["nnapi"]
    assert (shown["verification"]["status"], shown["subnets"]) == ("passed", 1)
    assert shown["api_level"] == (30 if mode == "int8" else 29)

"""The mode int4, and tables in the modes that shrink weights."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType

from compiler_core import ops
from compiler_core.errors import CompileError
from compiler_core.ir import DType
from compiler_core.settings import parse_settings
from tests.helpers import litert
from tests.helpers.compiling import compile_file, normal, refusal
from tests.helpers.nets import BATCH, Net, write_module
from tests.helpers.quantizing import NO_BUDGET, noise, quantize, snr

INT4 = {"mode": "int4"}


def dense(net, x, depth, seed=0, **attributes):
    width = x.shape[-1]
    weights = normal(depth, width, seed=seed) / width**0.5
    return net(ops.FullyConnected(**attributes), x, weights, normal(depth) / 10)


def int4_buffers(path):
    tensors = (tensor for graph in litert.tables(path).subgraphs for tensor in graph.tensors)
    return {tensor.buffer for tensor in tensors if tensor.type == TensorType.INT4}


def test_a_job_makes_an_int4_file_that_xnnpack_runs(tmp_path):
    net = Net()
    x = dense(net, net.input(BATCH, 256), 256, activation=ops.Activation.RELU)
    model = write_module(net.module(dense(net, x, 128)), tmp_path / "float.tflite")
    result = compile_file(model, quantization=INT4 | {"min_snr_db": 10})
    report, inputs = result.report, {"x0": normal(16, 256)}
    assert report["quantization"]["mac_shares"] == {"int4": 1.0}
    assert report["deployment"]["delegates"]["xnnpack"]["fallbacks"] == []
    assert result.model.stat().st_size < 0.16 * model.stat().st_size
    assert snr(litert.run(model, inputs)["y0"], result.run(**inputs)["y0"]) > 16


def test_each_kind_of_layer(tmp_path):
    net = Net()
    x = net(ops.Conv2D(), net.input(BATCH, 6, 6, 8), normal(48, 3, 3, 8) / 8)
    relu = ops.Activation.RELU
    x = net(ops.Conv2D(activation=relu), x, normal(40, 1, 1, 48) / 7, normal(40))
    x = net(ops.Conv2D(), x, normal(64, 1, 1, 40) / 6)
    x = net(ops.Conv2D(stride=(2, 2)), x, normal(22, 1, 1, 64) / 8)
    module = net.module(net(ops.FullyConnected(), x, normal(16, 88) / 9))
    result = quantize(module, tmp_path, **INT4, **NO_BUDGET)
    assert result.precisions == ["int8", "int4", "int8", "int8", "int4"]
    assert "40 inputs" in result.report["layers"][2]["reason"]
    assert result.snr(noise(module)) > 17


def test_samples_let_errors_cancel(tmp_path):
    net = Net()
    module = net.module(dense(net, net.input(8, 128), 64))
    mixing = normal(128, 128) / np.arange(1, 129, dtype=np.float32)[:, None]
    samples, inputs = {"x0": normal(100, 8, 128) @ mixing}, {"x0": normal(8, 128) @ mixing}
    blind, calibrated = (
        quantize(module, tmp_path, s, **INT4, **NO_BUDGET) for s in (None, samples)
    )
    assert calibrated.report["samples"]["calibration"] == 70
    assert calibrated.snr(inputs) > blind.snr(inputs) + 6


def test_the_sensitive_layer_goes_to_int8(tmp_path):
    net = Net()
    x = net.input(BATCH, 128)
    quiet = net(ops.Mul(), dense(net, x, 64, seed=1), 0.02)
    module = net.module(net(ops.Add(), quiet, dense(net, net(ops.Tanh(), x), 64, seed=2)))
    result = quantize(module, tmp_path, **INT4, min_snr_db=30)
    layers = [layer for layer in result.report["layers"] if layer["op"] == "FullyConnected"]
    assert [layer["precision"] for layer in layers] == ["int4", "int8"]
    assert "sensitive" in layers[1]["reason"]
    assert result.snr(noise(module)) > 30
    with pytest.raises(CompileError, match="choose the mode 'float16'"):
        quantize(module, tmp_path, **INT4, min_snr_db=70)


def test_a_layer_in_int8_has_its_inputs_balanced(tmp_path):
    sizes, net = np.where(np.arange(64) % 16, 1, 30).astype(np.float32), Net()
    x = net(ops.Conv2D(), net.input(8, 2, 2, 8), normal(64, 1, 1, 8))
    x = net(ops.Mul(), net(ops.Tanh(), x), sizes)
    module = net.module(net(ops.Conv2D(), x, normal(64, 1, 1, 64) / sizes))
    samples, inputs = noise(module, 20), noise(module)
    balanced = quantize(module, tmp_path, samples, **INT4, min_snr_db=35)
    dynamic = quantize(module, tmp_path, samples, mode="dynamic", **NO_BUDGET)
    assert balanced.precisions[-1] == dynamic.precisions[-1] == "int8"
    assert balanced.snr(inputs) > dynamic.snr(inputs) + 10


def test_shared_weights_are_rounded_once(tmp_path):
    net = Net()
    module = net.module(dense(net, net(ops.Tanh(), dense(net, net.input(4, 64), 64)), 64))
    result = quantize(module, tmp_path, noise(module, 20), **INT4, **NO_BUDGET)
    assert result.precisions == ["int4", "int4"]
    assert len(int4_buffers(result.model)) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "GPU cannot run the quantization mode 'int4'"),
        ({"device": "microcontroller"}, "cannot run the quantization mode 'int4'"),
        ({"targets": ["tflite", "nnapi"]}, "NNAPI has no int4"),
    ],
)
def test_what_lacks_int4_is_refused(settings, message):
    with pytest.raises(CompileError, match=message):
        parse_settings(settings | {"quantization": INT4})


def test_an_old_runtime_is_refused(tmp_path):
    net = Net()
    model = write_module(net.module(dense(net, net.input(1, 64), 64)), tmp_path / "float.tflite")
    failed = refusal(model, "invalid_settings", quantization=INT4, min_runtime="2.17")
    assert "'int4' needs 2." in failed.error.message


@pytest.mark.parametrize(
    ("width", "settings", "lookup"),
    [
        (64, {"quantization": {"mode": "dynamic"}}, "EMBEDDING_LOOKUP"),
        (64, {"quantization": INT4}, "EMBEDDING_LOOKUP"),
        (64, {"quantization": {"mode": "dynamic"}, "min_runtime": "2.9"}, "GATHER"),
        (8, {"quantization": {"mode": "dynamic"}}, "GATHER"),
    ],
)
def test_a_table_is_never_expanded(tmp_path, width, settings, lookup):
    net, table = Net(), normal(4000, width)
    module = net.module(net(ops.Gather(), table, net.input(BATCH, 3, dtype=DType.INT32)))
    result = compile_file(write_module(module, tmp_path / "float.tflite"), **settings)
    assert lookup in result.operators
    tensors = litert.tables(result.model).subgraphs[0].tensors
    assert [t.type for t in tensors if np.prod(t.shape) == table.size] == [TensorType.INT8]
    indices = np.array([[0, 3999, 7], [7, 8, 9]], np.int32)
    assert snr(table[indices], result.run(x0=indices)["y0"]) > 35
    for bad in (-1, 4000):
        with pytest.raises(RuntimeError):
            result.run(x0=np.full_like(indices, bad))


@pytest.mark.parametrize(
    "settings",
    [
        {"quantization": INT4},
        pytest.param({"min_runtime": "2.9"}, marks=pytest.mark.slow),
        pytest.param({"device": "gpu"}, marks=pytest.mark.slow),
    ],
)
def test_a_tied_table_is_stored_once(tmp_path, settings):
    net, table = Net(), normal(400, 256)
    rows = net(ops.Tanh(), net(ops.Gather(), table, net.input(8, dtype=DType.INT32)))
    model = write_module(net.module(net(ops.FullyConnected(), rows, table)), tmp_path / "m.tflite")
    result = compile_file(model, **{"quantization": {"mode": "dynamic"}} | settings)
    assert result.model.stat().st_size < 1.2 * table.size


@pytest.mark.slow
def test_the_gpu_takes_a_looked_up_table(tmp_path):
    net = Net()
    rows = net(ops.Gather(), normal(300, 64), net.input(1, 8, dtype=DType.INT32))
    model = write_module(net.module(net(ops.Tanh(), rows)), tmp_path / "float.tflite")
    result = compile_file(model, quantization={"mode": "dynamic"}, device="gpu")
    assert "EMBEDDING_LOOKUP" in result.operators
    assert result.report["verification"]["status"] == "passed"


@pytest.mark.slow
def test_nnapi_takes_a_looked_up_table(tmp_path):
    net = Net()
    rows = net(ops.Gather(), normal(100, 64), net.input(1, 3, dtype=DType.INT32))
    model = write_module(net.module(net(ops.Tanh(), rows)), tmp_path / "float.tflite")
    result = compile_file(model, quantization={"mode": "dynamic"}, targets=["tflite", "nnapi"])
    assert "EMBEDDING_LOOKUP" in result.operators
    assert (result.folder / "nnapi.zip").exists()

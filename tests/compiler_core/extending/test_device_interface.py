"""What a device may ask of a model's interface: fixed shapes, and no int64."""

import numpy as np
import pytest

from compiler_core.devices.cpu.device import Cpu
from compiler_core.devices.registry import DEVICES, register_device
from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.onnx_models import model, saved


class Small(Cpu):
    name, title, tunings, integer_tunings = "small", "small CPU", (), ()
    needs_static_shapes, has_int64 = True, False


@pytest.fixture(autouse=True)
def small():
    register_device(Small())
    yield
    del DEVICES["small"]


def interface(compiled):
    (signature,) = compiled.report["interface"]
    tensors = signature["inputs"] + signature["outputs"]
    return {tensor["name"]: (tensor["dtype"], tensor["shape"]) for tensor in tensors}


def test_an_open_batch_becomes_1_and_samples_still_fit(tmp_path):
    path = saved(model("s = Shape(x) z = Relu(x) y = Reshape(z, s)", "float[N,3] x"), tmp_path)
    compiled = compile_file(path, {"x": normal(4, 3)}, device="small")
    assert interface(compiled) == {"x": ("float32", [1, 3]), "y": ("float32", [1, 3])}
    assert list(compiled.operators) == ["RELU"]
    assert "the open batch of 'x' is 1" in compiled.report["notes"][0]

    pinned = compile_file(path, device="small", input_shapes={"x": [2, 3]})
    assert interface(pinned)["y"] == ("float32", [2, 3]) and not pinned.report["notes"]


def test_other_open_sizes_must_be_given(tmp_path):
    path = saved(model("y = Relu(x)", "float[N,T,3] x"), tmp_path)
    message = refusal(path, "invalid_settings", device="small").error.message
    assert "'x' is [?, ?, 3]. Give their sizes in `input_shapes`" in message
    compiled = compile_file(path, device="small", input_shapes={"x": [None, 5, 3]})
    assert interface(compiled)["y"] == ("float32", [1, 5, 3])


def test_int64_becomes_int32_throughout(tmp_path):
    table = normal(9, 4)
    text = "i = Slice(x, one, end, one) y = Gather(table, i) best = ArgMax <axis = 2> (y)"
    constants = {"table": table, "one": [1], "end": [2**63 - 1]}
    path = saved(model(text, "int64[1,4] x", constants, outputs="y, best"), tmp_path)
    compiled = compile_file(path, device="small")
    assert compiled.report["verification"]["status"] == "passed"
    assert "are int32: 'x', 'best'" in compiled.report["notes"][0].replace(" and '", ", '")
    slots = litert.interpreter(compiled.model).get_tensor_details()
    assert np.int64 not in {slot["dtype"] for slot in slots}
    results = compiled.run(x=np.int32([[0, 8, 2, 5]]))
    assert_close(results["y"], table[None, [8, 2, 5]])
    assert_close(results["best"], np.int32(table[None, [8, 2, 5]].argmax(2, keepdims=True)))

    refusal(path, "invalid_samples", {"x": np.int64([[2**40, 1, 1, 1]])}, device="small")


@pytest.mark.parametrize(
    ("text", "number", "reason"),
    [
        ("y = Add(x, c)", 2**40, "does not fit into int32"),
        ("y = Mul(x, c)", 1_000_003, "multiplies by a large number"),
        ("p = Mul(x, x) y = Mod(p, c)", 97, "divides a product"),
    ],
)
def test_a_model_that_needs_64_bits_keeps_them(tmp_path, text, number, reason):
    path = saved(model(text, "int64[1,4] x", {"c": number}), tmp_path)
    compiled = compile_file(path, {"x": np.int64([[1, 2, 3, 2**20]])}, device="small")
    assert interface(compiled)["y"] == ("int64", [1, 4])
    assert reason in compiled.report["notes"][0]

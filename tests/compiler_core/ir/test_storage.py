"""Large constants live in files, and behave as they do in memory."""

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

from compiler_core.ir import Builder, DType, Graph, storage
from compiler_core.pipeline import compile_model

MIB = 2**20


def resident():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_an_array_on_disk_has_the_same_elements_and_layout(dtype, order):
    numbers = np.random.default_rng(0).integers(-8, 8, (3, 5, 7))
    array = numbers.astype(DType(dtype).numpy).transpose(order)

    first, second = storage.moved_to_disk(array), storage.moved_to_disk(array[::-1])

    np.testing.assert_array_equal(first.astype(int), numbers.transpose(order))
    np.testing.assert_array_equal(second.astype(int), numbers.transpose(order)[::-1])
    assert first.strides == array.strides
    assert second.flags.aligned


def test_many_large_constants_take_little_memory(monkeypatch):
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 8 * MIB)
    build, before = Builder(Graph()), resident()

    weights = [build.constant(np.full((1024, 1024), n, np.float32)) for n in range(40)]
    doubled = [build.constant(2 * value.data.T) for value in weights]

    assert resident() - before < 80 * MIB  # Of 320.
    assert [value.data[5, -1] for value in doubled] == list(range(0, 80, 2))


def test_a_view_of_a_mapped_file_is_not_copied_and_its_pages_are_given_back(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 0)
    np.ones(32 * MIB, np.uint8).tofile(tmp_path / "weights")
    content = storage.map_file(tmp_path / "weights")
    transposed = Builder(Graph()).constant(content.reshape(1024, -1).T).data
    assert np.may_share_memory(transposed, storage.map_file(tmp_path / "weights"))

    assert content.min() == 1
    after_reading = resident()
    storage.release_pages()

    assert after_reading - resident() > 24 * MIB
    assert content.max() == 1


def test_a_job_gives_the_same_file_with_its_weights_on_disk(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    shapes = {"w": (512, 256), "scale": (256,)}
    weights = [numpy_helper.from_array(random.random(s, np.float32), n) for n, s in shapes.items()]
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Mul", ["h", "scale"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (1, 512))
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (1, 256))
    graph = helper.make_graph(nodes, "dense", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, tmp_path / "m.onnx")

    compile_model(tmp_path / "m.onnx", tmp_path / "in_memory")
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 0)
    compile_model(tmp_path / "m.onnx", tmp_path / "on_disk")

    first, second = (tmp_path / name / "model.tflite" for name in ("in_memory", "on_disk"))
    assert first.read_bytes() == second.read_bytes()

"""Types narrower than a byte, and scales in blocks, from the IR through LiteRT and back."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from compiler_core import ops
from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.importers.tflite.parsing import parse_tflite
from compiler_core.importers.tflite.reader import read_module
from compiler_core.ir import (
    Blocks,
    Builder,
    DType,
    Graph,
    Module,
    Quantization,
    Signature,
    TensorType,
    packing,
)
from compiler_core.ir.costs import peak_memory
from compiler_core.pipeline import compile_model
from compiler_core.uploads.limits import Limits


def write(path, op, weights, quantization=None, input_shape=None):
    graph = Graph()
    build = Builder(graph)
    inputs = [graph.add_input("x", TensorType(DType.FLOAT32, input_shape))] if input_shape else []
    graph.add_output("y", build(op, *inputs, build.constant(weights, quantization)))
    write_tflite(Module([Signature.of("main", graph)]), path)
    return path


def run(path, **inputs):
    return Interpreter(str(path)).get_signature_runner()(**inputs)["y"]


def read_weights(path):
    (node,) = read_module(parse_tflite(path, Limits()), {}, lambda: True).nodes()
    return next(value for value in node.inputs if value.data is not None)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("int2", 4), ("int4", 8), ("uint4", 8), ("float8_e5m2", 15), ("bfloat16", 30), ("int64", 120)],
)
def test_memory_is_counted_in_bits(dtype, size):
    graph = Graph()
    graph.add_input("x", TensorType(DType(dtype), (3, 5)))
    assert peak_memory(graph) == size


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("int2", -2, 2), ("int4", -8, 8), ("uint4", 0, 16), ("bfloat16", -99, 99)],
)
def test_litert_reads_the_numbers_that_were_written(tmp_path, monkeypatch, dtype, low, high):
    monkeypatch.setattr(packing, "_PIECE_BYTES", 1)
    numbers = np.random.default_rng(0).integers(low, high, (7, 9)).T
    weights = numbers.astype(DType(dtype).numpy)
    path = write(tmp_path / "m.tflite", ops.Cast(DType.FLOAT32), weights)

    np.testing.assert_array_equal(run(path), numbers)
    read = read_weights(path)
    assert read.dtype == dtype
    np.testing.assert_array_equal(read.data.astype(np.int64), numbers)


def test_blockwise_weights_stay_blockwise_through_a_job(tmp_path):
    random = np.random.default_rng(0)
    steps = random.integers(-8, 8, (16, 128))
    scales = (2.0 ** random.integers(-6, 0, (16, 4))).astype(np.float16)
    quantization = Quantization.blockwise(Blocks(32, scales), axis=1)
    weights = steps.astype(DType.INT4.numpy)
    source = write(tmp_path / "m.tflite", ops.FullyConnected(), weights, quantization, (2, 128))

    compile_model(source, tmp_path / "out")

    x = random.uniform(-1, 1, (2, 128)).astype(np.float32)
    expected = x @ (steps * scales.repeat(32, axis=1)).T
    for path in (source, tmp_path / "out/model.tflite"):
        # The kernel rounds its input to 8 bits.
        np.testing.assert_allclose(run(path, x=x), expected, atol=0.01 * abs(expected).max())
        read = read_weights(path)
        assert read.type == TensorType(DType.INT4, (16, 128), quantization)
        np.testing.assert_array_equal(read.data.astype(np.int64), steps)
        assert path.stat().st_size < steps.size


def test_blocks_are_equal_by_their_numbers():
    scales, zeros = np.arange(6, dtype=np.float16).reshape(2, 3), np.zeros((2, 3), np.int8)
    assert len({Blocks(32, scales), Blocks(32, np.asfortranarray(scales))}) == 1
    others = [Blocks(16, scales), Blocks(32, scales[::-1]), Blocks(32, scales, zeros)]
    assert Blocks(32, scales) not in others

"""Dtypes, ranks and sizes that LiteRT's kernels lack, against the operators' NumPy meaning."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType
from tests.helpers import litert
from tests.helpers.compiling import assert_close, normal
from tests.helpers.nets import BATCH, Net, write_module


def check(folder, op, *arrays, constants=(), is_open=False):
    net = Net()
    shapes = [(BATCH, *array.shape[1:]) if is_open else array.shape for array in arrays]
    inputs = [net.input(*s, dtype=DType.of(a.dtype)) for s, a in zip(shapes, arrays, strict=True)]
    outputs = net.node(op, [*inputs, *constants]).outputs
    path = write_module(net.module(*outputs), folder / "model.tflite")
    with np.errstate(over="ignore"):
        results = op.evaluate(*arrays, *constants)
    for xnnpack in (False, True):
        actual = litert.run(path, {f"x{n}": a for n, a in enumerate(arrays)}, xnnpack=xnnpack)
        for n, expected in enumerate(results if isinstance(results, list) else [results]):
            expected = np.asarray(expected).astype(outputs[n].dtype.numpy)
            if expected.dtype.kind == "f":
                assert_close(actual[f"y{n}"], expected)
            else:
                np.testing.assert_array_equal(actual[f"y{n}"], expected, strict=True)


def integers(dtype, seed=0):
    """Of every magnitude that the dtype has, and never 0."""
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    whole = random.integers(limits.min + 1, limits.max, (40, 40), dtype)
    numbers = whole >> random.integers(0, limits.bits - 1, whole.shape, dtype)
    return np.where(numbers == 0, 3, numbers)


def names(op):
    return getattr(op, "name", None)


INTEGERS = ["int8", "uint8", "int16", "uint16", "uint32", "int64"]
BINARY = ops.Add, ops.Sub, ops.Mul, ops.Div, ops.FloorDiv, ops.FloorMod, ops.Maximum, ops.Less
UNARY = ops.Abs(), ops.Sign(), ops.Square(), ops.Relu6(), ops.Sum((1,)), ops.ArgMin(1)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("op", [*(k() for k in BINARY), ops.NotEqual(), ops.Pack()], ids=names)
def test_two_integers(tmp_path, op, dtype):
    check(tmp_path, op, integers(dtype), integers(dtype, seed=1))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("op", [*UNARY, ops.Unpack(0, 40)], ids=names)
def test_one_integer(tmp_path, op, dtype):
    check(tmp_path, op, integers(dtype))


def test_int64_powers(tmp_path):
    bases, exponents = np.array([3, -2, 7, 0, -1, -1, 0]), np.array([39, 61, 0, 64, 100, 101, 0])
    check(tmp_path, ops.Pow(), bases, exponents)


def test_integer_matrices(tmp_path):
    a, b = integers("int16").astype(np.int64), integers("int16", seed=1).astype(np.int64)
    check(tmp_path, ops.BatchMatMul(adj_y=True), a, b)


@pytest.mark.parametrize("op", [ops.Split(1, 2), ops.Pack(1)], ids=names)
def test_bools(tmp_path, op):
    check(tmp_path, op, normal(3, 4) > 0)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("op", "count"),
    [
        (ops.Concat(3), 2),
        (ops.Split(2, 2), 1),
        (ops.Mean((1, 4)), 1),
        (ops.Softmax(), 1),
        (ops.BatchMatMul(adj_x=True), 2),
        (ops.Pad(), 1),
    ],
    ids=names,
)
def test_seven_axes(tmp_path, op, count, is_open):
    arrays = [normal(2, 3, 2, 1, 2, 3, 4, seed=seed) for seed in range(count)]
    margins = np.array([[0, 0], [1, 0], [0, 0], [0, 2], [0, 0], [0, 0], [1, 1]], np.int32)
    constants = [margins] if isinstance(op, ops.Pad) else []
    check(tmp_path, op, *arrays, constants=constants, is_open=is_open)


def test_atan2_broadcasts(tmp_path):
    check(tmp_path, ops.Atan2(), normal(3, 1), normal(4))


@pytest.mark.parametrize("is_open", [False, True])
def test_an_empty_slice(tmp_path, is_open):
    bounds = [np.array(bound, np.int32) for bound in ([0, 0], [0, 0], [1, 1])]
    net = Net()
    x = net.input(BATCH if is_open else 2, 3)
    empty = net(ops.StridedSlice(begin_mask=1, end_mask=1), x, *bounds)
    path = write_module(net.module(net(ops.Concat(1), empty, x)), tmp_path / "model.tflite")
    assert_close(litert.run(path, {"x0": normal(2, 3)}, xnnpack=True)["y0"], normal(2, 3))


@pytest.mark.parametrize(
    ("channels", "multiplier", "parts"), [(4832, 1, 1), (4833, 1, 2), (3300, 3, 3)]
)
def test_a_wide_depthwise_convolution(tmp_path, channels, multiplier, parts):
    net, x = Net(), normal(1, 1, 2, channels)
    weights, bias = net.weights(1, 1, 2, channels * multiplier), net.weights(channels * multiplier)
    y = net(ops.DepthwiseConv2D(), net.input(*x.shape), weights, bias)
    path = write_module(net.module(y), tmp_path / "model.tflite")
    assert litert.operators(path).count("DEPTHWISE_CONV_2D") == parts  # Or it would never return.
    expected = (x.repeat(multiplier, 3) * weights.data).sum(2, keepdims=True) + bias.data
    assert_close(litert.run(path, {"x0": x}, xnnpack=False)["y0"], expected)

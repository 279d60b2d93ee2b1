"""Every operator that is said to have an integer kernel, run in one."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.errors import CompileError
from compiler_core.ir import DType
from compiler_core.quantize import spec
from tests.helpers import litert
from tests.helpers.nets import BATCH, LINEAR_KINDS, Net
from tests.helpers.quantizing import NO_BUDGET, noise, quantize

BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]
UNARY = [ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1, ops.Logistic, ops.Tanh, ops.HardSwish]
UNARY += [ops.Gelu, ops.Elu, ops.Abs, ops.Exp, ops.Softmax, ops.LogSoftmax, ops.L2Normalization]
BINARY = [ops.Add, ops.Sub, ops.Mul, ops.SquaredDifference, ops.Maximum, ops.Minimum]


def every_operator():
    net = Net()
    x, other = net.input(1, 4, 4, 4), net.input(1, 4, 4, 4)
    wider = net(ops.Mul(), other, net.scalar(2))
    ints, blocks, none = net.ints, net.ints([2, 2]), net.ints([[0, 0], [0, 0]])
    positive = net(ops.Add(), net(ops.Abs(), x), net.scalar(1))
    batched = net(ops.SpaceToBatchND(), x, blocks, none)
    return net.module(
        *(net(op(), x) for op in [*UNARY, ops.Identity]),
        *(net(op(), x, b) for op in BINARY for b in (wider, net.weights(4))),
        *(net(op((1, 2)), x) for op in (ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin)),
        *(net(op(window=(2, 2)), x) for op in (ops.MaxPool2D, ops.AveragePool2D)),
        *(net(op(), x, ints([8, 8])) for op in (ops.ResizeBilinear, ops.ResizeNearestNeighbor)),
        *(net(op(2), x) for op in (ops.SpaceToDepth, ops.DepthToSpace)),
        *(net(op(1), x, wider, net(ops.Logistic(), x)) for op in (ops.Concat, ops.Pack)),
        *(net.linear(kind, bias) for kind in LINEAR_KINDS for bias in (True, False)),
        net(ops.Conv2D(), x, net.weights(4, 1, 1, 2)),
        net(ops.BatchMatMul(), x, wider),
        net(ops.BatchMatMul(adj_y=True), x, net.weights(3, 4)),
        net(ops.LeakyRelu(0.2), x),
        net(ops.Prelu(), x, net.weights(1, 1, 4)),
        net(ops.Rsqrt(), positive),
        net(ops.Pad(), x, ints(BORDER)),
        net(ops.PadV2(), x, ints(BORDER), net.scalar(5)),
        net(ops.MirrorPad(ops.Mirror.REFLECT), x, ints(BORDER)),
        net(ops.Reshape(), x, ints([8, 8])),
        net(ops.ExpandDims(1), net(ops.Squeeze((0,)), x)),
        net(ops.Transpose((0, 3, 1, 2)), x),
        net(ops.Tile(), x, ints([1, 2, 1, 1])),
        net(ops.BroadcastTo(), x, ints([2, 4, 4, 4])),
        net(ops.Reverse((1,)), x),
        net(ops.Slice(), x, ints([0, 1, 1, 0]), ints([1, 2, 2, 4])),
        net(ops.StridedSlice(), x, ints([0, 0, 0, 0]), ints([1, 4, 4, 4]), ints([1, 2, 1, 1])),
        net(ops.DynamicUpdateSlice(), x, net.input(1, 2, 4, 4), ints([0, 1, 0, 0])),
        net(ops.Gather(1), x, ints([3, 0])),
        net(ops.GatherNd(), x, ints([[0, 2], [0, 1]])),
        net(ops.BatchToSpaceND(), batched, blocks, none),
        *net.node(ops.Split(3, 2), [x]).outputs,
        *net.node(ops.SplitV(3, 2), [x, ints([1, 3])]).outputs,
        *net.node(ops.Unpack(1, 4), [x]).outputs,
    )


def test_the_net_has_every_operator():
    net = Net()
    node = net(ops.Identity(), net.input(1)).producer
    tested = {type(node.op) for node in every_operator().nodes()} | {ops.ArgMax, ops.ArgMin}
    for op in ops.concrete_ops():
        node.op = ops.Cast(DType.INT32) if op is ops.Cast else object.__new__(op)
        assert op in tested or not spec.has_kernel(node, DType.INT8), op


@pytest.mark.parametrize(("mode", "least"), [("int8", 15), ("int16x8", 22)])
def test_every_operator(tmp_path, mode, least):
    module = every_operator()
    samples = noise(module, 20)
    result = quantize(module, tmp_path, samples, mode=mode, integer_only=True, **NO_BUDGET)
    assert "float32" not in result.precisions
    inputs = {name: 0.7 * array[0] for name, array in samples.items()}
    want = litert.run(result.exact, inputs)
    for xnnpack in (False, True):
        got = litert.run(result.model, inputs, xnnpack=xnnpack)
        for name, value in module.signatures[0].output_values.items():
            error = np.square(got[name] - want[name]).sum() / np.square(want[name]).sum()
            assert error < 10 ** (-least / 10), (value.op, xnnpack, error)


@pytest.mark.parametrize("op", [ops.ArgMax, ops.ArgMin])
def test_an_index_is_judged_by_agreement(tmp_path, op):
    net = Net()
    module = net.module(net(op(1), net.linear("dense")))
    result = quantize(module, tmp_path, noise(module, 40), mode="int8", integer_only=True)
    assert result.operators[-2:] == ["FULLY_CONNECTED", op.builtin.name]
    assert result.report["outputs"][0]["top1_agreement"] > 0.85


def test_a_shared_bias_gets_a_scale_for_each_use_and_weights_are_stored_once(tmp_path):
    net = Net()
    weights, bias, x = net.weights(64, 64), net.weights(64), net.input(BATCH, 64)
    first = net(ops.FullyConnected(), x, weights, bias)
    module = net.module(net(ops.FullyConnected(), first, weights, bias))
    result = quantize(module, tmp_path, noise(module, 40), mode="int8")
    assert result.snr(noise(module)) > 28
    sizes = [buffer.data.size for buffer in litert.tables(result.model).buffers[1:]]
    assert sizes.count(64 * 64) == 1


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_a_bias_far_larger_than_its_weights_does_not_overflow(tmp_path, mode):
    net = Net()
    weights = net.weights(4, 5).data * np.float32([[1], [1e-12], [0], [1]])
    module = net.module(net(ops.FullyConnected(), net.input(BATCH, 5), weights, net.weights(4)))
    result = quantize(module, tmp_path, noise(module, 40), mode=mode, **NO_BUDGET)
    assert result.snr(noise(module), part=(..., slice(1, 3))) > 25


def test_a_tensor_that_is_always_zero(tmp_path):
    net = Net()
    x = net.linear("dense")
    dead = net(ops.Add(ops.Activation.RELU), x, net.scalar(-1000))
    module = net.module(net(ops.Add(), net(ops.Mul(), dead, x), x))
    assert quantize(module, tmp_path, noise(module, 40), mode="int8").snr(noise(module)) > 25


def test_an_operator_without_a_kernel_stays_in_float(tmp_path):
    net = Net()
    waves = net(ops.Sin(), net(ops.Mul(), net.linear("dense"), net.scalar(0.2)))
    module = net.module(net(ops.FullyConnected(), waves, net.weights(3, 4)))
    result = quantize(module, tmp_path, noise(module, 60), mode="int8")
    assert result.precisions == ["int8", "int8", "float32", "int8"]
    assert "no integer kernel" in result.report["layers"][2]["reason"]
    assert result.snr(noise(module)) > 20


def test_arithmetic_on_shapes_stays_exact(tmp_path):
    net = Net()
    y = net.linear("dense")
    sizes = net(ops.Mul(), net(ops.Cast(DType.FLOAT32), net(ops.Shape(), y)), net.scalar(3))
    module = net.module(y, sizes)
    result = quantize(module, tmp_path, noise(module, 20), mode="int8")
    assert litert.run(result.model, noise(module))["y1"].tolist() == [48, 12]


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net(ops.Div(), x, net.scalar(6)),
        lambda net, x: net(ops.Div(ops.Activation.RELU), x, net.weights(4)),
        lambda net, x: net(ops.Neg(), x),
        lambda net, x: net(ops.Square(), x),
        lambda net, x: net(ops.Pow(), x, net.scalar(3)),
        lambda net, x: net(ops.Div(), x, net(ops.Sqrt(), net(ops.Add(), x, net.scalar(3)))),
    ],
)
def test_arithmetic_that_is_a_product_does_not_block_integer_only(tmp_path, build):
    net = Net()
    module = net.module(build(net, net(ops.Tanh(), net.input(BATCH, 4))))
    result = quantize(module, tmp_path, noise(module, 60), mode="int8", integer_only=True)
    assert set(result.precisions) == {"int8"} and result.snr(noise(module)) > 28


def test_a_division_by_zero_is_no_product(tmp_path):
    net = Net()
    module = net.module(net(ops.Div(), net.input(BATCH, 2), np.float32([2, 0])))
    with pytest.raises(CompileError, match=r"`integer_only` cannot be met.*Div"):
        quantize(module, tmp_path, noise(module, 20), mode="int8", integer_only=True)

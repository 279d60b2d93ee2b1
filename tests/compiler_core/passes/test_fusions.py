import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, Quantization
from tests.helpers.nets import BATCH, LINEAR_KINDS, Net
from tests.helpers.rewrites import ADD, DIV, MUL, SUB, chain

FUSING = {ops.Add: "fuse_bias_add", ops.Sub: "fuse_bias_add"}
FUSING |= dict.fromkeys((ops.Mul, ops.Div), "fuse_binary_into_preceding")
RELU = ops.Activation.RELU


@pytest.mark.parametrize("kind", LINEAR_KINDS)
@pytest.mark.parametrize("op", FUSING)
@pytest.mark.parametrize(("shape", "bias"), [((), True), ((4,), False), ((1, 4), True)])
def test_a_constant_folds_into_the_layer(kind, op, shape, bias):
    net = Net()
    y = net(op(RELU), net.linear(kind, bias), net.weights(*shape))
    (node,) = net.optimize(FUSING[op], y).nodes
    assert node.op.activation is RELU


@pytest.mark.parametrize("kind", LINEAR_KINDS)
@pytest.mark.parametrize("op", [ops.Add, ops.Sub, ops.Mul])
def test_the_constant_may_come_first(kind, op):
    net = Net()
    assert len(net.optimize(FUSING[op], net(op(), net.weights(4), net.linear(kind))).nodes) == 1


def one_channel(net):
    return net(ops.FullyConnected(), net.input(BATCH, 5), net.weights(1, 5))


def open_bias(net):
    return net(ops.FullyConnected(), net.input(BATCH, 5), net.weights(4, 5), net.input(4))


@pytest.mark.parametrize("op", [ops.Add, ops.Mul])
@pytest.mark.parametrize(
    ("layer", "shape", "reason"),
    [
        (lambda net: net.linear(activation=RELU), (4,), "an activation lies between"),
        (lambda net: net.linear(), (4, 1), "axis other than the channels"),
        (lambda net: net.linear("dense"), (1, 1, 4), "widens"),
        (one_channel, (4,), "widens"),
        (open_bias, (4,), "bias is not a float32 constant"),
    ],
)
def test_guards_of_both_fusions(op, layer, shape, reason):
    net = Net()
    result = net.optimize(FUSING[op], net(op(), layer(net), net.weights(*shape)))
    assert not result.changed and reason in result.reasons


@pytest.mark.parametrize("op", [ops.Add, ops.Mul, ops.Maximum])
def test_a_result_that_is_also_an_output_stays(op):
    net = Net()
    y = net.linear()
    result = net.optimize(FUSING.get(op, "fuse_relu"), y, net(op(), y, net.scalar(0)))
    assert not result.changed and "also used elsewhere" in result.reasons


@pytest.mark.parametrize("op", [ops.Add, ops.Mul, ops.Relu])
def test_quantized_layers_stay(op):
    net, scale = Net(), Quantization((0.5,), (0,))
    x = net.input(2, 3, dtype=DType.INT8, quantization=scale)
    y = net(ops.FullyConnected(), x, net.constant(np.int8([[1, -2, 3]]), scale))
    constants = [] if op is ops.Relu else [net.constant(np.int8(3), scale)]
    result = net.optimize(FUSING.get(op, "fuse_relu"), net(op(), y, *constants))
    assert not result.changed and "int8" in result.reasons


def test_a_constant_over_the_result_is_not_linear():
    net = Net()
    result = net.optimize(FUSING[ops.Div], net(ops.Div(), net.weights(4), net.linear()))
    assert not result.changed and "not linear" in result.reasons


def test_a_division_by_zero_stays_out_of_the_weights():
    net = Net()
    y = net(ops.Div(), net.linear(), np.float32([1, 0, 2, 3]))
    assert "not be finite" in net.optimize(FUSING[ops.Div], y).reasons


def test_weights_that_are_computed_cannot_be_scaled_but_take_a_bias():
    net = Net()
    y = net(ops.FullyConnected(), net.input(2, 5), net.input(4, 5))
    y = net(ops.Sub(), net.weights(4), net(ops.Add(), y, net.weights(4)))
    result = net.optimize("fuse_bias_add", y)
    assert result.ops == ["FullyConnected", "Sub"] and "weights are not" in result.reasons


@pytest.mark.parametrize(("width", "fused"), [(8, True), (2048, False)])
def test_shared_weights_are_copied_only_if_small(width, fused):
    net = Net()
    weights = net.weights(4, width)
    layers = [net(ops.FullyConnected(), net.input(1, width), weights) for _ in range(2)]
    result = net.optimize(FUSING[ops.Mul], *(net(ops.Mul(), y, net.weights(4)) for y in layers))
    assert ("Mul" not in result.ops) == fused == ("would grow the file" not in result.reasons)


def clamped(net, y, steps):
    for step in steps:
        y = net(step[0](), y, net.scalar(step[1])) if isinstance(step, tuple) else net(step(), y)
    return y


@pytest.mark.parametrize(
    "layer",
    [
        *(lambda net, kind=kind: net.linear(kind) for kind in LINEAR_KINDS),
        lambda net: net(ops.AveragePool2D(window=(1, 2)), net.input(1, 4, 4, 2)),
        lambda net: net(ops.Mul(), net.input(BATCH, 9), net.input(9)),
    ],
)
@pytest.mark.parametrize(
    ("steps", "activation"),
    [
        ([ops.Relu], "RELU"),
        ([ops.Relu6, ops.Relu], "RELU6"),
        ([(ops.Maximum, 0), (ops.Minimum, 6)], "RELU6"),
        ([(ops.Minimum, 1), (ops.Maximum, -1)], "RELU_N1_TO_1"),
    ],
)
def test_clamps_fuse(layer, steps, activation):
    net = Net()
    (node,) = net.optimize("fuse_relu", clamped(net, layer(net), steps)).nodes
    assert node.op.activation.name == activation


@pytest.mark.parametrize(
    "steps", [[(ops.Maximum, 0.5)], [ops.Relu, ops.ReluN1To1], [(ops.Minimum, 6)]]
)
def test_other_ranges_do_not_fuse(steps):
    net = Net()
    result = net.optimize("fuse_relu", clamped(net, net.linear(), steps))
    assert len(result.nodes) == 2 and "no fused activation for the range" in result.reasons


def test_a_bound_that_adds_an_axis_is_no_clamp():
    net = Net()
    y = net(ops.Maximum(), net.linear("dense"), np.zeros((1, 1, 1), np.float32))
    assert not net.optimize("fuse_relu", y).changed


def gate(net, x, factor=0.5**0.5, one=1):
    return net(ops.Add(), net.scalar(one), net(ops.Erf(), net(ops.Mul(), x, net.scalar(factor))))


@pytest.mark.parametrize(
    "spelling",
    [
        lambda n, x: n(ops.Mul(), n(ops.Mul(), n.scalar(0.5), x), gate(n, x)),
        lambda n, x: n(ops.Mul(), x, chain(n, x, (DIV, 2**0.5), ops.Erf(), (MUL, 0.5), (ADD, 0.5))),
        lambda n, x: n(
            MUL, x, n(SUB, n.scalar(0.5), chain(n, x, (DIV, -(2**0.5)), ops.Erf(), (DIV, 2)))
        ),
        lambda n, x: n(ops.Mul(), x, n(ops.Div(), gate(n, x), n.scalar(2))),
        lambda n, x: n(ops.Mul(), n(ops.Mul(), gate(n, x), x), n.scalar(0.5)),
        lambda n, x: n(
            ops.Mul(),
            n(ops.Div(), x, n.scalar(2)),
            n(ops.Erfc(), n(ops.Div(), x, n.scalar(-(2**0.5)))),
        ),
    ],
)
def test_gelu_is_recognised(spelling):
    net = Net()
    assert net.optimize("fuse_gelu", spelling(net, net.input(BATCH, 40))).ops == ["Gelu"]


def test_a_stretched_gelu_keeps_its_factors():
    net = Net()
    x = net.input(40)
    assert net.optimize("fuse_gelu", net(ops.Mul(), x, gate(net, x, -0.3))).ops == [
        "Mul",
        "Gelu",
        "Mul",
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda n, x: n(ops.Mul(), x, gate(n, x, one=2)),
        lambda n, x: n(ops.Mul(), n.input(40), gate(n, x)),
        lambda n, x: n(ops.Mul(RELU), x, gate(n, x)),
        lambda n, x: n(MUL, x, n(ops.ReluN1To1(), gate(n, x))),
        lambda n, x: n(MUL, x, chain(n, x, ops.Erfc(), (ADD, 1))),
    ],
)
def test_what_is_not_gelu_stays(spelling):
    net = Net()
    assert not net.optimize("fuse_gelu", spelling(net, net.input(40))).changed


@pytest.mark.parametrize(("shape", "adjoint"), [((BATCH, 5), False), ((BATCH, 2, 5), True)])
def test_a_matmul_with_a_constant_becomes_a_dense_layer(shape, adjoint):
    net = Net()
    weights = net.weights(4, 5) if adjoint else net.weights(5, 4)
    y = net(ops.BatchMatMul(adj_y=adjoint), net.input(*shape), weights)
    assert net.optimize("convert_matmul_to_fully_connected", y).ops == ["FullyConnected"]


@pytest.mark.parametrize(
    ("op", "shape", "reason"),
    [(ops.BatchMatMul(adj_x=True), (5, 4), "transposed"), (ops.BatchMatMul(), (2, 5, 4), "batch")],
)
def test_other_matmuls_stay(op, shape, reason):
    net = Net()
    y = net(op, net.input(5, 5), net.weights(*shape))
    assert reason in net.optimize("convert_matmul_to_fully_connected", y).reasons

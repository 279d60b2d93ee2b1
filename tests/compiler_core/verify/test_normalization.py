import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import Symbol
from compiler_core.verify.inputs.normalization import input_normalizations
from tests.helpers.nets import BATCH, Net, run_module

MEAN, STD = np.float32([5e4, 0.3, -40]), np.float32([3e4, 0.2, 11])


def standardized(net, x):
    return net(ops.Div(), net(ops.Sub(), x, MEAN), STD)


def batch_norm(net):
    scale = net(ops.Rsqrt(), net.constant(STD**2))
    shift = net(ops.Mul(), net.constant(-MEAN), scale)
    return net(ops.Add(), shift, net(ops.Mul(), net.input(BATCH, 3), scale))


def rescaled_image(net):
    x = net(ops.Mul(), net.input(BATCH, 3, Symbol.named("height"), 4), net.scalar(1 / 255))
    return standardized(net, net(ops.Transpose((0, 2, 3, 1)), x))


def joined(net):
    return standardized(net, net(ops.Concat(1), net.input(BATCH, 2), net.input(BATCH, 1)))


def split(net):
    first, second = net.node(ops.Split(1, 2), [net.input(BATCH, 6)]).outputs
    return net(ops.Concat(1), second, standardized(net, first))


def flattened(net):
    return standardized(net, net(ops.Reshape(), net.input(BATCH, 3, 1), net.ints([-1, 3])))


@pytest.mark.parametrize("build", [batch_norm, rescaled_image, joined, split, flattened])
def test_inputs_in_the_found_range_come_out_standardized(build):
    net = Net()
    module = net.module(build(net))
    inputs = {}
    for value, found in input_normalizations(net.graph).items():
        shape = [dim if isinstance(dim, int) else 40 for dim in value.shape]
        signs = np.where(np.arange(40) % 2, np.float32(1), np.float32(-1))
        inputs[value.name] = found.denormalize(np.broadcast_to(signs, shape[::-1]).T)
    result = run_module(module, inputs)["y0"]
    np.testing.assert_allclose(result.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(result.std(0), 1, atol=1e-4)


def test_a_feature_that_is_multiplied_by_zero_gets_the_standard_range():
    net = Net()
    net.module(net(ops.Mul(), net(ops.Sub(), net.scalar(7), net.input(1, 2)), np.float32([0, 4])))
    (found,) = input_normalizations(net.graph).values()
    assert found.centre.tolist() == [7, 7] and found.spread.tolist() == [1, 0.25]


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: standardized(net, net(ops.Log(), x)),
        lambda net, x: net(ops.Mul(), standardized(net, x), x),
        lambda net, x: net(ops.Add(), x, net.weights(2, 1, 3)),
        lambda net, x: net(ops.Transpose((1, 0)), x),
    ],
)
def test_other_beginnings_say_nothing(build):
    net = Net()
    net.module(build(net, net.input(BATCH, 3)))
    assert not input_normalizations(net.graph)

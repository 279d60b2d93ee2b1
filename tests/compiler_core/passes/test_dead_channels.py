import numpy as np
import pytest
import tensorflow as tf

from compiler_core import ops
from tests.helpers.compiling import compile_file, normal
from tests.helpers.nets import BATCH, Net
from tests.helpers.rewrites import ADD, RELU, SAME, check
from tests.helpers.tf_models import save_graph

PASS = "remove_dead_channels"


def faded(n, x, biases=(-1.0, 0.7), scale=1e-25, side=3):
    """A layer of six channels, of which 1 and 4 have only `scale` times their weights."""
    is_image = x.rank == 4
    weights = n.weights(6, *[side, side] * is_image, x.shape[-1]).data.copy()
    bias = n.weights(6).data.copy()
    weights[[1, 4]] *= np.float32(scale)
    bias[[1, 4]] = biases
    return n((ops.Conv2D if is_image else ops.FullyConnected)(activation=RELU), x, weights, bias)


def image(n):
    return n.input(BATCH, 9, 9, 3)


def conv(n, x, side=1, **attributes):
    return n(ops.Conv2D(**attributes), x, n.weights(5, side, side, x.shape[3]), n.weights(5))


def depthwise(n, x, depth=6, **attributes):
    op = ops.DepthwiseConv2D(activation=ops.Activation.RELU6, **attributes)
    return n(op, x, n.weights(1, 3, 3, depth), n.weights(depth))


def dense(n, x):
    return n(ops.FullyConnected(), x, n.weights(5, x.shape[-1]))


def pad(n, x, channels=0):
    return n(ops.Pad(), x, n.ints([[0, 0], [1, 0], [0, 1], [channels, 0]]))


def depth_left(net, *outputs):
    return net.optimize(PASS, *outputs).nodes[0].output.shape[-1]


# Beside zeros, the channel that is a positive constant is an image of the border, and stays.
@pytest.mark.parametrize(
    ("after", "depth"),
    [
        (lambda n, x: conv(n, x, padding=SAME), 4),
        (lambda n, x: conv(n, x, 3), 4),
        (lambda n, x: conv(n, x, 3, padding=SAME), 5),
        (lambda n, x: conv(n, pad(n, x), 3), 5),
        (lambda n, x: conv(n, depthwise(n, x)), 4),
        (lambda n, x: conv(n, depthwise(n, x, padding=SAME)), 5),
        (lambda n, x: conv(n, n(ops.MaxPool2D(window=(3, 3), padding=SAME), x)), 4),
        (lambda n, x: conv(n, n(ops.AveragePool2D(window=(3, 3), padding=SAME), x)), 4),
        (lambda n, x: conv(n, n(ops.ResizeBilinear(), x, n.ints([9, 11]))), 4),
        (lambda n, x: conv(n, n(ops.Relu0To1(), depthwise(n, x))), 4),
        (lambda n, x: dense(n, n(ops.Mean((1, 2)), x)), 4),
    ],
)
def test_constant_channels_move_into_the_next_bias(after, depth):
    net = Net()
    assert depth_left(net, after(net, faded(net, image(net)))) == depth


def test_every_reader_loses_them_and_has_a_say():
    net = Net()
    x = faded(net, image(net), scale=0)
    assert depth_left(net, conv(net, x), conv(net, x, 3, padding=SAME)) == 5


def test_one_channel_of_a_wholly_dead_layer_stays():
    net = Net()
    x = net(ops.FullyConnected(), net.input(2, 3), np.zeros((6, 3), np.float32), net.weights(6))
    assert depth_left(net, dense(net, x)) == 1


def made_up_for(n):
    weights = n.weights(5, 6).data.copy()
    weights[2, [1, 4]] *= np.float32(1e25)
    return n(ops.FullyConnected(), faded(n, n.input(BATCH, 3), biases=(0, 0)), weights)


def only_reader_of_an_input(n):
    """That input may be in units that make its numbers huge."""
    weights = n.weights(6, 3).data * np.float32([1, 1, 0])
    weights[1] = [0, 0, 1e-20]
    return dense(n, n(ops.FullyConnected(activation=RELU), n.input(BATCH, 3), weights))


def beside_a_mask(n):
    weights = n.weights(6, 3).data.copy()
    weights[0] *= np.float32(1e12)
    x = n(ops.FullyConnected(activation=ops.Activation.RELU6), n.input(BATCH, 3), weights)
    return dense(n, x)


def grouped(n):
    weights = n.weights(6, 1, 1, 1).data * np.float32([1, 0, 1, 1, 1, 1]).reshape(6, 1, 1, 1)
    return conv(n, n(ops.Conv2D(), image(n), weights, n.weights(6)))


def far_away(n):
    x = faded(n, image(n))
    for _ in range(40):
        x = n(ops.Relu6(), x)
    return conv(n, x)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: conv(n, faded(n, image(n), scale=1e-9)), None),
        (beside_a_mask, None),
        (made_up_for, "matter"),
        (only_reader_of_an_input, "matter"),
        (lambda n: faded(n, image(n)), "an output"),
        (lambda n: conv(n, n(ADD, faded(n, image(n)), n.input(1, 7, 7, 6))), "needs all"),
        (lambda n: conv(n, pad(n, faded(n, image(n)), channels=1)), "needs all"),
        (lambda n: dense(n, n(ops.Mean((3,)), faded(n, image(n)))), "needs all"),
        (lambda n: n(ops.FullyConnected(), n.input(2, 6), faded(n, n.input(4, 3))), "needs all"),
        (lambda n: n(ops.FullyConnected(), faded(n, n.input(4, 3)), n.input(2, 6)), "constant"),
        (lambda n: conv(n, depthwise(n, faded(n, image(n)), 12)), "in groups"),
        (grouped, "it is grouped"),
        (far_away, "too many"),
    ],
)
def test_channels_that_stay(build, outcome):
    check(PASS, build, outcome)


@pytest.mark.parametrize(("scale", "outcome"), [(0, ["FullyConnected"] * 2), (1e-25, "too long")])
def test_huge_layers_lose_only_what_is_exactly_zero(scale, outcome):
    def build(n):
        weights = n.weights(1300, 1300).data.copy()
        weights[7] *= np.float32(scale)
        x = n(ops.FullyConnected(activation=RELU), n.input(1, 1300), weights)
        return n(ops.FullyConnected(), x, n.weights(1300, 1300))

    check(PASS, build, outcome)


def test_the_narrowed_layers_are_still_compared_with_the_source(tmp_path):
    kernel = normal(3, 3, 3, 6) * np.float32([1, 0, 1, 1, 1e-30, 1])

    def network(x):
        hidden = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "VALID") + normal(6), "hidden")
        return tf.nn.conv2d(hidden, normal(1, 1, 6, 2), 1, "VALID")

    compiled = compile_file(save_graph(tmp_path, network, (1, 8, 8, 3)))
    assert compiled.report["rewrites"][PASS] == 1
    assert compiled.finding["inner_tensors"]["hidden"] < 1e-5

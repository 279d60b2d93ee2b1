import numpy as np
import pytest

from compiler_core import ops
from compiler_core.quantize.centering import centred, off_centre_layers
from compiler_core.quantize.journal import Journal
from tests.helpers.nets import BATCH, Net, run_module
from tests.helpers.quantizing import NO_BUDGET, calibrated, noise, quantize, snr

SAME = ops.Padding.SAME
OFFSETS = np.float32([9, -9, 8, -7])


def padded(net, x, channels=0):
    return net(ops.Pad(), x, net.ints([[0, 0], [1, 1], [1, 1], [channels, 0]]))


READERS = {
    "pointwise": lambda n, x: n(ops.Conv2D(padding=SAME), x, n.weights(3, 1, 1, 4)),
    "valid": lambda n, x: n(ops.DepthwiseConv2D(), x, n.weights(1, 3, 3, 4), n.weights(4)),
    "dense": lambda n, x: n(ops.FullyConnected(keep_num_dims=True), x, n.weights(3, 4)),
    "same": lambda n, x: n(ops.DepthwiseConv2D(padding=SAME), x, n.weights(1, 3, 3, 4)),
    "pad": lambda n, x: n(ops.Conv2D(), padded(n, x), n.weights(3, 3, 3, 4), n.weights(3)),
}


def lopsided(*readers, offsets=OFFSETS, **attributes):
    """Two channels lie above 0, and two below."""
    net = Net()
    x = net(ops.Conv2D(**attributes), net.input(BATCH, 8, 8, 3), net.weights(4, 1, 1, 3), offsets)
    return net.module(*(reader(net, x) for reader in readers))


@pytest.mark.parametrize(
    ("readers", "is_shifted"),
    [
        (["pointwise"], True),
        (["valid", "dense"], True),
        (["same"], False),
        (["pad"], False),
        (["pointwise", "same"], False),
    ],
)
def test_channels_are_shifted_unless_padding_would_show_it(tmp_path, readers, is_shifted):
    module = lopsided(*(READERS[name] for name in readers))
    calibration, _ = calibrated(module, tmp_path)
    moves = off_centre_layers(calibration, set())
    (move,) = moves.values()
    assert move.shifts.all() == is_shifted
    assert move.signs.tolist() == ([1] * 4 if is_shifted else [1, -1, 1, -1])
    inputs, result = noise(module), centred(calibration.module, moves, Journal())
    for name, expected in run_module(module, inputs).items():
        assert snr(expected, run_module(result, inputs)[name]) > 90


def test_a_reader_may_be_centred_itself(tmp_path):
    module = lopsided(lambda n, x: READERS["pointwise"](n, READERS["valid"](n, x)))
    calibration, _ = calibrated(module, tmp_path)
    moves = off_centre_layers(calibration, set())
    inputs, result = noise(module), centred(calibration.module, moves, Journal())
    assert len(moves) == 2
    assert snr(run_module(module, inputs)["y0"], run_module(result, inputs)["y0"]) > 90


def test_centering_lowers_the_error(tmp_path):
    def difference(net, x):
        weights = np.float32([[1, 1, 0, 0], [0, 0, 1, 1]]).reshape(2, 1, 1, 4)
        return net(ops.Conv2D(), x, weights)

    module = lopsided(difference, offsets=4 * OFFSETS)
    result = quantize(module, tmp_path, noise(module, 60), mode="int8", **NO_BUDGET)
    assert result.report["techniques"]["equalization"]["gain_db"] > 4
    assert "centering" in {event["pass"] for event in result.log.events}


@pytest.mark.parametrize(
    "module",
    [
        lopsided(READERS["pointwise"], activation=ops.Activation.RELU),
        lopsided(READERS["pointwise"], offsets=0 * OFFSETS),
        lopsided(READERS["pointwise"], lambda n, x: x),
        lopsided(READERS["pointwise"], lambda n, x: n(ops.Tanh(), x)),
        lopsided(lambda n, x: n(ops.Conv2D(), x, n.weights(2, 1, 1, 2))),
        lopsided(lambda n, x: n(ops.DepthwiseConv2D(), x, n.weights(1, 1, 1, 8))),
        lopsided(lambda n, x: n(ops.Conv2D(), padded(n, x, 1), n.weights(2, 1, 1, 5))),
    ],
    ids=["activation", "centred", "output", "no layer", "grouped", "multiplier", "more channels"],
)
def test_centering_declines(tmp_path, module):
    assert not off_centre_layers(calibrated(module, tmp_path)[0], set())


@pytest.mark.parametrize("position", [0, 1])
def test_a_frozen_layer_is_not_moved(tmp_path, position):
    calibration, _ = calibrated(lopsided(READERS["pointwise"]), tmp_path)
    layer = list(calibration.module.nodes())[position]
    assert not off_centre_layers(calibration, {layer.output.tap})

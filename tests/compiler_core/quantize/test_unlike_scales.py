"""Models whose inputs or outputs have units of their own, judged value by value."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.devices.knobs import enabled_passes
from compiler_core.errors import CompileError
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from tests.helpers import litert
from tests.helpers.nets import BATCH, Net
from tests.helpers.quantizing import noise, quantize, snr

RELU = ops.Activation.RELU
# The mean and the deviation of 32 features.
UNLIKE = np.tile(np.float32([[5e4, 40, 0.3, 2e7], [3e4, 12, 0.2, 1e7]]), 8)
FAR = np.tile(np.float32([[200], [2]]), 32)


def dense(net, x, width, activation=ops.Activation.NONE, scales=1, means=0):
    weights = net.weights(width, x.shape[-1]).data / np.float32(x.shape[-1] ** 0.5)
    scales = np.broadcast_to(np.float32(scales), width)
    bias = net.weights(width).data * scales / 4 + np.float32(means)
    return net(ops.FullyConnected(activation=activation), x, weights * scales[:, None], bias)


def subtracted(net, x, mean, deviation):
    return dense(net, net(ops.Div(), net(ops.Sub(), x, mean), deviation), 64, RELU)


def batch_normed(net, x, mean, deviation):
    x = net(ops.Add(), net(ops.Mul(), x, 1 / deviation), -mean / deviation)
    return dense(net, x, 64, RELU)


def clipped_first(net, x, mean, deviation):
    return subtracted(net, net(ops.Maximum(), x, net.scalar(-1e9)), mean, deviation)


def folded(net, x, mean, deviation):
    weights = net.weights(64, 32).data / deviation / 6
    return net(ops.FullyConnected(activation=RELU), x, weights, -weights @ mean)


def features(statistics, *shape, seed):
    standard = np.random.default_rng(seed).normal(size=(*shape, statistics.shape[1]))
    return {"x0": np.float32(statistics[0] + statistics[1] * standard)}


def worst_column(result, inputs):
    columns = litert.run(result.exact, inputs)["y0"].shape[-1]
    return min(result.snr(inputs, part=(..., column)) for column in range(columns))


def compiled(imported, tmp_path, samples=None, **settings):
    module = imported.clone()
    run_rules(module, enabled_passes({}), PassLog())
    return quantize(module, tmp_path, samples, imported=imported, **settings)


@pytest.mark.parametrize("statistics", [UNLIKE, FAR], ids=["unlike", "far"])
@pytest.mark.parametrize("first", [subtracted, batch_normed, clipped_first, folded])
@pytest.mark.parametrize(("mode", "least"), [("dynamic", 28), ("float16", 50), ("int8", 22)])
def test_features_with_units(tmp_path, mode, least, first, statistics):
    net = Net()
    x = dense(net, first(net, net.input(BATCH, 32), *statistics), 64, RELU)
    samples = features(statistics, 100, 1, seed=1) if mode == "int8" else None
    result = compiled(net.module(dense(net, x, 3)), tmp_path, samples, mode=mode)
    assert worst_column(result, features(statistics, 200, seed=2)) > least
    has_unknown_offset = first is folded and statistics is FAR and samples is None
    assert result.report["mac_shares"].get("float32", 0) < (0.4 if has_unknown_offset else 0.05)


@pytest.mark.parametrize("first", [subtracted, folded])
def test_the_reported_ratio_is_that_on_real_inputs(tmp_path, first):
    net = Net()
    x = dense(net, first(net, net.input(BATCH, 32), *UNLIKE), 64, RELU)
    result = compiled(net.module(net(ops.Tanh(), dense(net, x, 3))), tmp_path, mode="dynamic")
    real = result.snr(features(UNLIKE, 200, seed=2))
    assert result.report["outputs"][0]["snr_db"] == pytest.approx(real, abs=4)


def test_a_bias_as_large_as_the_weights_is_no_offset(tmp_path):
    net = Net()
    # As in a classifier of digits, the border's weights were never trained.
    weights = net.weights(10, 128).data * np.float32(np.repeat([1e-3, 8], [16, 112]))
    bias = 10 * net.weights(10).data
    module = net.module(net(ops.FullyConnected(), net.input(BATCH, 128), weights, bias))
    result = quantize(module, tmp_path, mode="dynamic")
    assert result.report["int8_mac_share"] == 1 and result.snr(noise(module)) > 35


def test_a_folded_rescaling_sets_the_range_of_generated_inputs(tmp_path):
    """Near 0 the biases are all of the signal, and the rounding would seem free."""
    net = Net()
    x = dense(net, net(ops.Mul(), net.input(BATCH, 32), net.scalar(1e-4)), 64, RELU)
    result = compiled(net.module(dense(net, x, 3)), tmp_path, mode="dynamic")
    real = result.snr({"x0": 1e4 * noise(net.module())["x0"]})
    assert "MUL" not in result.operators
    assert result.report["outputs"][0]["snr_db"] == pytest.approx(real, abs=5)


@pytest.mark.parametrize("mode", ["dynamic", "float16"])
def test_the_constants_of_a_wide_normalization_are_not_rounded(tmp_path, mode):
    net, statistics = Net(), np.tile(UNLIKE, 32) / np.float32(1000)
    module = net.module(subtracted(net, net.input(BATCH, 1024), *statistics))
    result = compiled(module, tmp_path, mode=mode)
    assert result.precisions[:2] == ["float32"] * 2 and not result.report["lifted"]
    assert result.snr(features(statistics, 20, seed=2)) > 30


@pytest.mark.parametrize("padding", list(ops.Padding))
def test_a_normalization_folded_into_a_convolution(tmp_path, padding):
    net, statistics = Net(), UNLIKE[:, :4]
    weights = net.weights(32, 3, 3, 4).data / statistics[1]
    module = net.module(net(ops.Conv2D(padding=padding), net.input(BATCH, 5, 5, 4), weights))
    result = quantize(module, tmp_path, features(statistics, 20, 1, 5, 5, seed=1), mode="dynamic")
    assert result.snr(features(statistics, 4, 5, 5, seed=2)) > 32
    assert result.report["int8_mac_share"] == 1


@pytest.mark.parametrize(
    ("scales", "means"),
    [(np.repeat([1000, 1], [4, 20]), 0), (np.geomspace(1000, 1, 24), 0), (1, 1000)],
    ids=["two kinds", "a continuum", "an offset"],
)
def test_a_regression_keeps_each_value_and_its_layers_in_int8(tmp_path, scales, means):
    net = Net()
    x = dense(net, net.input(BATCH, 8), 32, RELU)
    module = net.module(dense(net, x, 24, scales=scales, means=means))
    result = quantize(module, tmp_path, noise(module, 100), mode="int8")
    want, got = (litert.run(file, noise(module))["y0"] for file in (result.exact, result.model))
    assert min(map(snr, want.T - means, got.T - means)) > 22
    assert result.report["int8_mac_share"] == 1


def test_values_that_an_int8_output_cannot_hold_fail_the_job(tmp_path):
    net = Net()
    module = net.module(dense(net, net.input(BATCH, 8), 12, scales=np.repeat([1000, 1], [4, 8])))
    with pytest.raises(CompileError, match=r"indices .* of axis 1.*`io_type`"):
        quantize(module, tmp_path, noise(module, 100), mode="int8", io_type="int8")

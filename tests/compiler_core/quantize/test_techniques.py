import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType
from compiler_core.quantize.equalize import equalized, uneven_regions
from compiler_core.quantize.integer import IntegerScheme
from compiler_core.quantize.journal import Journal
from compiler_core.quantize.parameters import Techniques
from compiler_core.quantize.statistics import Spread
from compiler_core.quantize.visibility import visible_bounds
from compiler_core.reporting.passlog import PassLog
from tests.helpers.nets import BATCH, Net, run_module
from tests.helpers.quantizing import NO_BUDGET, calibrated, noise, quantize, snr

GAINS = np.float32([60, 1, 0.7, 2])
ACTIVATIONS = {
    "relu": lambda net, x: net(ops.Relu(), x),
    "hard_swish": lambda net, x: net(ops.HardSwish(), x),
    "swish": lambda net, x: net(ops.Mul(), x, net(ops.Logistic(), x)),
    "residual": lambda net, x: net(ops.Add(), x, net(ops.LeakyRelu(0.1), x)),
    "excitation": lambda net, x: net(ops.Mul(), x, gate_on(net, net(ops.Mean((1, 2), True), x))),
}


def gate_on(net, pooled):
    return net(ops.Logistic(), net(ops.Conv2D(), pooled, net.weights(4, 1, 1, 4).data / GAINS))


def uneven(between, gains=GAINS, also_output=False):
    """One channel is far louder than the rest, and the next layer turns it down again."""
    net = Net()
    weights = net.weights(4, 1, 1, 3).data * gains.reshape(4, 1, 1, 1) / 2
    x = between(net, net(ops.Conv2D(), net.input(BATCH, 8, 8, 3), weights, net.weights(4)))
    y = net(ops.DepthwiseConv2D(), x, net.weights(1, 3, 3, 4).data / gains, net.weights(4))
    return net.module(y, *[x][:also_output])


def is_equalized(module, tmp_path):
    calibration, _ = calibrated(module, tmp_path)
    regions = uneven_regions(calibration, set(), ())
    result = equalized(calibration.module, regions, Journal())
    inputs = noise(module)
    assert snr(run_module(module, inputs)["y0"], run_module(result, inputs)["y0"]) > 90
    return bool(regions)


def closing_gate(net, x):
    """Shuts the loud channel nearly, so that it is the quiet one afterwards."""
    pooled, weights = net(ops.Mean((1, 2), True), x), net.weights(4, 1, 1, 4).data / GAINS / 4
    gate = net(ops.Logistic(), net(ops.Conv2D(), pooled, weights, np.float32([-5, 2, 2, 2])))
    return net(ops.Mul(), gate, x)


def test_a_gate_that_shuts_a_loud_channel_parts_two_regions(tmp_path):
    module = uneven(closing_gate)
    calibration, _ = calibrated(module, tmp_path)
    before, after = uneven_regions(calibration, set(), ())
    assert before.gated_images and after.gated_results
    assert before.factors[1:].argmax() == 0 and after.factors[1:].argmin() == 0
    inputs = noise(module)
    for regions in ([before], [after], [before, after]):
        result = equalized(calibration.module, regions, Journal())
        assert snr(run_module(module, inputs)["y0"], run_module(result, inputs)["y0"]) > 90


def test_a_float_product_gets_back_the_factors_of_its_gate(tmp_path):
    net = Net()
    x = net.input(BATCH, 8, 8, 4)
    weights = net.weights(4, 1, 1, 4).data * GAINS.reshape(4, 1, 1, 1)
    gate = net(ops.Conv2D(), net(ops.Mean((1, 2), True), x), weights)
    image = net(ops.Conv2D(), x, weights)
    last = net.weights(1, 3, 3, 4).data / GAINS**2
    module = net.module(net(ops.DepthwiseConv2D(), net(ops.Mul(), image, gate), last))
    calibration, _ = calibrated(module, tmp_path)
    in_float = [node for node in calibration.module.nodes() if isinstance(node.op, ops.Mul)]
    regions = uneven_regions(calibration, set(), in_float)
    assert any(r.exits for r in regions) and any(r.gated_images for r in regions)
    inputs, result = noise(module), equalized(calibration.module, regions, Journal())
    assert snr(run_module(module, inputs)["y0"], run_module(result, inputs)["y0"]) > 90


def test_a_3d_convolution_has_its_input_channels_on_another_axis(tmp_path):
    net = Net()
    weights = net.weights(4, 3).data * GAINS[:, None]
    x = net(ops.FullyConnected(keep_num_dims=True), net.input(BATCH, 4, 4, 4, 3), weights)
    module = net.module(net(ops.Conv3D(), x, net.weights(2, 2, 2, 4, 4).data / GAINS[:, None]))
    assert not is_equalized(module, tmp_path)
    result = quantize(module, tmp_path, noise(module, 30), mode="int8", **NO_BUDGET)
    assert result.precisions[-1] == "float32" and result.snr(noise(module)) > 20


@pytest.mark.parametrize("between", ACTIVATIONS)
def test_equalization_keeps_the_function_and_lowers_the_error(tmp_path, between):
    module = uneven(ACTIVATIONS[between])
    assert is_equalized(module, tmp_path)
    result = quantize(module, tmp_path, noise(module, 60), mode="int8", **NO_BUDGET)
    finding = result.report["techniques"]["equalization"]
    assert finding["kept"] and finding["gain_db"] > 8
    assert set(result.precisions) == {"int8"} and result.snr(noise(module)) > 24


@pytest.mark.parametrize("between", [ACTIVATIONS["swish"], closing_gate])
def test_the_log_says_why_equalization_adds_a_layer(tmp_path, between):
    calibration, _ = calibrated(uneven(between), tmp_path)
    journal, log = Journal(), PassLog()
    equalized(calibration.module, uneven_regions(calibration, set(), ()), journal)
    journal.write_to(log)
    (growth,) = (event for event in log.events if len(event["after"]) > len(event["before"]))
    assert "evened out" in growth["reason"]


def test_equalization_leaves_a_clamp_where_channels_reach_it(tmp_path):
    assert is_equalized(uneven(lambda net, x: net(ops.Relu6(), x), GAINS / 20), tmp_path)


@pytest.mark.parametrize(
    "module",
    [
        uneven(lambda net, x: net(ops.Tanh(), x)),
        uneven(lambda net, x: net(ops.Add(), x, net.scalar(1))),
        uneven(lambda net, x: net(ops.Mul(), x, x)),
        uneven(lambda net, x: net(ops.Reverse((3,)), x)),
        uneven(ACTIVATIONS["relu"], also_output=True),
        uneven(ACTIVATIONS["swish"], np.ones(4, np.float32)),
    ],
    ids=["tanh", "offset", "square", "mixes", "output", "even already"],
)
def test_equalization_declines(tmp_path, module):
    assert not is_equalized(module, tmp_path)


@pytest.mark.parametrize(
    ("consumer", "expected"),
    [
        (lambda net, x: net(ops.Relu6(), net(ops.Add(), x, net.scalar(3))), (-3, 3)),
        (lambda net, x: net(ops.Logistic(), net(ops.Mul(), x, net.scalar(2))), (-4, 4)),
        (lambda net, x: net(ops.Relu(), net(ops.Mul(), x, net.scalar(-2))), (-np.inf, np.inf)),
        (ACTIVATIONS["swish"], (-8, np.inf)),
        (ACTIVATIONS["hard_swish"], (-3, np.inf)),
        (lambda net, x: net(ops.Add(), x, net(ops.Relu(), x)), (-np.inf, np.inf)),
    ],
)
def test_what_a_consumer_sees(consumer, expected):
    net = Net()
    module = net.module(consumer(net, x := net.input(4)))
    assert tuple(np.ravel(b)[0] for b in visible_bounds(module.graphs[0])[x]) == expected


def test_a_range_drops_a_thin_tail_but_not_a_pile_at_the_edge():
    def chosen(array, op):
        spread = Spread((net := Net())(op, net.input(1000, 1)), (-np.inf, np.inf))
        for part in array.astype(np.float32).reshape(-1, 1000, 1):
            spread.add(part, random)
        return spread.least_error_range(0.25)

    random = np.random.default_rng(0)
    tailed = random.exponential(size=400_000)
    assert 6 < chosen(tailed, ops.Relu())[1] < 0.9 * tailed.max()
    assert chosen(np.minimum(tailed, 6), ops.Relu6()) == (0, 6)


def test_a_channel_that_few_samples_drive_gets_more_room():
    net = Net()
    spread, random = Spread(net.input(1, 2), (-np.inf, np.inf)), np.random.default_rng(0)
    for index in range(16):
        spread.add(np.float32([[4, 4 if index < 4 else 0]]), random)
    np.testing.assert_allclose(spread.expected_extremes, [[0, 0], [4, 8]])


def loud_but_unheard(net, last):
    """Under a swish, with a first channel that the layer after it hardly reads."""
    weights = net.weights(4, 1, 1, 3).data * GAINS.reshape(4, 1, 1, 1) / 2
    x = ACTIVATIONS["swish"](net, net(ops.Conv2D(), net.input(BATCH, 16, 16, 3), weights))
    return net.module(last(x))


def test_a_loud_channel_that_counts_for_little_is_clipped(tmp_path):
    net = Net()
    weights = net.weights(2, 1, 1, 4).data / np.float32([3000, 1, 1, 1])
    module = loud_but_unheard(net, lambda x: net(ops.Conv2D(), x, weights))
    assert gain_from("range_clipping", module, tmp_path, noise(module, 90)["x0"][:, 0]) > 6


def test_channels_count_alike_before_an_operator_that_mixes_them_in_other_ways(tmp_path):
    net = Net()
    module = loud_but_unheard(net, lambda x: net(ops.Transpose((0, 3, 1, 2)), x))
    calibration, _ = calibrated(module, tmp_path)
    (transpose,) = (n for n in calibration.module.nodes() if isinstance(n.op, ops.Transpose))
    assert transpose.inputs[0].tap not in calibration.sensitivities


def test_a_scalar_has_no_channels(tmp_path):
    net = Net()
    x = net(ops.Conv2D(), net.input(1, 8, 8, 3), net.weights(4, 1, 1, 3))
    level = net(ops.Logistic(), net(ops.Mean((0, 1, 2, 3)), x))
    module = net.module(net(ops.Conv2D(), net(ops.Mul(), x, level), net.weights(2, 1, 1, 4)))
    assert quantize(module, tmp_path, noise(module, 30), mode="int8").snr(noise(module)) > 20


def gain_from(technique, module, tmp_path, samples):
    calibration, rules = calibrated(module, tmp_path, {"x0": samples[:-32, None]})
    inputs, results = {"x0": samples[-32:]}, []
    for wanted in (True, False):
        built = IntegerScheme(calibration, rules, Techniques(**{technique: wanted})).build([])
        assert {n.output.dtype for n in built.nodes() if isinstance(n.op, ops.Linear)} == {
            DType.INT8
        }
        results.append(snr(run_module(module, inputs)["y0"], run_module(built, inputs)["y0"]))
    return results[0] - results[1]


@pytest.mark.parametrize(
    ("op", "technique"),
    [(ops.Conv2D, "bias_correction"), (ops.DepthwiseConv2D, "depthwise_bias_correction")],
)
def test_bias_correction_restores_what_rounds_to_zero(tmp_path, op, technique):
    net = Net()
    weights = np.abs(net.weights(1, 3, 3, 8).data) * np.float32([0.001] + [1] * 7)
    module = net.module(
        net(
            op(),
            net.input(BATCH, 6, 6, 8),
            weights,
            np.zeros(1 if op is ops.Conv2D else 8, np.float32),
        )
    )
    samples = np.random.default_rng(0).uniform(0.1, 0.2, (90, 6, 6, 8)).astype(np.float32)
    samples[..., 0] *= 1000
    assert gain_from(technique, module, tmp_path, samples) > 10


def test_error_aware_rounding_uses_correlated_inputs(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    weights = net.weights(8, 1, 1, 200).data.copy()
    weights[..., 0] = 60  # It makes the steps coarse, and never meets a signal.
    module = net.module(net(ops.Conv2D(), net.input(BATCH, 4, 4, 200), weights))
    samples = (random.normal(size=(90, 4, 4, 3)) @ random.normal(size=(3, 200))).astype(np.float32)
    samples[..., 0] = 0
    assert gain_from("error_aware_rounding", module, tmp_path, samples) > 8

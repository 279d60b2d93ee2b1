"""Precisions and factors that follow from a model's structure, and from the device's costs."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.devices.cpu.xnnpack import observe
from compiler_core.devices.registry import DEVICES
from compiler_core.errors import CompileError
from compiler_core.ir import DType, Origin
from compiler_core.quantize.gates import best_in_time, count_to_save_most
from tests.compiler_core.quantize.test_budget import layer
from tests.compiler_core.quantize.test_techniques import is_equalized
from tests.helpers.nets import BATCH, Net
from tests.helpers.quantizing import NO_BUDGET, noise, quantize

CPU = DEVICES["cpu"]
WIDTH, HEADS = 32, 2
OUTLIERS = np.float32([40] + [1] * (WIDTH - 1))


def dense(net, x, width, by_input=1, by_output=1):
    weights = net.weights(width, x.shape[-1]).data / np.float32(x.shape[-1] ** 0.5)
    weights = weights * np.float32(by_input) * np.float32(by_output).reshape(-1, 1)
    bias = net.weights(width).data * np.float32(by_output) / 4
    return net(ops.FullyConnected(keep_num_dims=True), x, weights, bias)


def norm(net, x):
    power = net(ops.Mean((2,), True), net(ops.Square(), x))
    return net(ops.Mul(), x, net(ops.Rsqrt(), net(ops.Add(), power, net.scalar(1e-5))))


def transformer(batch=1):
    """One channel of the stream is loud, and the queries are far quieter than the keys."""
    net = Net()
    stream = net(ops.Add(), dense(net, net.input(batch, 12, 8), WIDTH), OUTLIERS - 1)
    loudness = np.repeat([0.002, 20, 1], WIDTH)
    joint = dense(net, norm(net, stream), 3 * WIDTH, 6 / OUTLIERS, loudness)
    heads = net(ops.Reshape(), joint, net.ints([-1, 12, 3 * HEADS, WIDTH // HEADS]))
    heads = net(ops.Transpose((0, 2, 1, 3)), heads)
    queries, keys, values = net.node(ops.Split(1, 3), [heads]).outputs
    scores = net(ops.BatchMatMul(adj_y=True), queries, keys)
    scores = net(ops.Add(), scores, np.float32([0] * 10 + [-1e9] * 2))
    mixed = net(ops.BatchMatMul(), net(ops.Softmax(), scores), values)
    mixed = net(ops.Reshape(), net(ops.Transpose((0, 2, 1, 3)), mixed), net.ints([-1, 12, WIDTH]))
    stream = net(ops.Add(), stream, dense(net, mixed, WIDTH))
    return net.module(dense(net, norm(net, stream), 4, 6 / OUTLIERS))


@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.slow), BATCH])
def test_a_transformer_needs_no_search(tmp_path, batch):
    module = transformer(batch)
    result = quantize(module, tmp_path, noise(module, 100), mode="int8", **NO_BUDGET)
    in_int8 = [each["op"] for each in result.report["layers"] if each["precision"] == "int8"]
    assert in_int8.count("FullyConnected") == 4 and in_int8.count("BatchMatMul") == 1
    assert not {"Add", "Mul", "Mean", "Softmax"} & set(in_int8)
    assert result.operators.count("QUANTIZE") == 4
    assert result.report["techniques"]["equalization"]["gain_db"] > 10
    assert result.snr(noise(module)) > 22
    assert not observe(result.model).refused


def test_equalization_follows_channels_through_a_join_and_a_shuffle(tmp_path):
    net = Net()
    x, gains = net.input(BATCH, 8, 8, 3), np.float32([50, 1])
    branches = [net(ops.Conv2D(), x, net.weights(4, 1, 1, 3).data * gain) for gain in gains]
    pairs = net(ops.Reshape(), net(ops.Concat(3), *branches), net.ints([-1, 64, 2, 4]))
    shuffled = net(ops.Reshape(), net(ops.Transpose((0, 1, 3, 2)), pairs), net.ints([-1, 8, 8, 8]))
    weights = net.weights(1, 3, 3, 8).data / np.tile(gains, 4)
    module = net.module(net(ops.DepthwiseConv2D(), shuffled, weights))
    assert is_equalized(module, tmp_path)
    assert quantize(module, tmp_path, noise(module, 60), mode="int8").snr(noise(module)) > 28


def test_a_join_along_the_pixels_mixes_channels(tmp_path):
    net = Net()
    x, gains = net.input(1, 8, 8, 3), np.float32([50, 1, 1, 1]).reshape(4, 1, 1, 1)
    branches = [net(ops.Conv2D(), x, net.weights(4, 1, 1, 3).data * gains) for _ in range(2)]
    joined = net(ops.Concat(1), *branches)
    module = net.module(net(ops.DepthwiseConv2D(), joined, net.weights(1, 3, 3, 4)))
    assert not is_equalized(module, tmp_path)


def detector():
    net = Net()
    x = layer(net, "body", net.input(BATCH, 24))
    boxes = net(ops.Mul(), layer(net, "boxes", x, 4), net.scalar(300))
    return net.module(net(ops.Concat(1), boxes, net(ops.Logistic(), layer(net, "scores", x, 2))))


def test_boxes_and_scores_are_joined_in_float_without_a_search(tmp_path):
    module = detector()
    result = quantize(module, tmp_path, noise(module, 60), mode="int8", io_type={"x0": "uint8"})
    assert not result.report["lifted"] and result.report["int8_mac_share"] == 1
    assert "cannot share one 8-bit scale" in result.report["layers"][-1]["reason"]
    assert result.report["outputs"][0]["worst_slice_snr_db"] > 24


def test_boxes_and_scores_in_8_bits_are_refused_with_the_setting_to_use(tmp_path):
    module = detector()
    with pytest.raises(CompileError, match=r'indices 4-5.*`io_type` to {"x0": "uint8"}') as caught:
        quantize(module, tmp_path, noise(module, 60), mode="int8", io_type="uint8")
    assert not caught.value.sections["quantization"].techniques


@pytest.mark.parametrize("has_head", [False, True])
def test_a_job_that_quantizes_nothing_fails(tmp_path, has_head):
    net = Net()
    y = net(ops.Conv3D(), net.input(1, 4, 4, 4, 4), net.weights(3, 3, 3, 4, 8))
    if has_head:
        y = net(ops.FullyConnected(), net(ops.Mean((1, 2, 3)), y), net.weights(2, 8))
    module = net.module(y)
    with pytest.raises(CompileError, match=r"nothing. Conv3D.*no integer kernel.*'dynamic'"):
        quantize(module, tmp_path, noise(module, 10), mode="int8")


def test_a_table_before_a_norm_has_a_scale_for_each_row(tmp_path):
    net = Net()
    table = net.weights(600, WIDTH).data * np.float32([100] + [1] * 599)[:, None]
    rows = net(ops.Gather(), table, net.input(1, 6, dtype=DType.INT32))
    module = net.module(dense(net, norm(net, rows), 4))
    tokens = np.random.default_rng(0).integers(600, size=(41, 1, 6), dtype=np.int32)
    result = quantize(module, tmp_path, {"x0": tokens[1:]}, mode="int8")
    assert result.snr({"x0": tokens[0]}) > 28
    assert result.model.stat().st_size < 0.4 * result.exact.stat().st_size


def test_what_xnnpack_lacks_in_int8_is_computed_in_float(tmp_path):
    net = Net()
    x = net(ops.Conv2D(), net.input(1, 16, 16, 4), net.weights(16, 1, 1, 4))
    x = net(ops.Prelu(), x, net.weights(1, 1, 16))
    module = net.module(net(ops.Conv2D(), x, net.weights(4, 1, 1, 16)))
    samples = noise(module, 10)
    timed, plain = (
        quantize(module, tmp_path, samples, device=device, mode="int8", **NO_BUDGET)
        for device in (CPU, None)
    )
    assert set(plain.precisions) == {"int8"} and observe(plain.model).refused
    assert "faster in float" in str(timed.report["layers"]) and not observe(timed.model).refused


def test_a_softmax_over_two_scores_stays_in_int8(tmp_path):
    net = Net()
    scores = net(ops.FullyConnected(), net.input(4096, 8), net.weights(2, 8).data / 4)
    module = net.module(net(ops.Softmax(), scores))
    result = quantize(module, tmp_path, noise(module, 4), device=CPU, mode="int8", **NO_BUDGET)
    assert result.precisions == ["int8", "int8"]


@pytest.mark.parametrize(("exclude", "precision"), [([], "int8"), (["last"], "float32")])
def test_padding_has_the_precision_of_its_layer(tmp_path, exclude, precision):
    net = Net()
    x = net(ops.Conv2D(), net.input(1, 6, 6, 3), net.weights(8, 1, 1, 3))
    x = net(ops.Pad(), x, net.ints([[0, 0], [1, 1], [1, 1], [0, 0]]))
    net.origin = Origin("last")
    module = net.module(net(ops.Conv2D(), x, net.weights(1, 3, 3, 8)))
    result = quantize(module, tmp_path, noise(module, 8), mode="int8", exclude=exclude, **NO_BUDGET)
    assert result.precisions == ["int8", precision, precision]


def swishes(loudness):
    """Two uneven tensors under a swish: a large one, and then a small one."""
    net = Net()
    x = net(ops.Tanh(), net.input(1, 96, 96, 3))
    for depth, stride in ((16, 8), (32, 1)):
        gains = np.float32([loudness] + [1] * (depth - 1))
        weights = net.weights(depth, 1, 1, x.shape[3]).data * gains.reshape(-1, 1, 1, 1) / 3
        x = net(ops.Conv2D(), x, weights)
        x = net(ops.Mul(), x, net(ops.Logistic(), x))
        x = net(
            ops.DepthwiseConv2D(stride=(stride,) * 2), x, net.weights(1, 3, 3, depth).data / gains
        )
    return net.module(x)


@pytest.mark.slow
def test_equalization_adds_only_the_gates_that_there_is_time_for(tmp_path):
    module = swishes(20)
    timed, plain = (
        quantize(module, tmp_path, noise(module, 8), device=device, mode="int8", **NO_BUDGET)
        for device in (CPU, None)
    )
    unscaling = "DEPTHWISE_CONV_2D"
    assert plain.operators.count(unscaling) - timed.operators.count(unscaling) == 1
    assert timed.operators[-6:-2] == ["CONV_2D", unscaling, "LOGISTIC", "MUL"]


@pytest.mark.parametrize("loudest", [10, 1000])
def test_one_very_noisy_gate_does_not_hide_the_others(loudest):
    assert count_to_save_most([loudest, 8, 6, 5, 0.5, 0.5]) == 4


@pytest.mark.parametrize(("large", "expected"), [(20, ["large"]), (11, ["cheap", "other"])])
def test_cheap_gates_do_not_crowd_out_one_that_saves_more(large, expected):
    saved, costs = {"cheap": 8, "other": 4, "large": large}, {"cheap": 1, "other": 1, "large": 10}
    assert best_in_time(list(saved), saved, costs, 10) == expected


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_a_score_that_stayed_low_on_the_samples_can_rise(tmp_path, mode, layers):
    net = Net()
    x = net.input(1, 8, 8, 16)
    logits = net(ops.Conv2D(), x, np.full((1, 1, 1, 16), 0.2, np.float32), np.float32([-4]))
    if layers == 2:
        logits = net(ops.Conv2D(), logits, np.full((1, 1, 1, 1), 0.9, np.float32))
    scores = net(ops.Logistic(), net(ops.Reshape(), logits, net.ints([1, 64])))
    module = net.module(net(ops.Reshape(), scores, net.ints([64])))
    result = quantize(module, tmp_path, noise(module, 30), mode=mode, **NO_BUDGET)
    assert result.snr({"x0": np.full((1, 8, 8, 16), 2, np.float32)}) > 30


@pytest.mark.slow
def test_only_the_floor_justifies_more_time(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    weights = net.weights(32, 3, 3, 32).data / 20
    x = net(ops.Conv2D(), net.input(1, 32, 32, 32), weights - weights.mean(3, keepdims=True))
    # Most of the MACs and weights, so that the first layer is within the limits for the aim.
    module = net.module(net(ops.Conv2D(stride=(2, 2)), x, net.weights(400, 5, 5, 32)))
    # The first layer cancels what a pixel's channels share, which takes up the input's range.
    shared = 20 * random.normal(size=(12, 1, 32, 32, 1)).astype(np.float32)
    samples = {"x0": noise(module, 12)["x0"] + shared}

    def report(device, floor):
        return quantize(
            module, tmp_path, samples, device=device, mode="int8", min_snr_db=floor
        ).report

    plain = report(CPU, 0)["outputs"][0]["snr_db"]
    assert report(None, plain - 3)["lifted"] and report(CPU, plain + 3)["lifted"]
    assert not report(CPU, plain - 3)["lifted"]

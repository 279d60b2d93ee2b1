"""The CPU's tunings for quantized graphs must not change one bit of the result."""

import json

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.devices.cpu import choosing
from compiler_core.devices.knobs import all_passes
from compiler_core.ir import Symbol
from compiler_core.quantize.integer import IntegerScheme
from compiler_core.quantize.latency import saved_by_tunings
from compiler_core.quantize.parameters import Techniques
from tests.helpers import litert
from tests.helpers.compiling import compile_file
from tests.helpers.nets import BATCH, Net, write_module
from tests.helpers.quantizing import calibrated, noise

SAME = ops.Padding.SAME
PACK = all_passes()["pack_pixels_as_channels"]
FLATTEN = all_passes()["flatten_padding_after_quantizing"]


@pytest.fixture(autouse=True)
def small_layers_count(monkeypatch):
    monkeypatch.setattr(choosing, "COSTS", choosing.COSTS.model_copy(update={"least_gain": 0}))


def first_layer(
    width=32,
    depth=3,
    window=3,
    margins=(0, 0),
    nchw=False,
    batch=1,
    filters=32,
    classes=400,
    **attributes,
):
    net = Net()
    x = net.input(batch, *((depth, 31, width) if nchw else (31, width, depth)))
    x = net(ops.Transpose((0, 2, 3, 1)), x) if nchw else x
    if any(margins):
        x = net(ops.Pad(), x, net.ints([(0, 0), margins[::-1], margins, (0, 0)]))
    weights = net.weights(filters, window, window, depth)
    y = net(ops.Conv2D(**attributes), x, weights, net.weights(filters))
    rest = net(
        ops.FullyConnected(),
        net(ops.Mean((1, 2)), y),
        net.weights(classes * 32 // filters, filters),
    )
    return net.module(y, rest)


def tuned(rule, module, tmp_path, samples=None):
    """The int8 graph's nodes, if the rule changed it."""
    samples = samples or {"x0": noise(module, 4)["x0"] + 1}  # The zero point is not 0.
    calibration, constraints = calibrated(module, tmp_path, samples)
    plain = IntegerScheme(calibration, constraints, Techniques()).build([])
    constraints.tunings = [rule]
    result = IntegerScheme(calibration, constraints, Techniques()).build([])
    paths = [
        write_module(m.clone(), tmp_path / f"{at}.tflite") for at, m in enumerate([plain, result])
    ]
    has_open_batch = module.graphs[0].inputs[0].shape[0] == BATCH
    inputs = {"x0": np.concatenate(samples["x0"][: 2 if has_open_batch else 1])}
    for xnnpack in (False, True):
        before, after = (litert.run(path, inputs, xnnpack=xnnpack)["y0"] for path in paths)
        np.testing.assert_array_equal(after, before)
    is_changed = litert.operators(paths[0]) != litert.operators(paths[1])
    return list(result.nodes()) if is_changed else None


@pytest.mark.parametrize("nchw", [False, True])
@pytest.mark.parametrize(
    ("layer", "kernel"),
    [
        ({"stride": (2, 2), "padding": SAME}, (32, 3, 2, 6)),
        ({"stride": (2, 2), "margins": (1, 1), "batch": BATCH}, (32, 3, 2, 6)),
        ({"stride": (2, 2), "activation": ops.Activation.RELU6}, (32, 3, 2, 6)),
        ({"stride": (2, 2), "window": 7, "margins": (3, 2)}, (32, 7, 4, 6)),
        ({"stride": (2, 2), "window": 5, "margins": (1, 2), "padding": SAME}, None),
        ({"stride": (4, 4), "window": 4, "depth": 2}, (32, 4, 1, 8)),
        ({"window": 5, "depth": 1, "padding": SAME}, None),
        ({"depth": 8, "filters": 8}, (16, 3, 2, 16)),
    ],
)
def test_a_first_layer_reads_pixels_as_channels(tmp_path, layer, kernel, nchw):
    nodes = tuned(PACK, first_layer(nchw=nchw, **layer), tmp_path)
    (weights,) = (node.inputs[1] for node in nodes if isinstance(node.op, ops.Conv2D))
    assert weights.shape[3] > layer.get("depth", 3) and weights.shape == (kernel or weights.shape)


@pytest.mark.parametrize(
    "layer",
    [
        {"stride": (2, 2), "depth": 5},
        {"stride": (2, 2), "width": 33},
        {"stride": (2, 2), "dilation": (2, 2)},
        {"stride": (3, 3), "width": 33},
        {"padding": SAME},
        {"window": 5, "depth": 1, "padding": SAME, "classes": 2},
    ],
    ids=["deep", "odd", "dilated", "long stride", "no gain", "tiny file"],
)
def test_packing_declines(tmp_path, layer):
    assert tuned(PACK, first_layer(**layer), tmp_path) is None


def test_packing_needs_the_width(tmp_path):
    module = first_layer(width=Symbol.named("width"), stride=(2, 2))
    samples = np.random.default_rng(0).normal(size=(4, 1, 31, 32, 3)).astype(np.float32)
    assert tuned(PACK, module, tmp_path, {"x0": samples}) is None


@pytest.mark.parametrize(
    ("width", "is_on", "logged"),
    [(32, True, ["rewrote"]), (33, True, ["declined"]), (32, False, [])],
)
def test_a_job_tells_what_packing_did(tmp_path, width, is_on, logged):
    module = first_layer(width, stride=(2, 2))
    path, samples = write_module(module, tmp_path / "float.tflite"), noise(module, 4)
    job = compile_file(path, samples, quantization={"mode": "int8"}, knobs={PACK.name: is_on})
    events = map(json.loads, (job.model.parent / "passes.jsonl").read_text().splitlines())
    assert [event["event"] for event in events if event["pass"] == PACK.name] == logged
    assert job.report["rewrites"].get(PACK.name, 0) == logged.count("rewrote")


def test_the_time_that_packing_saves_is_known_beforehand(tmp_path):
    calibration, _ = calibrated(first_layer(stride=(2, 2), nchw=True), tmp_path)
    ((name, saving),) = saved_by_tunings(calibration.module, PACK.device, [PACK]).items()
    assert name == calibration.module.graphs[0].outputs[0].tap and saving > 0


@pytest.mark.parametrize("reader", ["pool", "convolution"])
def test_padding_is_flattened_unless_a_convolution_absorbs_it(tmp_path, reader):
    net = Net()
    x = net(ops.Conv2D(), net.input(1, 24, 24, 8), net.weights(6, 1, 1, 8))
    x = net(ops.Pad(), x, net.ints([[0, 0], [1, 0], [1, 0], [0, 0]]))
    if reader == "pool":
        x = net(ops.MaxPool2D(window=(3, 3), stride=(2, 2)), x)
    nodes = tuned(FLATTEN, net.module(net(ops.Conv2D(), x, net.weights(2, 3, 3, 6))), tmp_path)
    assert (nodes is not None) == (reader == "pool")


@pytest.mark.parametrize("has_constant_weights", [True, False])
def test_savings_of_a_layer_without_a_bias(tmp_path, has_constant_weights):
    net = Net()
    x, shape = net.input(1, 32, 32, 3), (32, 3, 3, 3)
    weights = net.weights(*shape) if has_constant_weights else net.input(*shape)
    module = net.module(net(ops.Conv2D(stride=(2, 2)), x, weights))
    calibration, _ = calibrated(module, tmp_path, noise(module, 4))
    assert bool(saved_by_tunings(calibration.module, PACK.device, [PACK])) == has_constant_weights

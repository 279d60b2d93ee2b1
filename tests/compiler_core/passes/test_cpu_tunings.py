"""The CPU's tunings that add operators, on values."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.decompositions.composites import with_cells_spelled_out
from compiler_core.devices.cpu import choosing
from compiler_core.ir import Symbol
from compiler_core.nn.dft import frames
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from compiler_core.settings import parse_settings
from compiler_core.verify.verifier import verify
from tests.helpers.nets import BATCH, Net, run_module
from tests.helpers.rewrites import RELU, SAME, also_inner, chain, check

VALID, OPEN = ops.Padding.VALID, Symbol.named("length")


@pytest.fixture(autouse=True)
def small_layers_count(monkeypatch):
    monkeypatch.setattr(choosing, "COSTS", choosing.COSTS.model_copy(update={"least_gain": 0}))


def features(n, height, width, depth):
    """A layer's result, which no model means to be infinite."""
    return n(ops.Conv2D(), n.input(BATCH, height, width, 2), n.weights(depth, 1, 1, 2))


def rewritten(name, build):
    net = Net()
    result = net.optimize(name, build(net))
    assert result.changed, result.reasons
    return result


@pytest.mark.parametrize(
    ("size", "kernel", "attributes", "margin", "taps"),
    [
        ((12, 12), (7, 7, 16), {"padding": SAME, "activation": RELU}, 0, [21, 21, 7]),
        ((12, 11), (7, 7, 16), {"padding": SAME, "stride": (2, 2)}, 0, [21, 21, 7]),
        ((12, 12), (7, 7, 32), {"stride": (2, 2), "activation": RELU}, 3, [21, 21, 7]),
        ((9, 9), (8, 6, 16), {"padding": SAME, "dilation": (3, 2)}, 0, [24, 24]),
        ((2, 12), (7, 7, 16), {"padding": SAME}, 0, [21, 21, 7]),
        ((1, 70), (1, 31, 16), {}, 0, [25, 6]),
        ((OPEN, 40), (7, 7, 16), {"padding": SAME}, 0, None),
        ((12, 12), (3, 3, 48), {"padding": SAME, "activation": RELU}, 0, [9]),
    ],
)
def test_a_depthwise_layer_fits_the_kernels(size, kernel, attributes, margin, taps):
    def build(n):
        x = n.input(BATCH, *size, 16)
        x = n(ops.Pad(), x, n.ints([[0, 0], *[[margin] * 2] * 2, [0, 0]])) if margin else x
        return n(ops.DepthwiseConv2D(**attributes), x, n.weights(1, *kernel), n.weights(kernel[2]))

    nodes = rewritten("split_large_depthwise", build).nodes
    layers = [node for node in nodes if isinstance(node.op, ops.DepthwiseConv2D)]
    assert all(node.inputs[0].shape[3] == node.output.shape[3] for node in layers)
    if taps:
        assert [np.prod(node.inputs[1].shape[1:3]) for node in layers] == taps


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "outcome"),
    [
        ((1, 9, 9, 16), (5, 5, 16), 1, None),
        ((1, OPEN, 9, 16), (7, 7, 16), 2, "depends on a size"),
        ((BATCH, OPEN, 9, 16), (3, 3, 32), 1, "two dimensions"),
        ((1, 9, 9, 1), (3, 3, 32), 1, "gains nothing"),
    ],
)
def test_a_depthwise_layer_stays(shape, kernel, stride, outcome):
    op = ops.DepthwiseConv2D(padding=SAME, stride=(stride, stride))
    check("split_large_depthwise", lambda n: n(op, n.input(*shape), n.weights(1, *kernel)), outcome)


def enlarged(n, window, stride, padding, size, new_size, depths=(16, 3)):
    op = ops.TransposeConv(padding=padding, stride=stride, activation=RELU)
    x, shape = n.input(1, *size, depths[0]), n.ints([1, *new_size, depths[1]])
    return n(op, x, n.weights(depths[1], *window, depths[0]), shape, n.weights(depths[1]))


@pytest.mark.parametrize(
    "geometry",
    [
        ((2, 2), (2, 2), VALID, (5, 6), (10, 12)),
        ((3, 3), (2, 2), VALID, (5, 6), (11, 14)),
        ((3, 4), (2, 2), SAME, (5, 6), (10, 11)),
        ((7, 2), (3, 3), SAME, (5, 6), (13, 18)),
        ((9, 9), (2, 2), SAME, (5, 6), (10, 12)),
        ((1, 8), (1, 4), SAME, (1, 30), (1, 120)),
    ],
)
def test_a_transposed_convolution_becomes_an_ordinary_one(geometry):
    result = rewritten("convert_transposed_convolution", lambda n: enlarged(n, *geometry))
    assert "TransposeConv" not in result.ops


@pytest.mark.parametrize(
    ("geometry", "outcome"),
    [
        (((3, 3), (2, 3), SAME, (5, 6), (10, 18)), "neither squares nor rows"),
        (((3, 3), (2, 2), SAME, (5, 6), (10, 12), (64, 64)), "grow the file"),
    ],
)
def test_a_transposed_convolution_stays(geometry, outcome):
    check("convert_transposed_convolution", lambda n: enlarged(n, *geometry), outcome)


@pytest.mark.parametrize("mode", ops.Mirror)
@pytest.mark.parametrize(
    ("shape", "margins", "outcome"),
    [
        ((BATCH, 30, 40, 8), [[0, 0], [1, 3], [0, 2], [0, 0]], 2),
        ((1, 4000), [[0, 0], [200, 200]], 1),
        ((1, OPEN, 400), [[0, 0], [1, 1], [0, 0]], "is open"),
    ],
)
def test_a_mirrored_border_is_joined(mode, shape, margins, outcome):
    def build(n):
        return n(ops.MirrorPad(mode), n.input(*shape), n.ints(margins))

    if isinstance(outcome, str):
        check("convert_mirror_padding", build, outcome)
    else:
        assert rewritten("convert_mirror_padding", build).ops.count("Concat") == outcome


def mask(n, shape=(BATCH, 7, 9, 3), perm=(0, 3, 1, 2), **attributes):
    enlarged = n(ops.ResizeBilinear(**attributes), n.input(*shape), n.ints([50, 61]))
    return n(ops.Transpose(perm), enlarged) if perm else enlarged


@pytest.mark.parametrize(
    "options",
    [
        {"half_pixel_centers": True},
        {"align_corners": True},
        {"shape": (1, 7, 9, 1), "perm": None},
    ],
)
def test_a_mask_is_enlarged_plane_by_plane(options):
    result = rewritten("resize_plane_by_plane", lambda n: mask(n, **options))
    assert result.ops[-2:] == ["ResizeBilinear", "Reshape"]


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: mask(n, perm=None), None),
        (lambda n: mask(n, perm=(0, 3, 2, 1)), None),
        (lambda n: also_inner(mask(n)), None),
        (lambda n: mask(n, (1, OPEN, 9, 3)), "is open"),
        (lambda n: mask(n, (1, 90, 90, 32)), "gains nothing"),
        (lambda n: n(ops.Round(), mask(n)), "last bit"),
    ],
)
def test_an_image_is_enlarged_whole(build, outcome):
    check("resize_plane_by_plane", build, outcome)


def wide(n, size, window=(3, 3), depth=96, **attributes):
    op = ops.Conv2D(**{"padding": SAME} | attributes)
    return n(op, features(n, *size, depth), n.weights(depth, *window, depth), n.weights(depth))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "options", "points"),
    [
        ((16, 9), {"activation": RELU}, 6),
        ((17, 9), {}, 6),
        ((22, 18), {"stride": (1, 2)}, 6),
        ((31, 9), {"padding": VALID, "window": (3, 5)}, 6),
        ((1, 141), {"window": (1, 3)}, 6),
        ((2, 70), {"window": (3, 1), "depth": 192}, 4),
    ],
)
def test_winograd_computes_the_convolution(size, options, points):
    result = rewritten("convert_to_winograd", lambda n: wide(n, size, **options))
    assert result.ops.count("DepthwiseConv2D") == points


def on_input(n, *before):
    x = chain(n, n.input(1, 18, 11, 96), *before)
    return n(ops.Conv2D(), x, n.weights(96, 3, 3, 96))


@pytest.mark.slow
def test_winograd_takes_a_layer_that_reads_the_input():
    rewritten("convert_to_winograd", on_input)


@pytest.mark.slow
def test_a_wide_layer_gets_winograd_on_both_axes_and_verifies_under_speed(tmp_path):
    net = Net()
    x = net(ops.Conv2D(activation=RELU), net.input(1, 27, 26, 2), net.weights(128, 1, 1, 2))
    y = net(ops.Conv2D(padding=SAME), x, net.weights(128, 3, 3, 128), net.weights(128))
    module = net.module(y)
    run_rules(fast := module.clone(), parse_settings({"objective": "speed"}).passes, PassLog())
    windows = [node.inputs[1].shape[1:3] for node in fast.nodes() if node.op.name == "Conv2D"]
    assert windows == [(1, 1)] * (1 + 36)
    files = (
        emit_tflite(each, tmp_path / f"{name}.tflite", PassLog())
        for name, each in (("plain", module), ("fast", fast))
    )
    assert verify(fast, *files, None)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: wide(n, (8, 16), stride=(2, 2)), None),
        (lambda n: wide(n, (8, 16), dilation=(2, 2)), None),
        (lambda n: wide(n, (8, 16), window=(5, 1)), None),
        (lambda n: wide(n, (8, 16), depth=4), "too little"),
        (lambda n: wide(n, (8, OPEN)), "is open"),
        (lambda n: n(ops.Floor(), wide(n, (8, 16))), "last bit"),
        (lambda n: on_input(n, ops.Log()), "infinite"),
    ],
)
def test_winograd_leaves_a_convolution(build, outcome):
    check("convert_to_winograd", build, outcome)


def recurrent_layer(net, steps, units):
    shapes = (units, 3), (units, units), (units,), (units,), (1, units)
    constants = (net.weights(*shape).data / units for shape in shapes)
    return net.module(net.node(ops.Rnn(), [net.input(steps, 1, 3), *constants]).outputs[0])


@pytest.mark.parametrize(
    ("steps", "units", "settings", "is_loop"),
    [
        (16, 400, {}, True),
        (15, 400, {}, False),
        (5, 720, {}, False),
        (16, 400, {"min_runtime": "2.14"}, False),
        (16, 400, {"optimization": "default", "targets": ["nnapi"]}, False),
        (16, 400, {"optimization": "default", "quantization": {"mode": "dynamic"}}, False),
    ],
)
def test_a_large_recurrent_layer_stays_a_loop(steps, units, settings, is_loop):
    net = Net()
    module, passes = recurrent_layer(net, steps, units), parse_settings(settings).passes
    run_rules(optimized := module.clone(), passes, PassLog())
    # The report compares these two.
    for each in (optimized, with_cells_spelled_out(module, passes)):
        assert any(isinstance(node.op, ops.While) for node in each.nodes()) == is_loop
    inputs = net.sample_inputs()
    actual, expected = (run_module(each, inputs)["y0"] for each in (optimized, module))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "units", "fits"), [(20, 8, True), (20, 220, False), (OPEN, 8, False)]
)
def test_a_small_recurrent_layer_is_unrolled_for_speed(steps, units, fits):
    net = Net()
    module = recurrent_layer(net, steps, units)
    inputs, results = net.sample_inputs(), {}
    for objective in ("balanced", "speed"):
        passes = parse_settings({"objective": objective}).passes
        run_rules(optimized := module.clone(), passes, PassLog())
        results[objective] = run_module(optimized, inputs)["y0"]
        has_loop = any(isinstance(node.op, ops.While) for node in optimized.nodes())
        assert has_loop == (objective == "balanced" or not fits)
    np.testing.assert_allclose(results["speed"], results["balanced"], atol=1e-5)


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8"])
def test_the_objective_leaves_a_quantized_job_as_it_is(mode):
    balanced, speed = (
        parse_settings({"objective": objective, "quantization": {"mode": mode}}).in_force()
        for objective in ("balanced", "speed")
    )
    assert balanced["knobs"] == speed["knobs"]


def reordered(n, order=(2, 0, 3, 1), between=None, kind="conv"):
    y = n.linear(kind)
    y = n(between, y) if between else y
    return n(ops.Gather(y.rank - 1), y, n.ints(order))


def grouped(n):
    y = n(ops.Conv2D(), n.input(1, 3, 3, 4), n.weights(4, 1, 1, 2))
    return n(ops.Gather(3), y, n.ints([2, 0, 3, 1]))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (reordered, ["Conv2D"]),
        (lambda n: reordered(n, between=ops.Tanh(), kind="dense"), ["FullyConnected", "Tanh"]),
        (lambda n: reordered(n, between=ops.Softmax()), None),
        (lambda n: reordered(n, (0, 0, 1, 2)), None),
        (lambda n: also_inner(reordered(n)), "elsewhere"),
        (grouped, "grouped"),
    ],
)
def test_a_layer_takes_the_order_of_a_gather(build, outcome):
    check("fold_channel_order", build, outcome)


@pytest.mark.parametrize(("size", "length", "hop"), [(103, 20, 8), (100, 10, 25), (50, 7, 3)])
def test_frames_are_gathered_in_blocks(size, length, hop):
    net = Net()
    module = net.module(frames(net, net.input(BATCH, size, 2), 1, length, hop))
    inputs = net.sample_inputs()
    starts = range(0, size - length + 1, hop)
    expected = np.stack([inputs["x0"][:, start : start + length] for start in starts], 1)
    np.testing.assert_array_equal(run_module(module, inputs)["y0"], expected, strict=True)

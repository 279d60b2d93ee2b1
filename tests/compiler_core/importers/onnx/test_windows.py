"""Convolutions, pools and resizes, with seeded random attributes, at fixed and at open sizes."""

import os
import random

import numpy as np
import pytest

from tests.helpers.compiling import assert_close, compile_file, normal
from tests.helpers.onnx_models import call, check, model, opened, saved

SEEDS = range(int(os.environ.get("GRAPHKILN_TEST_SEEDS", "10")))


def check_at_sizes(folder, draw, text, shape, constants=None, can_open=True, **options):
    calls = [{"x": normal(*shape)}]
    inputs = calls[0]
    if can_open and draw.random() < 0.5:
        inputs = opened(inputs, 0, *range(2, len(shape)))
        calls.append({"x": normal(3, shape[1], *(n + 1 + a for a, n in enumerate(shape[2:])))})
    check(folder, model(text, inputs, constants, **options), *calls)


def numbers(draw, count, low, high):
    return [draw.randint(low, high) for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(tmp_path, seed):
    draw = random.Random(seed)
    rank, groups = draw.randint(1, 3), draw.choice([1, 1, 2, 3])
    auto_pad = draw.choice([None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"])
    taken, given = numbers(draw, 2, 1, 2)
    text = call(
        "Conv",
        draw.choice(["x, w", "x, w, b"]),
        group=groups,
        strides=numbers(draw, rank, 1, 3),
        dilations=None if auto_pad else numbers(draw, rank, 1, 2),
        pads=None if auto_pad else numbers(draw, 2 * rank, 0, 2),
        auto_pad=auto_pad,
    )
    weights = normal(groups * given, taken, *numbers(draw, rank, 1, 3))
    shape = (2, groups * taken, *numbers(draw, rank, 5, 8))
    constants = {"w": weights, "b": normal(groups * given)}
    check_at_sizes(tmp_path, draw, text, shape, constants, can_open=auto_pad != "SAME_LOWER")


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(tmp_path, seed):
    draw = random.Random(seed)
    rank, groups = draw.choice([1, 2, 2, 3]), draw.choice([1, 1, 2])
    auto_pad = draw.choice([None, None, None, "SAME_UPPER", "SAME_LOWER"])
    strides = numbers(draw, rank, 1, 3)
    text = call(
        "ConvTranspose",
        draw.choice(["x, w", "x, w, b"]),
        group=groups,
        strides=strides,
        dilations=draw.choice([None, None, numbers(draw, rank, 1, 2)]),
        pads=None if auto_pad else numbers(draw, 2 * rank, 0, 1),
        output_padding=None if auto_pad else [draw.randrange(stride) for stride in strides],
        auto_pad=auto_pad,
    )
    window = numbers(draw, rank, 3 if auto_pad else 1, 4)
    constants = {"w": normal(2 * groups, 3, *window), "b": normal(3 * groups)}
    check_at_sizes(tmp_path, draw, text, (2, 2 * groups, *numbers(draw, rank, 3, 5)), constants)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pool(tmp_path, operator, seed):
    draw = random.Random(seed)
    rank = draw.choice([1, 2, 2, 3])
    window = numbers(draw, rank, 2, 4)
    is_max = operator == "MaxPool"
    has_indices = is_max and draw.random() < 0.25
    outputs = "y, i" if has_indices else "y"
    text = call(
        operator,
        outputs=outputs,
        kernel_shape=window,
        strides=numbers(draw, rank, 1, 3),
        pads=[draw.randrange(size) for size in window * 2],
        ceil_mode=draw.randint(0, 1),
        dilations=draw.choice([None, numbers(draw, rank, 1, 2)]) if is_max else None,
        count_include_pad=None if is_max else draw.randint(0, 1),
    )
    shape = (2, 3, *numbers(draw, rank, 7, 10))
    check_at_sizes(tmp_path, draw, text, shape, can_open=not has_indices, opset=22, outputs=outputs)


def test_a_dilated_average_follows_onnx_where_onnxruntime_disagrees(tmp_path):
    """ONNX's own tests count the place that ceil_mode adds: (3 + 0) / 2."""
    inputs = {"x": np.array([[[1, 2, 3, 8]]], np.float32)}
    attributes = {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1}
    proto = model(call("AveragePool", count_include_pad=1, **attributes), inputs)
    compiled = compile_file(saved(proto, tmp_path))
    assert_close(compiled.run(**inputs)["y"], np.array([[[2, 1.5]]], np.float32))
    verification = compiled.report["verification"]
    assert verification["reference"].startswith("onnx.reference")
    assert verification["first_reference"]["name"].startswith("onnxruntime")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(tmp_path, mode, seed):
    draw = random.Random(seed)
    by_sizes = draw.random() < 0.4
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    text = call(
        "Resize",
        "x, , , s" if by_sizes else "x, , s",
        mode=mode,
        axes=[2, 3],
        coordinate_transformation_mode=draw.choice(transforms),
        nearest_mode=draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        exclude_outside=draw.randint(0, 1) if mode == "cubic" else None,
    )
    scales = [draw.choice([0.5, 0.75, 1.0, 1.5, 2.0, 2.0, 3.0]) for _ in range(2)]
    constants = {"s": numbers(draw, 2, 1, 12) if by_sizes else scales}
    check_at_sizes(tmp_path, draw, text, (1, 2, *numbers(draw, 2, 4, 7)), constants)


@pytest.mark.parametrize(
    ("text", "opset", "kernel"),
    [
        (call("Upsample", scales=[1.0, 1.0, 2.0, 3.0]), 7, "RESIZE_NEAREST_NEIGHBOR"),
        (call("Upsample", "x, s", mode="linear"), 9, "RESIZE_BILINEAR"),
        (call("Resize", "x, s"), 10, "RESIZE_NEAREST_NEIGHBOR"),
        (call("Resize", "x, down"), 10, "GATHER"),
        (call("Resize", "x, , s", mode="linear"), 13, "RESIZE_BILINEAR"),
    ],
)
def test_resizes_of_each_opset(tmp_path, text, opset, kernel):
    inputs = {"x": normal(1, 2, 5, 7)}
    constants = {"s": [1.0, 1, 2, 2], "down": [1, 1, 0.6, 0.6]}
    assert kernel in check(tmp_path, model(text, inputs, constants, opset=opset), inputs).operators


def test_a_resize_to_sizes_computed_in_floats_keeps_its_channels(tmp_path):
    text = """
        front = Shape <end = 2> (x)  space = Shape <start = 2> (x)
        real = Cast <to = 1> (space)  scaled = Mul (real, half)  whole = Cast <to = 7> (scaled)
        sizes = Concat <axis = 0> (front, whole)
        small = Resize <mode = "linear"> (x, , , sizes)
        y = Conv (small, w)"""
    proto = model(text, "float[1,2,H,W] x", {"half": 0.6, "w": normal(3, 2, 1, 1)})
    compiled = check(tmp_path, proto, {"x": normal(1, 2, 9, 7)}, {"x": normal(1, 2, 5, 12)})
    assert "RESIZE_BILINEAR" in compiled.operators


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [
        ("linear", "zeros", 0),
        ("linear", "reflection", 1),
        ("nearest", "border", 1),
        ("cubic", "reflection", 0),
    ],
)
def test_grid_sample(tmp_path, mode, padding, corners):
    inputs = {"x": normal(2, 3, 5, 4), "grid": normal(2, 3, 6, 2)}
    text = call("GridSample", "x, grid", mode=mode, padding_mode=padding, align_corners=corners)
    check(tmp_path, model(text, inputs), inputs)


@pytest.mark.parametrize(("ratio", "opset"), [(0, 16), (2, 16), (0, 10)])
def test_roi_align(tmp_path, ratio, opset):
    boxes = np.array([[0, 1, 15, 9], [3.5, 2, 5, 17], [-4, 6, 22, 7]], np.float32)
    inputs = {"x": normal(2, 3, 9, 8), "boxes": boxes}
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    text = call("RoiAlign", "x, boxes, images", sampling_ratio=ratio, **attributes)
    check(tmp_path, model(text, inputs, {"images": [1, 0, 1]}, opset=opset), inputs)

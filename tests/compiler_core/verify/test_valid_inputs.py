"""Right models pass without samples: valid inputs are found from the graph."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import onnx_models
from tests.helpers.compiling import compile_file, normal, refusal
from tests.helpers.tf_models import save_graph


def saved(folder, *arguments, **options):
    return onnx_models.saved(onnx_models.model(*arguments, **options), folder)


def shapes(compiled):
    return [case["shapes"] for case in compiled.finding["cases"]]


@pytest.mark.parametrize(
    "tail", ["y = Sigmoid(low)", "s = Sigmoid(low) y = Mul(s, x)", "y = Gelu(low)"]
)
def test_the_tail_of_an_activation(tmp_path, tail):
    text = f"t = Tanh(x) h = MatMul(t, w) low = Sub(h, offset) {tail}"
    compile_file(saved(tmp_path, text, "float[1,6] x", {"w": normal(6, 6), "offset": 25.0}))


@pytest.mark.parametrize("kind", ["int64", "int32", "float"])
def test_a_mask_holds_zeros_and_ones(tmp_path, kind):
    text = """
        kept = Cast<to=1>(m) gone = Sub(one, kept) bias = Mul(gone, lowest)
        scores = Add(x, bias) shifted = Add(scores, lowest_first) y = Softmax(shifted)
    """
    lowest = np.finfo(np.float32).min
    constants = {"one": 1.0, "lowest": lowest, "lowest_first": np.float32([0, 0, 0, lowest])}
    compiled = compile_file(saved(tmp_path, text, f"float[b,4] x, {kind}[b,4] m", constants))
    assert not any("left out" in note for note in compiled.finding["notes"])


def test_audio_is_at_least_one_frame_long(tmp_path):
    path = save_graph(tmp_path, lambda x: tf.abs(tf.signal.stft(x, 400, 160, 512)), (None, None))
    assert min(shape["x0"][1] for shape in shapes(compile_file(path))) >= 400


def test_boxes_name_an_image_of_the_batch(tmp_path):
    text = "y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(x, boxes, images)"
    compiled = compile_file(
        saved(tmp_path, text, "float[b,2,8,8] x, float[5,4] boxes, int64[5] images")
    )
    assert {shape["x"][0] for shape in shapes(compiled)} >= {1, 2}


@pytest.mark.parametrize("new", ["new", "1"])
def test_a_mask_is_as_long_as_past_and_new(tmp_path, new):
    text = """
        keys = Concat<axis=1>(past, x) across = Transpose<perm=[0,2,1]>(keys)
        scores = MatMul(x, across) masked = Add(scores, mask) p = Softmax(masked)
        y = MatMul(p, keys)
    """
    path = saved(tmp_path, text, f"float[1,{new},8] x, float[1,past,8] past, float[1,total] mask")
    first, second = shapes(compile_file(path))[:2]
    assert first != second
    for shape in (first, second):
        assert shape["mask"][1] == shape["past"][1] + shape["x"][1]


def test_the_search_for_sizes_ends_and_asks_for_samples(tmp_path):
    text = "square = MatMul(x, across) y = Reshape(square, target)"
    inputs = "float[1,n,1] x, float[1,1,n] across"
    path = saved(tmp_path, text, inputs, {"target": np.array([-1, 1009 * 1009])})
    message = refusal(path, "unverified").error.message
    assert "no valid inputs were found" in message and "Upload `samples`" in message
    compile_file(path, {"x": normal(1, 1009, 1), "across": normal(1, 1, 1009)})


def test_a_divisor_is_not_zero(tmp_path):
    path = saved(tmp_path, "y = Mod(a, b)", "int32[50] a, int32[50] b")
    assert len(shapes(compile_file(path))) >= 4


def test_positions_are_no_timestamps_unless_the_source_has_float64(tmp_path):
    text = "p = Cast<to={}>(x) angles = Mul(p, rates) y = Cos(angles)"
    rates = np.geomspace(1, 0.01, 8)
    compile_file(saved(tmp_path, text.format(1), "int64[n,1] x", {"rates": np.float32(rates)}))
    text = "p = Cast<to=11>(x) r = Cast<to=11>(rates) angles = Mul(p, r) y = Sin(angles)"
    clock = saved(
        tmp_path, text, "int64[n,1] x", {"rates": np.float32(rates / 1000)}, outputs="double[n,8] y"
    )
    assert "'timestamps'" in refusal(clock, "unverified").error.message


def test_lengths_that_sort_a_batch_are_no_indices_into_it(tmp_path):
    text = """
        rows = Shape(lengths) sorted, order = TopK(lengths, rows) picked = Gather(x, order)
        weights = Cast<to=1>(sorted) y = Mul(picked, weights)
    """
    compile_file(saved(tmp_path, text, "float[1] x, int64[1] lengths"))


def test_a_model_that_relates_its_rows_gets_several(tmp_path):
    path = save_graph(tmp_path, lambda x: tf.norm(x[:, None] - x[None], axis=-1), (None, 6))
    assert sum(shape["x0"][0] > 2 for shape in shapes(compile_file(path))) >= 4


def test_quantization_without_samples_is_measured_on_inputs_that_run(tmp_path):
    text = "places = CumSum(kept, axis) rows = Gather(table, places) y = MatMul(rows, w)"
    constants = {"axis": np.int64(1), "table": normal(12, 64), "w": normal(64, 64)}
    path = saved(tmp_path, text, "int64[1,n] kept", constants)
    compiled = compile_file(path, quantization={"mode": "dynamic"})
    assert compiled.report["quantization"]["status"] == "passed"

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.compiling import compile_file, normal, refusal
from tests.helpers.tf_models import save_graph


@pytest.fixture
def model(tmp_path):
    return save_graph(
        tmp_path, lambda x, n: x * tf.cast(n, x.dtype), (2, 3), tf.TensorSpec((), tf.int32)
    )


@pytest.mark.parametrize(
    ("samples", "count"),
    [
        ({"x0": normal(6, 3), "x1": np.arange(1, 4)}, 3),
        ({"x0": normal(4, 2, 3).astype(float), "x1": 5}, 4),
        ({"0/x0": normal(2, 3), "0/x1": 5, "1/x0": normal(2, 3).T.copy().T, "1/x1": 6}, 2),
    ],
)
def test_layouts(model, samples, count):
    finding = compile_file(model, samples=samples).finding
    assert finding["inputs"] == "samples"
    assert [case["shapes"] for case in finding["cases"]] == [{"x0": [2, 3], "x1": []}] * count


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ({"x0": normal(2, 3), "x_1": 5}, "Did you mean 'x1'"),
        ({"x0": normal(2, 3)}, "lack the inputs 'x1'"),
        ({"x0": normal(2, 4), "x1": 5}, "shape [2, 4]"),
        ({"x0": normal(2, 3), "x1": 0.5}, "do not fit"),
        ({"x0": normal(4, 3), "x1": [1, 2, 3]}, "equally many"),
        ({"x0": normal(2, 3), "0/x1": 5}, "not both"),
        ({"x0": np.array([{"pickled": 1}]), "x1": 5}, "never loaded"),
    ],
)
def test_faults(model, samples, words):
    assert words in refusal(model, "invalid_samples", samples=samples).error.message


def test_a_file_that_is_no_npz(model):
    assert "numpy.savez" in refusal(model, "invalid_samples", samples=model).error.message


def test_one_bare_array_feeds_a_model_with_one_input(model, tmp_path):
    np.save(path := tmp_path / "samples.npy", normal(4, 3))
    assert "has 2 inputs" in refusal(model, "invalid_samples", samples=path).error.message
    (folder := tmp_path / "single").mkdir()
    finding = compile_file(save_graph(folder, tf.nn.relu, (2, 3)), samples=path).finding
    assert (finding["inputs"], len(finding["cases"])) == ("samples", 2)

import json

import pytest
import tensorflow as tf

from compiler_core.errors import CompileError
from compiler_core.inspection import inspect_model
from tests.helpers.tf_models import concrete, save_graph, small_cnn


def tensor(name, shape):
    return {"name": name, "dtype": "float32", "shape": shape}


def test_a_keras_model(tmp_path):
    small_cnn().save(tmp_path / "m.keras")
    found = inspect_model(tmp_path / "m.keras", tmp_path)
    assert found == json.loads((tmp_path / "inspection.json").read_text())
    assert (found["format"], found["error"], found["operators"]["BatchNormalization"]) == (
        "keras",
        None,
        1,
    )
    assert found["signatures"] == [
        {
            "signature": "serving_default",
            "inputs": [tensor("image", [None, 8, 8, 3])],
            "outputs": [tensor("label", [None, 5])],
        }
    ]


def test_a_graph_that_would_not_convert_still_shows_its_names(tmp_path):
    found = inspect_model(
        save_graph(tmp_path, lambda x: tf.math.zeta(x, x, "odd"), (None, 2)), tmp_path
    )
    assert (found["unsupported"], found["error"]["code"]) == (
        {"Zeta": ["odd"]},
        "unsupported_operator",
    )
    (signature,) = found["signatures"]
    assert (signature["inputs"], signature["outputs"][0]["name"]) == (
        [tensor("x0", [None, 2])],
        "y0",
    )


def test_a_saved_model_lists_signatures_that_would_be_dropped(tmp_path):
    functions = {"serving_default": tf.tanh, "odd": lambda x: tf.math.zeta(x, x)}
    signatures = {key: concrete(lambda x, f=f: f(x), (2,)) for key, f in functions.items()}
    tf.saved_model.save(tf.Module(), str(tmp_path / "m"), signatures)
    found = inspect_model(tmp_path / "m", tmp_path)
    assert [s["signature"] for s in found["signatures"]] == ["serving_default", "odd"]
    assert list(found["dropped_signatures"]) == ["odd"] and found["operators"]["Tanh"] == 1


def test_a_tflite_file_and_a_file_that_is_no_model(quick_model, tmp_path):
    assert inspect_model(quick_model, tmp_path)["operators"] == {"CONV_2D": 1, "RELU": 1}
    with pytest.raises(CompileError, match="JSON"):
        inspect_model(tmp_path / "inspection.json", tmp_path)

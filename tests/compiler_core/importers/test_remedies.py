"""Each remedy is followed, by pasting the settings that it prints."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from compiler_core.inspection import inspect_model
from tests.helpers import onnx_models
from tests.helpers.compiling import advised_settings, assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import save_graph

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
X, W = normal(4, 4), normal(4, 4, seed=1)


def named(x, name):
    return tf.identity(x, name)


def test_operators_at_both_ends_are_cut_off(tmp_path):
    def model(x):
        start = tf.linalg.inv(x, name="start")
        return tf.linalg.cholesky(tf.tanh(start @ W, "end"))

    path = save_graph(tmp_path, model, (4, 4))
    failed = refusal(path, "unsupported_operator")
    settings = advised_settings(failed)
    assert (settings["inputs"], settings["outputs"]) == (["start"], ["end"])
    compiled = compile_file(path, **settings, input_shapes={"start": [4, 4]})
    assert_close(compiled.run(start=X)["end"], np.tanh(X @ W))
    assert "the shape of 'start' in `input_shapes`" in failed.error.message
    assert inspect_model(path, tmp_path)["error"]["message"] == failed.error.message


@pytest.mark.parametrize(
    "model",
    [
        tf.linalg.inv,
        lambda x: x @ tf.linalg.inv(W),
        lambda x: tf.linalg.inv(tf.linalg.inv(x @ W) @ W.T) @ (W + 1),
    ],
    ids=["the only node", "weights", "between the layers"],
)
def test_no_cut_is_advised_where_none_would_help(tmp_path, model):
    message = refusal(save_graph(tmp_path, model, (4, 4)), "unsupported_operator").error.message
    assert message.endswith("Export the model without them.")


@pytest.mark.parametrize("given", [{}, {"inputs": ["wav"]}])
def test_a_cut_at_decode_wav_names_both_of_its_outputs(tmp_path, given):
    with tf.Graph().as_default() as graph:
        file = tf.io.read_file(tf.compat.v1.placeholder(tf.string, (), "path"))
        audio, rate = tf.audio.decode_wav(file, 1, 8, name="wav")
        named(audio / tf.cast(rate, tf.float32), "y")
    (path := tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    settings = advised_settings(refusal(path, "unsafe_model", **given))
    assert sorted(settings["inputs"]) == ["wav", "wav:1"]
    inputs = {"wav": normal(8, 1), "wav:1": np.int32(4)}
    assert_close(compile_file(path, **settings).run(**inputs)["y"], inputs["wav"] / 4)


def test_a_keyword_model_compiles_from_the_advised_cut_without_samples(tmp_path):
    def features(audio, rate):
        power = tf.raw_ops.AudioSpectrogram(
            input=audio, window_size=256, stride=128, magnitude_squared=True
        )
        return tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate)

    with tf.Graph().as_default() as graph:
        wav = tf.compat.v1.placeholder(tf.string, (), "file")
        named(features(*tf.audio.decode_wav(wav, 1, 800, name="wav")), "y")
    (path := tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    job = compile_file(path, **advised_settings(refusal(path, "unsupported_operator")))
    audio = normal(800, 1)
    for rate in np.int32([16000, 7938, 7937, 100]):
        actual = job.run(**{"wav": audio, "wav:1": rate})["y"]
        assert_close(actual, features(audio, rate), 1e-3)


def test_an_input_that_the_cut_leaves_out_is_added(tmp_path):
    path = save_graph(tmp_path, lambda a, b: tf.tanh(a, "t") * b, (4, 4), (4, 4))
    settings = advised_settings(refusal(path, "invalid_settings", inputs=["t"]))
    assert_close(compile_file(path, **settings).run(t=X, x1=W)["y0"], X * W)


def test_an_onnx_cut_is_tried_before_it_is_advised(tmp_path):
    """The second refusal shows only once the first node is gone."""
    text = """h = MatMul (x, w)  t = Tanh (h)  m = Cast <to = 16> (t)
              y = com.microsoft.Inverse (m)"""
    path = onnx_models.saved(onnx_models.model(text, {"x": X}, {"w": W}), tmp_path)
    settings = advised_settings(refusal(path, "unsupported_operator"))
    assert settings == {"outputs": ["t"]}
    assert_close(compile_file(path, **settings).run(x=X)["t"], np.tanh(X @ W))


def test_an_onnx_tensor_of_unknown_type_is_not_advised_as_an_input(tmp_path):
    text = "h = com.microsoft.Inverse (x)  y = MatMul (h, w)"
    path = onnx_models.saved(onnx_models.model(text, {"x": X}, {"w": W}), tmp_path)
    assert "settings" not in refusal(path, "unsupported_operator").error.message


def touching(marker, function):
    def layer(x, path=str(marker), function=function):
        open(path, "w").close()
        return x / 2 if function == "halve" else x[:, :3]

    layer.__name__ = "<lambda>"  # Keras then saves its code, and not only its name.
    return layer


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize("package", [keras, tf_keras])
@pytest.mark.slow
def test_lambdas_are_cut_off_and_never_run(tmp_path, package, suffix):
    marker, layers = tmp_path / "ran", package.layers
    x, dense = package.Input((4,)), layers.Dense(4, name="dense")
    scaled = layers.Lambda(touching(marker, "halve"), name="scale")(x)
    y = layers.Lambda(touching(marker, "halve"), name="last")(dense(scaled))
    package.Model(x, y).save(path := tmp_path / f"m.{suffix}")
    marker.unlink()
    settings = advised_settings(refusal(path, "unsafe_model"))
    assert settings == {"inputs": ["scale"], "outputs": ["dense"]}
    assert_close(compile_file(path, **settings).run(scale=X)["dense"], dense(X))
    refusal(path, "unsafe_model", inputs=["scale"])
    assert not marker.exists()


def test_a_lambda_that_changes_the_shape_in_a_file_without_shapes(tmp_path):
    layers = tf_keras.layers
    first = layers.Lambda(touching(tmp_path / "ran", "slice"), name="first", input_shape=(4,))
    model = tf_keras.Sequential([first, dense := layers.Dense(2, name="y")])
    model.save(path := tmp_path / "m.h5")
    assert "`input_shapes`" in refusal(path, "unsafe_model").error.message
    compiled = compile_file(path, inputs=["first"], input_shapes={"first": [None, 3]})
    assert_close(compiled.run(first=X[:, :3])["y"], dense(X[:, :3]))


@pytest.mark.slow
def test_augmentation_beside_a_lambda_has_a_way_out(tmp_path):
    """A .keras file cannot hold the Lambda, and a plain export keeps the augmentation."""
    layers, x = keras.layers, normal(2, 4, 4, 1)
    model = keras.Sequential(
        [keras.Input((4, 4, 1), name="x"), layers.RandomFlip(), layers.Lambda(lambda x: x * 2)]
    )
    model.save(saved := tmp_path / "m.keras")
    model.export(exported := tmp_path / "plain", verbose=False)
    messages = [
        refusal(saved, "unsafe_model").error.message,
        refusal(exported, "unsupported_operator").error.message,
    ]
    (call,) = {re.search(r"SavedModel from `(.*?)`", message)[1] for message in messages}
    eval(call, {"keras": keras, "model": model, "folder": tmp_path / "advised"})
    (y,) = compile_file(tmp_path / "advised").run("serving_default", x=x).values()
    assert_close(y, x * 2)


@pytest.mark.slow
@pytest.mark.parametrize("package", [keras, tf_keras])
def test_a_layer_of_the_user_is_exported_as_advised(tmp_path, package):
    class Doubling(package.layers.Layer):
        def call(self, x):
            return x * 2

    model = package.Sequential([package.Input((4,), name="x"), Doubling()])
    model.save(path := tmp_path / "m.keras")
    call = re.search(r"from `(.*?)`", refusal(path, "unsupported_operator").error.message)[1]
    eval(call, {"tf": tf, "model": model, "folder": str(tmp_path / "advised")})
    (y,) = compile_file(tmp_path / "advised").run("serving_default", x=X).values()
    assert_close(y, X * 2)


def selecting_at_the_end(x):
    """The result's size depends on the data, which no device or target but the CPU takes."""
    return tf.where(tf.tanh(x @ W, "end") > 0)


def in_format(format, folder):
    if format == "onnx":
        text = "h = MatMul (x0, w) end = Tanh (h) p = Relu (end) y = NonZero (p)"
        return onnx_models.saved(onnx_models.model(text, "float[4, 4] x0", {"w": W}), folder)
    path = save_graph(folder, selecting_at_the_end, (4, 4))
    return compile_file(path).model if format == "tflite" else path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "given"),
    [
        ("graphdef", {"targets": ["tflite", "nnapi"]}),
        ("graphdef", {"targets": ["tflite", "nnapi"], "quantization": {"mode": "float16"}}),
        ("onnx", {"device": "microcontroller"}),
        ("onnx", {"device": "gpu"}),
        ("tflite", {"device": "microcontroller"}),
    ],
)
def test_a_device_or_a_target_advises_a_cut_too(tmp_path, format, given):
    path = in_format(format, tmp_path)
    settings = advised_settings(refusal(path, "unsupported_operator", **given))
    (result,) = compile_file(path, **given, **settings).run(x0=X).values()
    assert result.shape == (4, 4) and ((result > 0) == (X @ W > 0)).all()


def test_a_device_advises_no_cut_that_it_would_refuse_too(tmp_path):
    def model(x):
        return tf.reduce_sum(tf.boolean_mask(x @ W, x[:, 0] > 0) @ W.T @ (W + 1))

    failed = refusal(save_graph(tmp_path, model, (4, 4)), "unsupported_operator", targets=["nnapi"])
    assert "with the settings" not in failed.error.message

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import randomize, small_cnn


def save(model, path):
    model.save(path)
    return path


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_cnn_under_any_name(tmp_path, suffix):
    model, x = small_cnn(), normal(3, 8, 8, 3)
    compiled = compile_file(save(model, tmp_path / f"m.{suffix}").rename(tmp_path / "MODEL.BIN"))
    assert compiled.operators == ["CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"]
    assert_close(compiled.run(image=x)["label"], model(x))


def test_the_same_file_gives_the_same_bytes(tmp_path):
    path = save(small_cnn(), tmp_path / "m.keras")
    assert compile_file(path).model.read_bytes() == compile_file(path).model.read_bytes()


def test_named_inputs_and_outputs_with_an_embedding(tmp_path):
    ids, gain = keras.Input((5,), dtype="int32", name="ids"), keras.Input((1,), name="gain")
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(7, 4)(ids))
    outputs = {"b": keras.layers.Dropout(0.5)(pooled) * gain, "a": keras.ops.gelu(pooled + 1)}
    model = keras.Model({"tokens": ids, "gain": gain}, outputs)
    inputs = {"tokens": np.int32([[6, 0, 3, 3, 1]]), "gain": normal(1, 1)}
    actual = compile_file(save(model, tmp_path / "m.keras")).run(**inputs)
    for name, expected in model(inputs).items():
        assert_close(actual[name], expected)


def test_a_cut_at_layer_names(tmp_path):
    model, x = small_cnn(), normal(2, 6, 6, 4)
    compiled = compile_file(save(model, tmp_path / "m.keras"), inputs=["conv"], outputs=["relu"])
    assert_close(compiled.run(conv=x)["relu"], model.get_layer("relu")(model.get_layer("norm")(x)))


def test_mixed_precision_is_computed_in_float32_behind_the_same_interface(tmp_path):
    layer = keras.layers.Dense(3, "tanh", dtype="mixed_float16", name="y")
    model, x = keras.Sequential([keras.Input((5,), name="x"), layer]), normal(2, 5)
    compiled = compile_file(save(model, tmp_path / "m.keras"))
    assert_close(compiled.run(x=x)["y"], np.tanh(x @ layer.kernel.numpy()).astype(np.float16), 1e-3)
    assert "mixed-precision" in compiled.report["notes"][0]


def test_weights_alone(tmp_path):
    small_cnn().save_weights(path := tmp_path / "m.weights.h5")
    assert "model.save(" in refusal(path, "weights_only").error.message


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_lambda_never_runs(tmp_path, suffix):
    marker = tmp_path / "ran"
    layer = keras.layers.Lambda(
        lambda x, p=str(marker): (open(p, "w").close(), x)[1], (3,), name="sneaky"
    )
    path = save(keras.Sequential([keras.Input((3,)), layer]), tmp_path / f"m.{suffix}")
    marker.unlink(missing_ok=True)
    assert "'sneaky'" in refusal(path, "unsafe_model").error.message
    assert not marker.exists()


def edited(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    edit(config["config"]["layers"][1])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    return path


def function(module, name):
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (lambda layer: layer.update(module="mine", class_name="Custom"), "unsupported_operator"),
        (lambda layer: layer.update(module="mine"), "unsupported_operator"),
        (lambda layer: layer.update(class_name="TFSMLayer"), "unsafe_model"),
        (
            lambda layer: layer["config"].update(activation=function("keras.utils", "get_file")),
            "unsupported_operator",
        ),
        (lambda layer: layer["config"].update(filters="many"), "invalid_model"),
    ],
)
def test_only_keras_own_layers_and_functions_load(tmp_path, edit, code):
    refusal(edited(save(small_cnn(), tmp_path / "m.keras"), edit), code)


@pytest.mark.parametrize("way", ["storage", "virtual", "link", "soft link"])
def test_weights_may_not_come_from_another_file(tmp_path, way):
    path, other = save(small_cnn(), tmp_path / "m.h5"), str(tmp_path / "secret")
    with h5py.File(path, "a") as file:
        group = file["model_weights"]
        if way == "storage":
            group.create_dataset("leak", (4,), "f4", external=[(other, 0, 16)])
        elif way == "virtual":
            (layout := h5py.VirtualLayout((4,), "f4"))[:] = h5py.VirtualSource(other, "x", (4,))
            group.create_virtual_dataset("leak", layout)
        else:
            group["leak"] = h5py.ExternalLink(other, "x") if way == "link" else h5py.SoftLink("/x")
    assert "'model_weights/leak'" in refusal(path, "unsafe_model").error.message


def keras_2_model():
    """Keras 3 loads neither its TensorFlow functions nor its depthwise layer's configuration."""
    image = tf_keras.Input((6, 6, 2), name="image")
    x = tf_keras.layers.DepthwiseConv2D(3, bias_initializer="normal")(image * 2 - 1)
    x = tf.nn.swish(tf.concat([x[:, 1:], x[:, :1]], 1))
    return tf_keras.Model(image, tf_keras.layers.Dense(3, "tanh", name="head")(x))


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_keras_2_file(tmp_path, suffix):
    model, x = keras_2_model(), normal(3, 6, 6, 2)
    assert_close(compile_file(save(model, tmp_path / f"m.{suffix}")).run(image=x)["head"], model(x))


def test_a_keras_2_lambda_never_runs(tmp_path):
    marker = tmp_path / "ran"
    layer = tf_keras.layers.Lambda(lambda x, p=str(marker): (open(p, "w").close(), x)[1])
    path = save(tf_keras.Sequential([tf_keras.Input((3,)), layer]), tmp_path / "m.h5")
    marker.unlink()
    refusal(path, "unsafe_model")
    assert not marker.exists()


def test_a_keras_2_function_layer_may_only_build_operators(tmp_path):
    path = save(keras_2_model(), tmp_path / "m.h5")
    with h5py.File(path, "a") as file:
        config = file.attrs["model_config"]
        file.attrs["model_config"] = config.replace('"math.multiply"', '"io.gfile.mkdir"')
    assert "hold or call Python code" in refusal(path, "unsafe_model").error.message


def test_dilated_convolutions_on_open_sizes_need_no_shape_arithmetic(tmp_path):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None, None, 3), name="x"),
            layers.Conv2D(4, 3, dilation_rate=2, padding="same", activation="relu"),
            layers.DepthwiseConv2D((2, 3), dilation_rate=(3, 2), padding="same"),
            layers.Conv2D(2, 3, dilation_rate=3),
        ]
    )
    compiled = compile_file(save(randomize(model), tmp_path / "m.keras"))
    assert compiled.operators == ["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D"]
    for x in (normal(2, 11, 9, 3), normal(1, 12, 13, 3)):
        (y,) = compiled.run(x=x).values()
        assert_close(y, model(x))

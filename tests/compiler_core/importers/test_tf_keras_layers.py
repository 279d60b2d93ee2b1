"""Keras layers that trace to control flow, state or rare operators, against Keras itself."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import randomize


def compiled_and_model(folder, build, **input_options):
    keras.utils.set_random_seed(0)
    x = keras.Input(name="x", **input_options)
    model = randomize(keras.Model(x, layers.Identity(name="y")(build(x))))
    model.save(folder / "model.keras")
    return compile_file(folder / "model.keras"), model


def masked_text_model(ids):
    x = layers.Embedding(9, 4, mask_zero=True)(ids)
    x = layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    x = layers.Bidirectional(layers.GRU(3, return_sequences=True))(x)
    return layers.LSTM(2)(x)


@pytest.mark.parametrize("length", [None, 4])
def test_masked_attention_and_recurrence(tmp_path, length):
    compiled, model = compiled_and_model(tmp_path, masked_text_model, shape=[length], dtype="int32")
    ids = np.int32([[3, 8, 0, 0], [1, 2, 3, 4], [5, 0, 7, 0]])
    assert_close(compiled.run(x=ids)["y"], model(ids))
    assert ("WHILE" in compiled.operators) == (length is None)


@pytest.mark.slow
@pytest.mark.parametrize(("features", "units", "is_loop"), [(4, 330, True), (3400, 32, False)])
def test_large_state_weights_keep_a_short_layer_a_loop(tmp_path, features, units, is_loop):
    compiled, model = compiled_and_model(tmp_path, layers.LSTM(units), shape=(6, features))
    x = normal(2, 6, features)
    assert_close(compiled.run(x=x)["y"], model(x))
    assert ("WHILE" in compiled.operators) == is_loop


@pytest.mark.slow
@pytest.mark.parametrize("stateful", [False, True])
def test_only_a_stateful_layer_remembers(tmp_path, stateful):
    layer = layers.LSTM(3, stateful=stateful, return_sequences=True)
    compiled, model = compiled_and_model(tmp_path, layer, batch_shape=(2, None, 4))
    call = litert.interpreter(compiled.model, xnnpack=True).get_signature_runner()
    for length in (3, 1, 3):
        x = normal(2, length, 4)
        assert_close(call(x=x)["y"], model(x))


SMALL_AND_LARGE = [(3, 20), (20, 3), (2, 2), (6, 8), (13, 17), (40, 1), (5, 9)]


@pytest.mark.parametrize("shape", [(None, None, 3), (None, 20, 3)])
def test_a_center_crop_enlarges_a_small_image_as_keras_does(tmp_path, shape):
    compiled, model = compiled_and_model(tmp_path, layers.CenterCrop(6, 8), shape=shape)
    for height, width in SMALL_AND_LARGE:
        x = normal(2, height, shape[1] or width, 3)
        assert_close(compiled.run(x=x)["y"], model(x))


def each_step_of_masked_text(ids):
    return layers.TimeDistributed(layers.Dense(2))(layers.Embedding(9, 4, mask_zero=True)(ids))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (layers.TimeDistributed(layers.Dense(2)), (None, 3)),
        (layers.TimeDistributed(layers.Conv1D(2, 2)), (None, None, 3)),
        (each_step_of_masked_text, (None,)),
        (layers.RandomCrop(3, 4), (None, None, 3)),
    ],
)
def test_layers_that_keras_traces_otherwise_at_open_sizes(tmp_path, build, shape):
    compiled, model = compiled_and_model(tmp_path, build, shape=shape)
    for batch, length in [(2, 5), (4, 3)]:
        x = np.floor(abs(normal(batch, *(size or length for size in shape))) * 2)
        assert_close(compiled.run(x=x)["y"], model(x, training=False))


def test_a_model_is_traced_at_its_pinned_sizes(tmp_path):
    _, model = compiled_and_model(tmp_path, layers.CenterCrop(6, 8), shape=(None, None, 3))
    compiled = compile_file(tmp_path / "model.keras", input_shapes={"x": [1, 9, 12, 3]})
    x = normal(1, 9, 12, 3)
    assert_close(compiled.run(x=x)["y"], model(x))
    assert "RESIZE_BILINEAR" not in compiled.operators


@pytest.mark.parametrize("depth", [0, 110])
def test_a_trace_that_differs_from_keras_fails_the_job(tmp_path, monkeypatch, depth):
    copies = [layers.Identity() for _ in range(depth)]
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2), layers.Rescaling(2.0), *copies])
    model.save(tmp_path / "model.keras")
    monkeypatch.setattr(
        layers.Rescaling, "call", lambda self, x: x * (2.0 if tf.executing_eagerly() else 2.1)
    )
    refusal(tmp_path / "model.keras", "verification_failed")

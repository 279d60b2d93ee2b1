"""Keras layers that trace to control flow, state or rare operators, against Keras itself."""

import keras
import numpy as np
import pytest
from keras import layers

from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal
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


@pytest.mark.parametrize("stateful", [False, True])
def test_only_a_stateful_layer_remembers(tmp_path, stateful):
    layer = layers.LSTM(3, stateful=stateful, return_sequences=True)
    compiled, model = compiled_and_model(tmp_path, layer, batch_shape=(2, None, 4))
    call = litert.interpreter(compiled.model, xnnpack=True).get_signature_runner()
    for length in (3, 1, 3):
        x = normal(2, length, 4)
        assert_close(call(x=x)["y"], model(x))

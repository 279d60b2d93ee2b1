"""Writes small_cnn.keras: an untrained image classifier with something for the passes to do."""

from pathlib import Path

import keras
import numpy as np


def small_cnn() -> keras.Model:
    keras.utils.set_random_seed(0)
    x = image = keras.Input((32, 32, 3), name="image")
    for filters in (8, 16):
        x = keras.layers.Conv2D(filters, 3, padding="same")(x)
        x = keras.layers.ReLU(6)(keras.layers.BatchNormalization()(x))
        x = keras.layers.MaxPooling2D()(x)
    x = keras.layers.GlobalAveragePooling2D()(x)
    model = keras.Model(image, keras.layers.Dense(10, "softmax", name="label")(x))
    # Passes over noise give the batch normalizations statistics of their own.
    for seed in range(20):
        model(np.random.default_rng(seed).random((8, 32, 32, 3), np.float32), training=True)
    return model


if __name__ == "__main__":
    small_cnn().save(Path(__file__).with_name("small_cnn.keras"))

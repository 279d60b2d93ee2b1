"""Layers that choose what to do from a size in Python, and so trace wrongly when it is open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf


@contextmanager
def deciding_at_run_time(model: Any) -> Iterator[None]:
    """While it lasts, these layers trace to what they do when called on a tensor of any size."""
    replaced = [
        (layer, method, stand_in)
        for layer in model._flatten_layers()
        for kind, method, stand_in in _STAND_INS
        if isinstance(layer, kind)
    ]
    originals = [getattr(layer, method) for layer, method, _ in replaced]
    for (layer, method, stand_in), original in zip(replaced, originals, strict=True):
        setattr(layer, method, partial(stand_in, layer, original))
    try:
        yield
    finally:
        for (layer, method, _), original in zip(replaced, originals, strict=True):
            setattr(layer, method, original)


def _center_crop(layer: Any, own_crop: Any, images: Any, interpolation: str = "bilinear") -> Any:
    """An image smaller than the crop is cut to the crop's proportions instead, and then enlarged.
    Keras's own trace takes every image of open size to be large enough."""
    axes = (-2, -1) if layer.data_format == "channels_first" else (-3, -2)
    if all(images.shape[axis] is not None for axis in axes):
        return own_crop(images, interpolation)
    height, width = (tf.shape(images)[axis] for axis in axes)
    fits = tf.logical_and(height >= layer.height, width >= layer.width)
    wanted = layer.height, layer.width
    proportional = width * layer.height // layer.width, height * layer.width // layer.height
    box = [slice(None)] * len(images.shape)
    for axis, size, own, other in zip(axes, (height, width), wanted, proportional, strict=True):
        length = tf.where(fits, own, tf.maximum(tf.minimum(other, size), 1))
        start = (size - length) // 2
        box[axis] = slice(start, start + length)
    return keras.ops.image.resize(
        images[tuple(box)], wanted, interpolation, data_format=layer.data_format
    )


def _no_random_crop(layer: Any, own_choice: Any, *args: Any, **kwargs: Any) -> tuple[int, int]:
    """Inference crops nothing, but Keras still works out a corner, and needs the sizes for that."""
    return 0, 0


def _each_step(
    layer: Any, own_call: Any, inputs: Any, training: bool | None = None, mask: Any = None
) -> Any:
    """All steps at once, as one batch. Keras's own trace takes the batch size for their number."""
    if inputs.shape[1] is not None:
        return own_call(inputs, training=training, mask=mask)
    batch, steps = keras.ops.shape(inputs)[:2]

    def as_one_step(x: Any) -> Any:
        return tf.reshape(x, [batch * steps, 1, *keras.ops.shape(x)[2:]])

    step_mask = None if mask is None else as_one_step(mask)
    results = own_call(as_one_step(inputs), training=training, mask=step_mask)
    return tf.reshape(results, [batch, steps, *keras.ops.shape(results)[2:]])


# Keras 2's layers of these names trace as they run.
_STAND_INS: list[tuple[type, str, Callable[..., Any]]] = [
    (keras.layers.CenterCrop, "_center_crop", _center_crop),
    (keras.layers.RandomCrop, "get_random_transformation", _no_random_crop),
    (keras.layers.TimeDistributed, "call", _each_step),
]

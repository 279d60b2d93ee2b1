"""float64 arithmetic on sizes and integers is right to the last bit."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import litert
from tests.helpers.compiling import compile_file, normal
from tests.helpers.tf_models import save_graph

INTEGERS = tf.TensorSpec([None], tf.int32)


def arithmetic(a, b):
    ratio, wide = a / b, tf.cast(a, tf.float64)
    share = wide * 0.7
    return [
        *(ratio, share, ratio * share, share / ratio, wide / 4, -ratio * 8, abs(ratio)),
        *(ratio + share, share - wide * 0.1 * 7, ratio + 1e-30, ratio - ratio),
        *(tf.floor(ratio), tf.math.ceil(share), tf.round(wide / 2), tf.round(ratio), wide // 0.1),
        *(tf.maximum(ratio, share), tf.minimum(ratio, 3.0), share < ratio, share >= 7),
        *(tf.cast(share, tf.int32), tf.cast(ratio * 224, tf.float32)),
    ]


def test_every_operation_gives_tensorflows_bits(tmp_path):
    random = np.random.default_rng(0)
    large = random.integers(-(2**31), 2**31, (2, 20000)) >> random.integers(0, 31, (2, 20000))
    small = np.mgrid[-60:200, 1:40].reshape(2, -1)
    a, b = np.concatenate([small, large], 1).astype(np.int32)
    b[b == 0] = 3
    path = save_graph(tmp_path, arithmetic, INTEGERS, INTEGERS)
    compiled = compile_file(path, {"0/x0": a[::70] | 1, "0/x1": b[::70]})
    for xnnpack in (False, True):
        actual = litert.run(compiled.model, {"x0": a, "x1": b}, xnnpack=xnnpack)
        for index, expected in enumerate(arithmetic(tf.constant(a), tf.constant(b))):
            np.testing.assert_array_equal(actual[f"y{index}"], expected, str(index), strict=True)


@pytest.mark.parametrize("fraction", [0.9, 0.7])
def test_a_central_crop_is_right_at_every_size(tmp_path, fraction):
    def crop(x):
        return tf.image.central_crop(x, fraction)

    compiled = compile_file(save_graph(tmp_path, crop, (1, None, None, 1)))
    call = litert.interpreter(compiled.model, xnnpack=True).get_signature_runner()
    traced = tf.function(crop, [tf.TensorSpec((1, None, None, 1))], autograph=False)
    for height in [*range(1, 130), 1000, 100_000]:
        x = normal(1, height, 1 + height * 7 % 23, 1)
        np.testing.assert_array_equal(call(x0=x)["y0"], traced(x), strict=True)

"""Random graphs under random knobs, judged by eager TensorFlow on inputs of our own."""

import numpy as np
import pytest
import tensorflow as tf

from compiler_core.passes import PASSES
from tests.helpers.compiling import assert_close, compile_file, normal
from tests.helpers.tf_models import save_graph


def random_network(seed):
    """A function of one [batch, 4, 4, 4] tensor. Equal sides let a mixed-up axis pass for right."""

    def network(x):
        random = np.random.default_rng(seed)

        def pick(*options):
            return options[random.integers(len(options))]

        def weights(*shape):
            return np.float32(random.choice([-1, 1], shape) * random.uniform(0.5, 1.5, shape))

        def constant():
            return weights(*pick((), (4,), (4, 1), (1, 1, 1, 4), (4, 4, 4)))

        def flattened(y):
            return tf.reshape(y, [tf.shape(y)[0], -1, 4])

        arithmetic = (tf.add, tf.subtract, tf.multiply)
        steps = [
            lambda y: tf.nn.conv2d(y, weights(3, 3, 4, 4) / 6, 1, "SAME"),
            lambda y: tf.nn.conv2d(
                tf.pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]]), weights(3, 3, 4, 4) / 6, 1, "VALID"
            ),
            lambda y: tf.nn.depthwise_conv2d(y, weights(2, 2, 4, 1) / 2, [1] * 4, "SAME"),
            lambda y: tf.nn.conv2d_transpose(y, weights(2, 2, 4, 4) / 4, tf.shape(y), 1, "SAME"),
            lambda y: tf.reshape(flattened(y) @ (weights(4, 4) / 2), tf.shape(y)),
            lambda y: y @ (weights(4, 4) / 2),
            *[lambda y: pick(*arithmetic, tf.divide)(y, constant())] * 3,
            lambda y: pick(*arithmetic)(constant(), y),
            lambda y: pick(*arithmetic)(y, tf.tanh(pick(*values))),
            lambda y: y + tf.broadcast_to(constant(), tf.shape(y)),
            lambda y: y - tf.tile(tf.reduce_mean(y, 1, True), [1, 4, 1, 1]) / 2,
            lambda y: pick(tf.nn.relu, tf.nn.relu6, tf.nn.gelu, tf.identity, tf.sigmoid)(y),
            lambda y: tf.clip_by_value(y, *pick((-1.0, 1.0), (0.0, 6.0), (-0.5, 2.0))),
            *[lambda y: tf.transpose(y, [0, *1 + random.permutation(3)])] * 2,
            lambda y: tf.concat(
                [tf.concat([y[..., 2:3], y[..., :1]], 3), pick(*values)[..., 1:3]], 3
            ),
            lambda y: pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(y, 2, 1, "SAME"),
            lambda y: tf.squeeze(tf.expand_dims(y, 2), 2)[:, ::-1],
        ]
        values = [x]
        for _ in range(14):
            values.append(pick(*steps)(pick(*[values[-1]] * 5, pick(*values))))
        return values[-1] + x / 8, pick(*values) + x / 8

    return network


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_under_random_knobs(tmp_path, seed):
    random = np.random.default_rng(seed)
    share_on = random.choice([0, 0.5, 0.8, 1, 1])
    knobs = {
        name: bool(random.random() < share_on) for name, rule in PASSES.items() if rule.default
    }
    network, x = random_network(seed), normal(3, 4, 4, 4, seed=seed)
    path = save_graph(tmp_path, network, (None if seed % 2 else 3, 4, 4, 4))
    actual = compile_file(path, knobs=knobs, outputs=["y0", "y1"]).run(x0=x)
    for name, expected in zip(["y0", "y1"], network(tf.constant(x)), strict=True):
        assert_close(actual[name], expected)

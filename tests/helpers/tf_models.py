"""Source models, made with TensorFlow and Keras."""

import keras
import numpy as np
import tensorflow as tf

from tests.helpers.compiling import normal


def spec(shape, dtype=tf.float32):
    return shape if isinstance(shape, tf.TensorSpec) else tf.TensorSpec(shape, dtype)


def graph_def(function, *shapes):
    """A frozen graph with inputs x0, x1... and outputs y0, y1..."""
    with tf.Graph().as_default() as graph:
        specs = [spec(shape) for shape in shapes]
        inputs = [tf.compat.v1.placeholder(s.dtype, s.shape, f"x{i}") for i, s in enumerate(specs)]
        for index, output in enumerate(tf.nest.flatten(function(*inputs))):
            tf.identity(output, f"y{index}")
    return graph.as_graph_def()


def save_graph(folder, function, *shapes):
    (path := folder / "model.pb").write_bytes(graph_def(function, *shapes).SerializeToString())
    return path


def conv_chain(x):
    """Convolution, two scalings, two shifts and a ReLU: one operator once fused. x is [n,6,6,3]."""
    y = tf.nn.conv2d(x, normal(3, 3, 3, 4), 1, "SAME", name="conv")
    y = tf.multiply(tf.add(y, 0.5, "shift"), normal(4), "scale")
    return tf.nn.relu((y - normal(4, seed=1)) / 3.0, "relu")


def randomize(model):
    """Give biases and normalization statistics values that would show a wrong fold."""
    random = np.random.default_rng(0)
    for variable in model.weights:
        if variable.name in ("gamma", "moving_variance"):
            variable.assign(random.uniform(0.5, 1.5, variable.shape))
        elif variable.name in ("beta", "moving_mean", "bias"):
            variable.assign(random.normal(0, 0.1, variable.shape))
    return model


def small_cnn():
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 8, 3), name="image")
    x = keras.layers.Conv2D(4, 3, name="conv")(image)
    x = keras.layers.ReLU(6, name="relu")(keras.layers.BatchNormalization(name="norm")(x))
    x = keras.layers.Flatten(name="flatten")(keras.layers.MaxPooling2D(name="pool")(x))
    return randomize(keras.Model(image, keras.layers.Dense(5, "softmax", name="label")(x)))


def convert_with_google(folder, functions, trackable=None, **options):
    """A TFLite file from TensorFlow's own converter, for tests of TFLite as a source."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, trackable or tf.Module())
    for name, value in options.items():
        owner = converter.target_spec if name.startswith("supported_") else converter
        setattr(owner, name, value)
    (path := folder / "source.tflite").write_bytes(converter.convert())
    return path


def concrete(function, *shapes):
    return tf.function(function, autograph=False).get_concrete_function(*map(spec, shapes))

"""GraphDef, SavedModel and traced Keras models: one graph format, and one set of lowerings."""

import os

# Read by TensorFlow and Keras as they load, which no module here does before this one.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

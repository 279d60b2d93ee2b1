"""GraphDef, SavedModel and traced Keras models: one graph format, and one set of lowerings."""

import os

# Read by TensorFlow and Keras as they load, which no module here does before this one.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["KERAS_BACKEND"] = "tensorflow"
# Newer CPUs would get oneDNN by default, with which the reference ran ResNet 60 times slower.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

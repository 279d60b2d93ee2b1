"""Keras 3 and Keras 2. A file is loaded by the one that saved it."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tf_keras
from keras.src.applications import convnext, inception_resnet_v2
from keras.src.backend.common import global_state
from keras.src.saving import saving_lib
from tf_keras.src.applications import convnext as convnext_2
from tf_keras.src.applications import inception_resnet_v2 as inception_resnet_v2_2

from compiler_core.importers.interface import Found

_COMMON = ("layers", "activations", "initializers", "regularizers", "constraints")
# A nested model's compile settings are loaded even when the outer model's are not.
_TRAINING = ("losses", "metrics", "optimizers")


@dataclass(frozen=True)
class Library:
    package: Any
    # Where the classes and functions that a file may name are.
    namespaces: tuple[Any, ...]
    # Keras's applications use these layers, but Keras does not export them.
    application_layers: dict[str, type]

    def load(self, found: Found, scratch: Path) -> Any:
        path = found.path
        if found.path.is_file():  # Keras goes by the suffix.
            (path := scratch / "model.h5").symlink_to(found.path.resolve())
        elif self.package is tf_keras:  # It reads no folders.
            packed = shutil.make_archive(str(scratch / "model"), "zip", found.path)
            path = Path(packed).rename(scratch / "model.keras")
        # Generated names then repeat from run to run.
        if self.package is keras:
            keras.backend.clear_session(free_memory=False)
            # Keras looks for this under a key that it never sets, and so builds a layer for each.
            skipped = saving_lib.get_attr_skipset("Layer")
            global_state.set_global_attribute("saving_attr_skiplist_Layer", skipped)
        else:
            tf_keras.backend.reset_uids()
        with tf.variable_creator_scope(self._create_variable):
            return self.package.models.load_model(
                str(path), self.application_layers, compile=False, safe_mode=True
            )

    def _create_variable(self, create: Any, **options: Any) -> Any:
        # A kernel is about to be overwritten from the file, so drawing its first values is waste.
        shape, is_drawn = options.get("shape"), callable(options["initial_value"])
        if options.get("name") == "kernel" and shape is not None and is_drawn:
            options["initial_value"] = lambda: tf.zeros(shape, options["dtype"])
        # TensorFlow builds a kernel for each new name, and Keras 3 keeps names of its own.
        if self.package is keras:
            options["name"] = "weight/"
        return create(**options)


def _library(package: Any, more: tuple[Any, ...], *layers: type) -> Library:
    spaces = [getattr(package, name) for name in (*_COMMON, *_TRAINING)]
    spaces += [package.optimizers.schedules, *more]
    return Library(package, tuple(spaces), {layer.__name__: layer for layer in layers})


KERAS_3 = _library(
    keras,
    (keras.ops, keras.dtype_policies, keras.quantizers),
    convnext.LayerScale,
    convnext.StochasticDepth,
    inception_resnet_v2.CustomScaleLayer,
)
KERAS_2 = _library(
    tf_keras,
    (tf_keras.mixed_precision,),
    convnext_2.LayerScale,
    convnext_2.StochasticDepth,
    inception_resnet_v2_2.CustomScaleLayer,
)

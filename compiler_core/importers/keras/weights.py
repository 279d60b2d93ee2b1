"""Loads a model's weights from an HDF5 file of any release."""

import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tf_keras
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_lib
from tf_keras.src.saving import saving_lib as saving_lib_2
from tf_keras.src.saving.legacy import hdf5_format

from compiler_core.importers.keras.files import Configuration, text_attribute

# Where Keras 2.12 to 2.14 kept a model's layers.
_OLD_LAYERS = "_layer_checkpoint_dependencies"
# Keras 3.0 began the names of an attention layer's projections with an underscore.
_OLD_PROJECTION = re.compile(r"(/multi_head_attention[_\d]*)/_(\w+_dense)$")
_NUMBERED = re.compile(r"^(.*?)(?:_(\d{1,9}))?$", re.DOTALL)


def load_weights(model: Any, configuration: Configuration, scratch: Path) -> None:
    with h5py.File(configuration.weights, "r") as file:
        group = file.get("model_weights", file)
        if any(name.startswith("layer_names") for name in group.attrs):
            _load_in_order(model, group)
            return
        has_old_groups = any(name == _OLD_LAYERS or "\\" in name for name in file)
        if isinstance(model, keras.Model) and configuration.is_older_than(3, 4):
            has_old_groups |= any(map(_OLD_PROJECTION.search, paths_in(file)))
    path = configuration.weights
    if has_old_groups:
        path = shutil.copyfile(path, scratch / "renamed.weights.h5")
        with h5py.File(path, "r+") as file:
            _rename_groups(file, isinstance(model, keras.Model))
    _load_by_attribute(model, path, configuration.assets)


def _load_in_order(model: Any, group: Any) -> None:
    """The format of an .h5: a list of layers, each with a list of weights."""
    if isinstance(model, keras.Model):
        legacy_h5_format.load_weights_from_hdf5_group(group, model)
        return
    hdf5_format.load_weights_from_hdf5_group(group, model)
    if text_attribute(group, "backend") == "theano":
        _flip_kernels(model)


def _flip_kernels(model: Any) -> None:
    """Theano convolves where TensorFlow correlates."""
    for layer in model._flatten_layers():
        if type(layer).__name__.startswith("Conv"):
            for key in ("kernel", "recurrent_kernel"):
                if (kernel := getattr(layer, key, None)) is not None:
                    window = tuple(range(len(kernel.shape) - 2))
                    kernel.assign(np.flip(kernel.numpy(), window))


def _load_by_attribute(model: Any, path: Path, assets: Path | None) -> None:
    """The format inside a .keras file: a group for each attribute that holds layers."""
    is_keras_2 = isinstance(model, tf_keras.Model)
    saving = saving_lib_2 if is_keras_2 else saving_lib
    weights = saving.H5IOStore(str(path), mode="r")
    vocabularies = saving.DiskIOStore(str(assets), mode="r") if assets else None
    try:
        saving._load_state(model, weights, vocabularies, "", False, set())
    finally:
        weights.close()
    if is_keras_2:
        for layer in model._flatten_layers():
            layer.finalize_state()


def paths_in(file: Any) -> list[str]:
    paths: list[str] = []
    file.visit(paths.append)
    return paths


def _rename_groups(file: Any, is_keras_3: bool) -> None:
    # On Windows, Keras 2 joined paths with backslashes, which made each one a single name.
    for name in sorted(name for name in file if "\\" in name):
        file.move(name, name.replace("\\", "/"))
    for old in reversed(paths_in(file)):  # Inner models first, while their paths still hold.
        if is_keras_3 and _OLD_PROJECTION.search(old):
            file.move(old, _OLD_PROJECTION.sub(r"\1/\2", old))
        if old.rpartition("/")[2] == _OLD_LAYERS:
            _renumber(file[old])
            file.move(old, old.removesuffix(_OLD_LAYERS) + "layers")


def _renumber(layers: Any) -> None:
    """Keras 2.12 and 2.13 counted a layer with weights twice: dense, dense_2, dense_4."""
    by_class = defaultdict(list)
    for name in layers:
        stem, number = _NUMBERED.findall(name)[0]
        by_class[stem].append((int(number or 0), name))
    for stem, members in by_class.items():
        for position, (_, name) in enumerate(sorted(members)):
            layers.move(name, f"{stem}_{position}" if position else stem)

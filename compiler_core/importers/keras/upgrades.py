"""Rewrites a configuration from an earlier Keras into one that the installed Keras reads.

It runs before screening, so all that it writes is screened too.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from compiler_core.errors import listed
from compiler_core.importers.keras.activations import guessed_activations, upgrade_activations
from compiler_core.importers.keras.files import MALFORMED, Configuration, Entry, damaged
from compiler_core.importers.keras.libraries import KERAS_2, OPERATION_MODULES, Library
from compiler_core.importers.keras.model_optimization import upgrade_wrapper
from compiler_core.importers.keras.old_layers import UpSamplingFromCorners
from compiler_core.importers.keras.unsaved import restore_arguments

_RENAMED_CLASSES = {
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "UnifiedGRU": "GRU",
    "UnifiedLSTM": "LSTM",
    "PolicyV1": "Policy",
}
# Keras converts their weights when it loads them into these layers.
_CUDNN_LAYERS: dict[str, tuple[str, dict[str, Any]]] = {
    "CuDNNGRU": ("GRU", {"recurrent_activation": "sigmoid", "reset_after": True}),
    "CuDNNLSTM": ("LSTM", {"recurrent_activation": "sigmoid"}),
}
_MERGE_MODES = {
    "sum": "Add",
    "mul": "Multiply",
    "ave": "Average",
    "max": "Maximum",
    "concat": "Concatenate",
}
# None of these had any effect on inference.
_DROPPED_ARGUMENTS = {"RandomRotation": "value_range", "FFT": "axis", "Policy": "loss_scale"}
_RENAMED_ARGUMENTS = {
    "Reshape": {"new_shape": "newshape"},
    "MultiHot": {"num_tokens": "num_classes"},
    "Threshold": {"threshold_value": "threshold", "value": "default_value"},
}


def upgrade(configuration: Configuration, library: Library, flags: Mapping[str, bool]) -> None:
    try:
        configuration.open_flags.update(restore_arguments(configuration, flags))
        for entry in configuration.entries():
            _drop_training_settings(entry)
            upgrade_wrapper(entry)
            _upgrade_class(entry)
            _upgrade_arguments(entry)
            upgrade_activations(entry, library.custom_objects)
            if library is KERAS_2:
                _upgrade_keras_2(entry, configuration)
            else:
                _upgrade_keras_3(entry, configuration)
            _upgrade_module(entry, library)
    except MALFORMED as error:
        raise damaged(error) from error


def assumptions(configuration: Configuration, library: Library) -> list[str]:
    """Notes on what a file leaves open. Verification cannot tell, as it assumes the same."""
    entries, notes = list(configuration.entries()), []
    guessed = {name for x in entries for name in guessed_activations(x, library.custom_objects)}
    if guessed:
        notes.append(
            f"The file gives only the name of {listed(sorted(guessed))}, so TensorFlow's function "
            "with its default arguments is used. If you wrote your own, upload a SavedModel."
        )
    if configuration.saved_by == "2.2.4-tf" and any(map(_is_bilinear_upsampling, entries)):
        notes.append(
            "Bilinear UpSampling2D interpolates from the pixels' centres, as in TensorFlow 2. "
            "TensorFlow 1.13 wrote the same version into its files, but used their corners. If it "
            "trained this model, upload a SavedModel."
        )
    return notes


def _is_bilinear_upsampling(entry: Entry) -> bool:
    return entry.kind == "UpSampling2D" and entry.arguments.get("interpolation") == "bilinear"


def _drop_training_settings(entry: Entry) -> None:
    """Every weight comes from the file. So these may be of any release, or the user's own."""
    entry.item.pop("compile_config", None)
    for key, value in entry.arguments.items():
        if key.endswith(("_regularizer", "_constraint")):
            entry.arguments[key] = None
        elif key.endswith("_initializer") and value is not None:
            entry.arguments[key] = "zeros"


def _upgrade_class(entry: Entry) -> None:
    arguments = entry.arguments
    if entry.kind in _RENAMED_CLASSES:
        entry.item["class_name"] = _RENAMED_CLASSES[entry.kind]
    elif entry.kind in _CUDNN_LAYERS:
        entry.item["class_name"], fixed = _CUDNN_LAYERS[entry.kind]
        arguments.update(fixed)
    elif entry.kind == "Merge" and str(arguments.get("mode")) in _MERGE_MODES:
        entry.item["class_name"] = _MERGE_MODES[arguments["mode"]]
        entry.item["config"] = {"name": entry.layer}
        if entry.kind == "Concatenate":
            entry.arguments["axis"] = arguments.get("concat_axis", -1)


def _upgrade_arguments(entry: Entry) -> None:
    arguments = entry.arguments
    arguments.pop(_DROPPED_ARGUMENTS.get(entry.kind, ""), None)
    for old, new in _RENAMED_ARGUMENTS.get(entry.kind, {}).items():
        if old in arguments:
            arguments[new] = arguments.pop(old)
    for key, value in arguments.items():
        arguments[key] = _plain(value)


def _plain(value: Any) -> Any:
    """Some releases wrote a number such as a ReLU's limit as the NumPy array that held it."""
    if not isinstance(value, dict):
        return value
    if value.get("type") == "ndarray":
        return value["value"]
    is_scalar = value.get("class_name") == "__numpy__" and np.ndim(value["config"]["value"]) == 0
    return value["config"]["value"] if is_scalar else value


def _upgrade_module(entry: Entry, library: Library) -> None:
    """Some releases wrote the private module of a class, from which it has since moved."""
    if not entry.module.startswith("keras.") or entry.module.startswith("keras.src.ops."):
        return
    if entry.kind == "Functional":
        is_keras_2 = library is KERAS_2
        entry.item["module"] = f"keras.src.{'engine' if is_keras_2 else 'models'}.functional"
    elif hasattr(library.package.layers, entry.kind) and ".layers." in entry.module:
        entry.item["module"] = "keras.layers"


def _upgrade_keras_2(entry: Entry, configuration: Configuration) -> None:
    arguments = entry.arguments
    is_standalone = configuration.is_older_than(2, 4) and "-tf" not in configuration.saved_by
    if _is_bilinear_upsampling(entry) and is_standalone:
        entry.item["class_name"] = UpSamplingFromCorners.__name__
    if entry.kind == "MultiHeadAttention":  # TensorFlow 2.4 left them to the first call.
        for key in ("query_shape", "key_shape", "value_shape"):
            arguments.setdefault(key, None)
    if entry.kind in ("GRU", "GRUCell"):
        arguments.setdefault("reset_after", False)  # Its only form up to Keras 2.1.4.
    if entry.kind in ("Attention", "AdditiveAttention") and "causal" in arguments:
        _move_causal_to_calls(entry)


def _move_causal_to_calls(entry: Entry) -> None:
    """Up to Keras 2.10 it belonged to the layer. A call lists [layer, call, output, keywords]."""
    calls = entry.item.get("inbound_nodes")
    if not entry.arguments["causal"]:
        del entry.arguments["causal"]
    elif calls:
        del entry.arguments["causal"]
        for tensor in (tensor for call in calls for tensor in call):
            tensor[3]["use_causal_mask"] = True


def _upgrade_keras_3(entry: Entry, configuration: Configuration) -> None:
    if configuration.is_older_than(3, 16) or entry.kind.startswith("Random"):
        # These recorded the default of a Random* layer, and overrode it at inference.
        for call in entry.item.get("inbound_nodes", ()):
            if call["kwargs"].get("training") is True:
                del call["kwargs"]["training"]
    if entry.kind == "RandomCrop" and configuration.is_older_than(3, 6):
        # At inference it resized the whole image.
        kept = ("name", "trainable", "height", "width", "data_format")
        arguments = {key: value for key, value in entry.arguments.items() if key in kept}
        entry.item.update(class_name="Resizing", registered_name=None)
        entry.item["config"] = arguments | {"crop_to_aspect_ratio": True}
    if entry.arguments.get("score_mode") == "dot":
        del entry.arguments["score_mode"]  # In an .h5, Keras takes it for the function `dot`.
    _upgrade_operation(entry)


def _upgrade_operation(entry: Entry) -> None:
    """An .h5 names no modules, so `x - 1` looks like the layer Subtract, but is not trainable.
    In a .keras file, the module may be one that the operation has since left."""
    is_unnamed = "module" not in entry.item and "trainable" not in entry.arguments
    is_operation = is_unnamed or entry.module.startswith("keras.src.ops.")
    if not (is_operation and "inbound_nodes" in entry.item and entry.kind in OPERATION_MODULES):
        return
    entry.item.update(module=OPERATION_MODULES[entry.kind], registered_name=entry.kind)
    calls: list[dict[str, Any]] = entry.item["inbound_nodes"]
    # Up to Keras 3.10, these two arguments were on the other side.
    if entry.kind in ("Slice", "Scatter") and "shape" not in entry.arguments:
        entry.arguments["shape"] = calls[0]["args"].pop()
    if entry.kind == "RMSNorm" and "scale" in entry.arguments:
        calls[0]["kwargs"]["scale"] = entry.arguments.pop("scale")

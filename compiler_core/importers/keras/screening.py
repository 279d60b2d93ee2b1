"""Reads a Keras file's configuration, and refuses code, before any loader sees the file."""

import importlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
from keras.src.applications import convnext, inception_resnet_v2

from compiler_core.errors import CompileError, ErrorCode, excerpt, listed
from compiler_core.importers.detection import Format, Found, refuse_placeholder
from compiler_core.importers.source import unsupported

# Keras's own encodings of plain values.
_VALUES = frozenset(
    {"__tuple__", "__keras_tensor__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__"}
    | {"__bytes__", "TensorShape", "Functional", "Sequential", "Model"}
)
_NAMESPACES = (
    keras.layers,
    keras.activations,
    keras.initializers,
    keras.regularizers,
    keras.constraints,
    keras.dtype_policies,
    keras.ops,
    keras.losses,
    keras.metrics,
    keras.optimizers,
    keras.optimizers.schedules,
)
# Keras's applications use these, but Keras does not export them.
APPLICATION_LAYERS = {
    layer.__name__: layer
    for layer in (
        convnext.LayerScale,
        convnext.StochasticDepth,
        inception_resnet_v2.CustomScaleLayer,
    )
}
# These load other programs, or open a path that the configuration gives.
_UNSAFE_CLASSES = frozenset(
    {"TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "__lambda__"}
)
_VOCABULARY_CLASSES = frozenset({"StringLookup", "IntegerLookup", "TextVectorization"})


def screen(found: Found) -> str:
    """Refuse what must not be loaded. Returns the version of Keras that saved the file."""
    try:
        config, version = (
            _read_h5(found.path) if found.format is Format.KERAS_H5 else _read_v3(found.path)
        )
    except (OSError, KeyError, ValueError, RuntimeError, AttributeError) as error:
        raise CompileError(
            ErrorCode.INVALID_MODEL,
            f"The Keras file is damaged or cut short ({excerpt(error, 200)}). Save and upload it "
            "again.",
        ) from error
    code: list[str] = []
    unknown: dict[str, list[str]] = {}
    for layer, kind, entry in _objects(config):
        if _holds_code(kind, entry):
            code.append(layer)
        elif not _is_keras_own(kind, entry):
            label = entry["config"] if kind == "function" else kind
            unknown.setdefault(f"the Keras object {label!r}", []).append(layer)
    if code:
        raise CompileError(
            ErrorCode.UNSAFE_MODEL,
            f"The layers {listed(dict.fromkeys(code))} hold Python code (as a Lambda does) or "
            "load other files, which Graphkiln never runs. Use built-in layers, or upload the "
            "SavedModel from `model.export()`.",
        )
    if unknown:
        remedy = "Its code is not in the file: upload the SavedModel from `model.export()`."
        raise unsupported(unknown, remedy)
    return version


def _read_h5(path: Path) -> tuple[Any, str]:
    with h5py.File(path, "r") as file:
        _refuse_outside_data(file)
        if "model_config" not in file.attrs:
            raise CompileError(
                ErrorCode.WEIGHTS_ONLY,
                "The HDF5 file holds weights but no model. Save it with `model.save(...)`, not "
                "`model.save_weights(...)`.",
            )
        version = file.attrs.get("keras_version", "")
        version = version.decode() if isinstance(version, bytes) else str(version)
        return json.loads(file.attrs["model_config"]), version


def _read_v3(folder: Path) -> tuple[Any, str]:
    for path in sorted(folder.glob("*.h5")):
        refuse_placeholder(path, repr(path.name))
        with h5py.File(path, "r") as file:
            _refuse_outside_data(file)
    config = json.loads((folder / "config.json").read_bytes())
    config.pop("compile_config", None)  # It is not loaded.
    metadata = folder / "metadata.json"
    saved_by = json.loads(metadata.read_bytes()) if metadata.is_file() else {}
    return config, str(saved_by.get("keras_version", ""))


def _refuse_outside_data(file: Any) -> None:
    def outside(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        return (
            name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None
        )

    if name := file.visititems_links(outside):
        raise CompileError(
            ErrorCode.UNSAFE_MODEL,
            f"The HDF5 entry {name!r} is a link or keeps its data in another file. Save the model "
            "again with Keras.",
        )


def _objects(config: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Every serialized object: the name of the layer that it is in, its class, and its entry."""
    pending = [("model", config)]
    while pending:
        layer, item = pending.pop()
        if isinstance(item, dict):
            if "class_name" in item:
                inner = item.get("config")
                layer = str(inner.get("name") or layer) if isinstance(inner, dict) else layer
                yield layer, str(item["class_name"]), item
            item = list(item.values())
        if isinstance(item, list):
            pending += [(layer, child) for child in reversed(item)]


def _holds_code(kind: str, entry: dict[str, Any]) -> bool:
    config = entry.get("config")
    if kind in _UNSAFE_CLASSES or not isinstance(config, dict):
        return kind in _UNSAFE_CLASSES
    if kind in _VOCABULARY_CLASSES:
        return isinstance(config.get("vocabulary"), str)
    if kind != "Lambda":
        return False
    # Only a reference to a function by name is not code; `_is_keras_own` then checks the name.
    function = config.get("function")
    by_name = isinstance(function, dict) and function.get("class_name") == "function"
    return not by_name or any(key.endswith(("_type", "module")) for key in config)


def _is_keras_own(kind: str, entry: dict[str, Any]) -> bool:
    module = str(entry.get("module") or "keras")
    name = entry.get("config") if kind == "function" else kind
    if kind in _VALUES and module.split(".")[0] in ("keras", "tf_keras"):
        return True
    if not isinstance(name, str) or (module != "builtins" and module.split(".")[0] != "keras"):
        return False
    if name in APPLICATION_LAYERS:
        return module in ("keras", APPLICATION_LAYERS[name].__module__)
    if module.startswith("keras.src.ops."):
        return _is_operation(module, name)
    # A function goes by the same name in other modules, so its own module must be the listed one.
    spaces = [s for s in _NAMESPACES if kind != "function" or _is_home(module, s)]
    is_right_kind = inspect.isfunction if kind == "function" else inspect.isclass
    plain = name not in ("get", "deserialize", "serialize")
    return plain and any(is_right_kind(getattr(space, name, None)) for space in spaces)


def _is_home(module: str, namespace: Any) -> bool:
    return module in ("builtins", "keras") or namespace.__name__.split(".")[1] in module.split(".")


def _is_operation(module: str, name: str) -> bool:
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ImportError:
        return False
    if inspect.isclass(found):
        return issubclass(found, keras.Operation)
    return found is not None and found is getattr(keras.ops, name, None)

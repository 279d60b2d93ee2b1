"""A Keras 2 or 3 model in memory, as a file that a job can read."""

import sys
import warnings
from pathlib import Path
from typing import Any, Protocol, TypeGuard

_LIBRARIES = ("keras", "tf_keras")


class KerasModel(Protocol):
    def get_layer(self, *arguments: Any, **options: Any) -> Any: ...


def is_keras_model(model: object) -> TypeGuard[KerasModel]:
    libraries = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
    return any(isinstance(model, library.Model) for library in libraries)


def save_keras_model(model: Any, folder: Path) -> Path:
    """A job never runs Python from a file, so a model with code of its own is traced here."""
    if not model.built:
        raise ValueError(
            f"The Keras model {model.name!r} has no weights yet. Call it on an input first."
        )
    is_keras_3 = "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)
    library = sys.modules["keras" if is_keras_3 else "tf_keras"]
    if not _has_own_code(model, library):
        model.save(str(folder / "model.keras"))
        return folder / "model.keras"
    quietly = {"verbose": False} if is_keras_3 else {}
    model.export(str(folder / "saved_model"), **quietly)
    return folder / "saved_model"


def _has_own_code(model: Any, library: Any) -> bool:
    try:
        with warnings.catch_warnings():  # Keras warns of each Lambda that it serializes.
            warnings.simplefilter("ignore")
            configuration = library.utils.serialize_keras_object(model)
    except (NotImplementedError, TypeError, ValueError):  # Keras's own layers all serialize.
        return True
    return _names_own_code(configuration, library)


def _names_own_code(entry: Any, library: Any) -> bool:
    if isinstance(entry, list | tuple):
        return any(_names_own_code(each, library) for each in entry)
    if not isinstance(entry, dict):
        return False
    kind, module = entry.get("class_name"), entry.get("module")
    if kind in ("Lambda", "__lambda__"):
        return True
    if kind == "function" and module == "builtins":  # Keras files any function under this.
        return not hasattr(library.activations, str(entry["config"]))
    if kind and "module" in entry and str(module).partition(".")[0] not in _LIBRARIES:
        return True
    # The loss, the metrics and the optimizer take no part in inference.
    parts = [part for key, part in entry.items() if key != "compile_config"]
    return _names_own_code(parts, library)

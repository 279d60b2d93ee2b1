"""Reads a Keras file's configuration without Keras."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.importers.interface import Found
from compiler_core.uploads.files import refuse_placeholder


@dataclass(frozen=True)
class Entry:
    """One serialized object."""

    # The name of the layer that it is, or is in.
    layer: str
    kind: str
    module: str
    config: Any


@dataclass(frozen=True)
class Configuration:
    tree: Any
    saved_by: str

    @property
    def is_keras_2(self) -> bool:
        return not self.saved_by or self.saved_by.startswith(("1.", "2."))

    def entries(self) -> Iterator[Entry]:
        pending = [("model", self.tree)]
        while pending:
            layer, item = pending.pop()
            if isinstance(item, dict):
                if "class_name" in item:
                    inner = item.get("config")
                    layer = str(inner.get("name") or layer) if isinstance(inner, dict) else layer
                    yield Entry(
                        layer, str(item["class_name"]), str(item.get("module") or "keras"), inner
                    )
                item = list(item.values())
            if isinstance(item, list):
                pending += [(layer, child) for child in reversed(item)]


def read_configuration(found: Found) -> Configuration:
    try:
        return _read_h5(found.path) if found.path.is_file() else _read_folder(found.path)
    except (OSError, KeyError, ValueError, RuntimeError, AttributeError, TypeError) as error:
        raise CompileError(
            ErrorCode.INVALID_MODEL,
            f"The Keras file is damaged or cut short ({excerpt(error, 200)}). Save and upload it "
            "again.",
        ) from error


def _read_h5(path: Path) -> Configuration:
    with h5py.File(path, "r") as file:
        _refuse_outside_data(file)
        if "model_config" not in file.attrs:
            raise CompileError(
                ErrorCode.WEIGHTS_ONLY,
                "The HDF5 file holds weights but no model. Save it with `model.save(...)`, not "
                "`model.save_weights(...)`.",
            )
        # Keras 3 writes its version on the weights only.
        version = file.attrs.get("keras_version") or file["model_weights"].attrs.get(
            "keras_version", ""
        )
        version = version.decode() if isinstance(version, bytes) else str(version)
        return Configuration(json.loads(file.attrs["model_config"]), version)


def _read_folder(folder: Path) -> Configuration:
    for path in sorted(folder.glob("*.h5")):
        refuse_placeholder(path, repr(path.name))
        with h5py.File(path, "r") as file:
            _refuse_outside_data(file)
    tree = json.loads((folder / "config.json").read_bytes())
    tree.pop("compile_config", None)  # It is not loaded.
    metadata = folder / "metadata.json"
    saved_by = json.loads(metadata.read_bytes()) if metadata.is_file() else {}
    return Configuration(tree, str(saved_by.get("keras_version", "3")))


def _refuse_outside_data(file: Any) -> None:
    """Through h5py's low-level interface, which is several times quicker."""

    def outside(name: bytes, link: Any) -> bytes | None:
        if link.type != h5py.h5l.TYPE_HARD:
            return name
        if not isinstance(item := h5py.h5o.open(file.id, name), h5py.h5d.DatasetID):
            return None
        storage = item.get_create_plist()
        is_outside = storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL
        return name if is_outside else None

    if found := file.id.links.visit(outside, info=True):
        name = found.decode(errors="replace")
        raise CompileError(
            ErrorCode.UNSAFE_MODEL,
            f"The HDF5 entry {name!r} is a link or keeps its data in another file. Save the model "
            "again with Keras.",
        )

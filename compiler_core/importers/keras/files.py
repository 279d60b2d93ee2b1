"""Reads a Keras file's configuration without Keras."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from compiler_core.errors import CompileError, ErrorCode, excerpt, listed
from compiler_core.importers.interface import Found
from compiler_core.uploads.files import refuse_placeholder

# What reading a configuration of the wrong structure raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Entry:
    """One serialized object."""

    # The name of the layer that it is, or is in.
    layer: str
    # Its place in the configuration, which may be edited.
    item: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.item["class_name"])

    @property
    def module(self) -> str:
        return str(self.item.get("module") or "keras")

    @property
    def config(self) -> Any:
        return self.item.get("config")

    @property
    def arguments(self) -> dict[str, Any]:
        """The configuration of an object that has one by name, and else nothing."""
        return self.config if isinstance(self.config, dict) else {}


@dataclass(frozen=True)
class Configuration:
    tree: Any
    saved_by: str
    # An HDF5 file.
    weights: Path
    # The folder of a .keras file's vocabularies.
    assets: Path | None = None
    # By layer, a flag that the file lacks, and that upgrading could not restore.
    open_flags: dict[str, str] = field(default_factory=dict)

    @property
    def is_keras_2(self) -> bool:
        return not self.saved_by or self.saved_by.startswith(("1.", "2."))

    def is_older_than(self, major: int, minor: int) -> bool:
        """False if the file does not say."""
        version = re.match(r"(\d{1,4})\.(\d{1,4})", self.saved_by)
        return version is not None and (int(version[1]), int(version[2])) < (major, minor)

    def entries(self) -> Iterator[Entry]:
        """Each before those inside it, so an edit decides what follows."""
        pending = [("model", self.tree)]
        while pending:
            layer, item = pending.pop()
            if isinstance(item, dict):
                if "class_name" in item:
                    layer = str(Entry(layer, item).arguments.get("name") or layer)
                    yield Entry(layer, item)
                item = list(item.values())
            if isinstance(item, list):
                pending += [(layer, child) for child in reversed(item)]

    def layers(self) -> Iterator[Entry]:
        """The layers of the model, and of the models in it."""
        for entry in self.entries():
            # Up to Keras 2.2.2, a Sequential's configuration is its list of layers.
            is_list = entry.kind == "Sequential" and isinstance(entry.config, list)
            items = entry.config if is_list else entry.arguments.get("layers")
            for item in items if isinstance(items, list) else ():
                if isinstance(item, dict) and "class_name" in item:
                    yield Entry(str(Entry("", item).arguments.get("name")), item)


def read_configuration(found: Found) -> Configuration:
    try:
        if found.path.is_dir():
            return _read_folder(found.path)
        return _read_pair(found.path, found.parts) if found.parts else _read_h5(found.path)
    except (OSError, RuntimeError, *MALFORMED) as error:
        raise damaged(error) from error


def damaged(error: Exception) -> CompileError:
    return CompileError(
        ErrorCode.INVALID_MODEL,
        f"The Keras file is damaged or cut short ({excerpt(error, 200)}). Save and upload it "
        "again.",
    )


def text_attribute(group: Any, name: str) -> str:
    value = group.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _read_h5(path: Path) -> Configuration:
    with h5py.File(path, "r") as file:
        _refuse_outside_data(file)
        if "model_config" not in file.attrs:
            raise CompileError(
                ErrorCode.WEIGHTS_ONLY,
                "The HDF5 file holds weights but no model. Upload it in one folder or zip with the "
                "file from `model.to_json()`, or save both with `model.save(...)`.",
            )
        # Keras 3 writes its version on the weights only.
        version = text_attribute(file, "keras_version")
        version = version or text_attribute(file["model_weights"], "keras_version")
        return Configuration(json.loads(file.attrs["model_config"]), version, path)


def _read_pair(architecture: Path, weights: tuple[Path, ...]) -> Configuration:
    if len(weights) > 1:
        raise CompileError(
            ErrorCode.AMBIGUOUS_ARCHIVE,
            f"Several files could hold the weights for {architecture.name!r}: "
            f"{listed(path.name for path in weights)}. Pack it with one of them.",
        )
    with h5py.File(weights[0], "r") as file:
        if "model_config" in file.attrs:
            return _read_h5(weights[0])
        _refuse_outside_data(file)
    tree = json.loads(architecture.read_bytes())
    # Keras 2 states its version here, and Keras 3 does not.
    return Configuration(tree, str(tree.pop("keras_version", "3")), weights[0])


def _read_folder(folder: Path) -> Configuration:
    weights = folder / "model.weights.h5"
    if not weights.is_file():
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"The Keras file has no {weights.name!r}. Save it with `model.save(...)`, without "
            "`max_shard_size` or `weights_format`.",
        )
    refuse_placeholder(weights, repr(weights.name))
    with h5py.File(weights, "r") as file:
        _refuse_outside_data(file)
    tree = json.loads((folder / "config.json").read_bytes())
    metadata = folder / "metadata.json"
    saved_by = json.loads(metadata.read_bytes()) if metadata.is_file() else {}
    assets = folder / "assets"
    version = str(saved_by.get("keras_version", "3"))
    return Configuration(tree, version, weights, assets if assets.is_dir() else None)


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

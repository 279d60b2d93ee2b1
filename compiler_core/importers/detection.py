"""Finds the model in an upload, and tells its format by content. File names decide nothing."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path, PurePosixPath

import numpy as np

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.importers import wire
from compiler_core.uploads.archives import Unpacker, is_archive, is_litter
from compiler_core.uploads.limits import Limits


class Format(StrEnum):
    TFLITE = auto()
    KERAS_H5 = auto()
    KERAS = auto()
    SAVEDMODEL = auto()
    GRAPHDEF = auto()
    GRAPHDEF_TEXT = auto()
    ONNX = auto()


@dataclass(frozen=True)
class Found:
    format: Format
    # For KERAS, the folder that the .keras file unpacks to. For SAVEDMODEL, its protobuf.
    path: Path


ACCEPTED = (
    "Graphkiln reads ONNX, TFLite, Keras (.keras, .h5), SavedModel (as zip or tar) and frozen "
    "GraphDef."
)

_HEAD = 8192
_MAX_NESTING = 2
_LFS = b"version https://git-lfs"
_TEXT_START = rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*+"
_SIGNS = {
    Format.TFLITE: rb"....TFL3",
    Format.KERAS_H5: rb"\x89HDF\r\n\x1a\n",
    Format.SAVEDMODEL: _TEXT_START + rb"(saved_model_schema_version|meta_graphs)\s*[:{<]",
    Format.GRAPHDEF_TEXT: _TEXT_START + rb"(node|versions|library)\s*:?\s*[{<]",
}
_FOREIGN = {
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded",
    rb"GGUF": "a GGUF file",
    rb'.{8}\{"': "a safetensors file, which holds weights and no graph",
    rb"\x93NUMPY": "a NumPy array",
    rb"(?i)\s*<(!doctype|html)": "a web page; the download probably failed",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; a text GraphDef must be saved as UTF-8",
    rb"\s*\{": "JSON, which holds no weights",
    rb"7z\xbc\xaf|Rar!": "a 7z or RAR archive; use zip or tar",
}


def find_model(upload: Path, scratch: Path, limits: Limits) -> Found:
    """`upload` is a file or a folder. Archives are unpacked under `scratch`."""
    if not upload.exists():
        raise CompileError(
            ErrorCode.UNRECOGNIZED_FORMAT, f"There is no file {str(upload)!r}. Check the path."
        )
    unpacker = Unpacker(limits)
    for depth in range(_MAX_NESTING + 1):
        found = _search_folder(upload) if upload.is_dir() else _identify_upload(upload)
        if isinstance(found, Found):
            return found
        if depth < _MAX_NESTING:
            upload = scratch / f"unpacked-{depth}"
            unpacker.unpack(found, upload)
    raise CompileError(
        ErrorCode.UNSAFE_ARCHIVE, "The upload is archives within archives. Pack the model once."
    )


def refuse_placeholder(path: Path, label: str) -> None:
    """Refuse a file that stands where content should be."""
    head = _head(path)
    if not head:
        raise CompileError(ErrorCode.EMPTY_FILE, f"{label} is empty. Upload the model again.")
    if head.startswith(_LFS):
        raise CompileError(
            ErrorCode.GIT_LFS_POINTER,
            f"{label} is a Git LFS pointer, not the model. Run `git lfs pull` and try again.",
        )


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def _format_of(path: Path) -> Format | None:
    if not (head := _head(path)):
        return None
    by_sign = (format for format, sign in _SIGNS.items() if re.match(sign, head, re.DOTALL))
    return next(by_sign, None) or _protobuf_format(path)


def _protobuf_format(path: Path) -> Format | None:
    top = wire.fields(np.memmap(path, mode="r").data)
    node, meta_graph = (wire.fields(wire.first(top, number)) for number in (1, 2))
    inner_fields = set(range(1, 8))  # NodeDef and MetaGraphDef both have seven.
    if wire.has_layout(top, {3}, {1, 2, 4, 5}) and wire.has_layout(node, set(), inner_fields):
        return Format.GRAPHDEF
    if wire.has_layout(top, {1}, {2}) and wire.has_layout(meta_graph, set(), inner_fields):
        return Format.SAVEDMODEL
    is_model = wire.has_layout(top, {1, 5}, {2, 3, 4, 6, 7, 8, 14, 20, 25, 26})
    graph = wire.fields(wire.first(top, 7))
    if is_model and wire.has_layout(graph, set(), {1, 2, 5, 10, 11, 12, 13, 14, 15, 16}):
        return Format.ONNX
    return None


def _identify_upload(path: Path) -> Found | Path:
    """The model, or an archive to unpack."""
    refuse_placeholder(path, "The file")
    head = _head(path)
    if format := _format_of(path):
        return Found(format, path)
    if is_archive(head):
        return path
    guesses = (what for sign, what in _FOREIGN.items() if re.match(sign, head, re.DOTALL))
    raise CompileError(
        ErrorCode.UNRECOGNIZED_FORMAT,
        f"The file looks like {next(guesses, 'nothing that Graphkiln knows')}. {ACCEPTED}",
    )


def _search_folder(root: Path) -> Found | Path:
    files = {
        relative: path
        for path in sorted(root.rglob("*"))
        if path.is_file() and not is_litter(relative := PurePosixPath(path.relative_to(root)))
    }
    heads = {path: _head(path) for path in files.values()}
    models = [Found(format, path) for path in heads if (format := _format_of(path))]
    models += [Found(Format.KERAS, path.parent) for path in heads if _is_keras_config(path)]
    # What lies inside a model's folder is its weights or assets, whatever it looks like.
    for whole in [model for model in models if model.format in (Format.KERAS, Format.SAVEDMODEL)]:
        models = [model for model in models if not _is_part(model.path, whole)]
    archives = [path for path, head in heads.items() if is_archive(head)]
    candidates = [model.path for model in models] or archives
    if len(candidates) > 1:
        names = listed(str(path.relative_to(root)) for path in candidates)
        raise CompileError(
            ErrorCode.AMBIGUOUS_ARCHIVE,
            f"The upload holds several models: {names}. Pack one alone.",
        )
    if candidates:
        return models[0] if models else archives[0]
    raise _nothing_found(files, heads)


def _is_keras_config(path: Path) -> bool:
    return path.name == "config.json" and any(path.parent.glob("model.weights.*"))


def _is_part(path: Path, whole: Found) -> bool:
    if whole.format is Format.KERAS:
        return path != whole.path and path.is_relative_to(whole.path)
    parts = ("assets", "assets.extra", "variables", "debug", "keras_metadata.pb", "fingerprint.pb")
    return any(path.is_relative_to(whole.path.parent / part) for part in parts)


def _nothing_found(files: dict[PurePosixPath, Path], heads: dict[Path, bytes]) -> CompileError:
    for name, path in files.items():
        if heads[path].startswith(_LFS):
            refuse_placeholder(path, repr(str(name)))
    if any(name.suffix == ".index" for name in files):
        return CompileError(
            ErrorCode.WEIGHTS_ONLY,
            "The upload is a TensorFlow checkpoint, which holds weights and no graph. Export a "
            "SavedModel and pack its whole folder, with saved_model.pb.",
        )
    if any(name.name == "data.pkl" for name in files):
        contents = "It is a PyTorch file, which is never loaded; export it with torch.onnx.export."
    else:
        contents = f"It holds {listed(map(str, files)) or 'no files'}."
    return CompileError(
        ErrorCode.UNRECOGNIZED_FORMAT, f"There is no model in the upload. {contents} {ACCEPTED}"
    )

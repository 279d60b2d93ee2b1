"""The files of an unpacked .pt2 archive, and the versions that we read."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compiler_core.errors import CompileError, ErrorCode, excerpt, listed
from compiler_core.uploads.limits import Limits

# The program's file in the layout of PyTorch 2.7 and older.
BEFORE_2_8 = "serialized_exported_program.json"
RELEASES = "2.9 to 2.14"

_ARCHIVE_VERSION, _SCHEMA_MAJOR = b"0", 8
# A node takes 1 to 4 KiB, most of it for its stack trace.
_JSON_BYTES_PER_NODE = 2**14


@dataclass(frozen=True)
class Archive:
    root: Path
    # The JSON of the program, and of the tables that say where its tensors are.
    program: Any
    tables: dict[str, Any]

    def payload(self, name: str) -> tuple[Path, Any]:
        """The file that holds a parameter, a buffer or a constant, and its `tensor_meta`."""
        folder = next((folder for folder, table in self.tables.items() if name in table), None)
        if folder is None:
            raise damaged(f"it lacks the tensor {name!r}")
        entry = self.tables[folder][name]
        if entry["use_pickle"]:
            raise CompileError(
                ErrorCode.UNSAFE_MODEL,
                f"The weight {name!r} is stored as a pickle, which can run code and is never "
                "loaded. PyTorch does that for tensor subclasses. Make it a plain tensor, for "
                "torchao with `torchao.utils.unwrap_tensor_subclass(model)`, and export again.",
            )
        path = self.root / "data" / folder / entry["path_name"]
        if not re.fullmatch(r"\w{1,200}", entry["path_name"], re.ASCII) or not path.is_file():
            raise damaged(f"it has no file {entry['path_name'][:80]!r} for the tensor {name!r}")
        return path, entry["tensor_meta"]


def damaged(fault: str) -> CompileError:
    return CompileError(
        ErrorCode.INVALID_MODEL,
        f"The .pt2 archive is not valid: {fault}. Save it again with `torch.export.save`.",
    )


@contextmanager
def expecting_the_schema() -> Iterator[None]:
    """Around code that walks the JSON, where any field may be absent or of another type."""
    try:
        yield
    except KeyError as error:
        raise damaged(f"{excerpt(error, 100)} is missing or unknown") from error
    except (AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise damaged(f"its JSON does not follow the schema ({excerpt(error, 200)})") from error


def open_archive(root: Path, limits: Limits) -> Archive:
    if (root / BEFORE_2_8).exists():
        raise _other_release("by PyTorch 2.7 or older, which pickles the weights")
    if (version := _mark(root / "archive_version")) != _ARCHIVE_VERSION:
        raise _other_release(f"in the layout {version.decode('latin-1')!r}")
    if _mark(root / "byteorder") == b"big":
        raise _other_release("on a big-endian machine")
    path = _program_file(root)
    with expecting_the_schema():
        program = _read_json(path, limits)
        release = str(program.get("torch_version"))[:40]
        if (major := int(program["schema_version"]["major"])) != _SCHEMA_MAJOR:
            raise _other_release(f"by PyTorch {release!r}, with the schema {major}")
        if (root / "data/weights" / f"{path.stem}.pt").exists():
            raise _other_release(f"by PyTorch {release!r}, which pickles the weights")
        tables = {}
        for folder in ("weights", "constants"):
            table = root / "data" / folder / f"{path.stem}_{folder}_config.json"
            tables[folder] = dict(_read_json(table, limits)["config"]) if table.is_file() else {}
    return Archive(root, program, tables)


def _mark(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(16).strip()


def _program_file(root: Path) -> Path:
    paths = [path for path in sorted(root.glob("models/[!.]*.json")) if path.is_file()]
    if len(paths) > 1:
        raise CompileError(
            ErrorCode.AMBIGUOUS_ARCHIVE,
            f"The archive holds several programs: {listed(path.stem for path in paths)}. Save one "
            "alone with `torch.export.save`.",
        )
    if not paths and (root / "data/aotinductor").exists():
        raise CompileError(
            ErrorCode.UNSAFE_MODEL,
            "The archive is an AOTInductor package, which holds machine code and no graph. Save "
            'the program itself: `torch.export.save(program, "model.pt2")`.',
        )
    if not paths:
        raise damaged("it holds no program")
    return paths[0]


def _read_json(path: Path, limits: Limits) -> Any:
    limits.check_nodes(path.stat().st_size // _JSON_BYTES_PER_NODE)
    return json.loads(path.read_bytes())


def _other_release(how: str) -> CompileError:
    return CompileError(
        ErrorCode.UNSUPPORTED_MODEL,
        f"The archive was saved {how}. Graphkiln reads those of PyTorch {RELEASES} (layout 0, "
        f"schema {_SCHEMA_MAJOR}, little-endian). Export and save it again with one of these.",
    )

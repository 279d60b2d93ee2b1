"""A file or a folder, as something to upload."""

import glob
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def weights_beside(model: Path) -> list[Path]:
    """The external data of an ONNX file, under the names that PyTorch and Optimum give it."""
    return [] if model.is_dir() else list(model.parent.glob(f"{glob.escape(model.name)}[._]data*"))


@contextmanager
def open_packed(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """A name and the content. A folder becomes a zip that depends on names and bytes alone, so
    that a fresh checkout still hits the server's cache."""
    if not path.is_dir() and not weights_beside(path):
        with path.open("rb") as file:
            yield path.name, file
        return
    with tempfile.TemporaryFile() as packed:
        with zipfile.ZipFile(packed, "w") as archive:
            root = path if path.is_dir() else path.parent
            found = path.rglob("*") if path.is_dir() else [path, *weights_beside(path)]
            for member in sorted(each for each in found if each.is_file()):
                entry = zipfile.ZipInfo(member.relative_to(root).as_posix())
                entry.file_size, entry.compress_type = member.stat().st_size, zipfile.ZIP_DEFLATED
                with member.open("rb") as source, archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)
        packed.seek(0)
        yield f"{path.resolve().name}.zip", packed

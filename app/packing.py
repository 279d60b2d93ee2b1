"""A file or a folder, as something to upload."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def open_packed(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """A name and the content. A folder becomes a zip that depends on names and bytes alone, so
    that a fresh checkout still hits the server's cache."""
    if not path.is_dir():
        with path.open("rb") as file:
            yield path.name, file
        return
    with tempfile.TemporaryFile() as packed:
        with zipfile.ZipFile(packed, "w") as archive:
            for member in sorted(each for each in path.rglob("*") if each.is_file()):
                entry = zipfile.ZipInfo(member.relative_to(path).as_posix())
                entry.file_size, entry.compress_type = member.stat().st_size, zipfile.ZIP_DEFLATED
                with member.open("rb") as source, archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)
        packed.seek(0)
        yield f"{path.resolve().name}.zip", packed

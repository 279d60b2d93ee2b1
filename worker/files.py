"""Uploads and artifacts, through fsspec.

A key is written once, and a record names it only after the write is complete and durable. So a
file is visible whole or not at all, on any store.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from worker.config import Config
from worker.tables import StoredFile

CHUNK = 2**20


class FileWriter:
    def __init__(self, file: IO[bytes], key: str, name: str, is_local: bool) -> None:
        self._file, self._key, self._name, self._is_local = file, key, name, is_local
        self._digest, self._size = hashlib.sha256(), 0

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._digest.update(chunk)
        self._size += len(chunk)

    def finish(self) -> StoredFile:
        if self._is_local:
            self._file.flush()
            os.fsync(self._file.fileno())
        self._file.close()
        return StoredFile(
            name=self._name, key=self._key, size=self._size, sha256=self._digest.hexdigest()
        )

    def close(self) -> None:
        with suppress(OSError):  # What is being given up need not be flushed.
            self._file.close()


class FileStore:
    def __init__(self, config: Config) -> None:
        if config.storage_url:
            self._fs, self._root = fsspec.core.url_to_fs(config.storage_url)
        else:
            self._fs, self._root = LocalFileSystem(), str(config.folder("files"))
        self._is_local = isinstance(self._fs, LocalFileSystem)
        self._fs.makedirs(self._root, exist_ok=True)

    def create(self, key: str, name: str) -> FileWriter:
        """`key` is ours; `name` may be a user's, and never becomes a path."""
        self._fs.makedirs(self._path(key).rpartition("/")[0], exist_ok=True)
        return FileWriter(self._fs.open(self._path(key), "wb"), key, name, self._is_local)

    def put(self, key: str, name: str, content: IO[bytes]) -> StoredFile:
        writer = self.create(key, name)
        try:
            while chunk := content.read(CHUNK):
                writer.write(chunk)
            return writer.finish()
        finally:
            writer.close()

    def read(self, key: str) -> Iterator[bytes]:
        """Opens at once, so that a missing file raises here and not halfway through a response."""
        file = self._fs.open(self._path(key), "rb")

        def chunks() -> Iterator[bytes]:
            with file:
                while chunk := file.read(CHUNK):
                    yield chunk

        return chunks()

    def fetch(self, key: str, target: Path) -> Path:
        with self._fs.open(self._path(key), "rb") as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy, CHUNK)
        return target

    def remove_folder(self, key: str) -> None:
        # Unlike `rm`, these read no wildcards into the store's path.
        with suppress(FileNotFoundError):
            if self._is_local:
                shutil.rmtree(self._path(key))
            else:
                for path in self._fs.find(self._path(key)):
                    self._fs.rm_file(path)

    def is_reachable(self) -> bool:
        return bool(self._fs.exists(self._root))

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


def job_folder(job_id: str) -> str:
    return f"jobs/{job_id}"

"""weights.bin: an identifier, then every constant."""

import hashlib
import zlib
from collections.abc import Iterator

import numpy as np

from compiler_core.ir import Array

ID_BYTES = 32
_ALIGNMENT = 16


class Weights:
    """Holds the arrays themselves, and copies one at a time as it is written."""

    def __init__(self) -> None:
        self.size = ID_BYTES
        self.crc32 = 0
        self._arrays: list[Array] = []
        self._offsets: dict[bytes, int] = {}

    def add(self, array: Array) -> int:
        """The array's offset. Equal contents are stored once."""
        chunk = _padded(array)
        digest = hashlib.sha256(chunk).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.size
            self._arrays.append(array)
            self.size += len(chunk)
            self.crc32 = zlib.crc32(chunk, self.crc32)
        return self._offsets[digest]

    def identifier(self, tables: str) -> bytes:
        """Differs for another network even where its weights have the same size and checksum."""
        return hashlib.sha256(b"".join([*self._offsets, tables.encode()])).digest()

    def chunks(self) -> Iterator[bytes]:
        return map(_padded, self._arrays)


def _padded(array: Array) -> bytes:
    return np.asarray(array).tobytes() + bytes(-array.nbytes % _ALIGNMENT)

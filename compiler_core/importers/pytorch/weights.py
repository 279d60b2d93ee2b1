"""A program's stored tensors, as views of the archive's raw files."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import torch

from compiler_core.importers.pytorch.archive import Archive, damaged, expecting_the_schema
from compiler_core.importers.pytorch.program import Meta, type_name
from compiler_core.importers.pytorch.reader import read_meta
from compiler_core.ir import Array
from compiler_core.ir.storage import LARGE_BYTES, map_file, stored

# Each mapping keeps a file descriptor, of which a process may have only 1,024.
_MAX_MAPPINGS = 400


class Weights:
    """Tied weights give the same array."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._mappings = archive, 0
        self._files: dict[Path, Array] = {}
        self._arrays: dict[tuple[Path, Meta], Array] = {}

    def read(self, name: str, expected: Meta) -> Array:
        with expecting_the_schema():
            path, stated = self._archive.payload(name)
            meta = read_meta(stated, name)
        if (meta.dtype, meta.sizes) != (expected.dtype, expected.sizes):
            raise damaged(f"the tensor {name!r} is stored in another type or shape than it is used")
        if (path, meta) not in self._arrays:
            self._arrays[path, meta] = _view(self._bytes(path), meta, name)
        return self._arrays[path, meta]

    def _bytes(self, path: Path) -> Array:
        if path not in self._files:
            maps = path.stat().st_size >= LARGE_BYTES and self._mappings < _MAX_MAPPINGS
            self._mappings += maps
            self._files[path] = map_file(path) if maps else stored(np.fromfile(path, np.uint8))
        return self._files[path]


def _view(content: Array, meta: Meta, name: str) -> Array:
    is_bfloat16 = meta.dtype is torch.bfloat16
    dtype = np.dtype(ml_dtypes.bfloat16 if is_bfloat16 else type_name(meta.dtype))
    (offset,), sizes, strides = (
        _plain(numbers, name) for numbers in ((meta.offset,), meta.sizes, meta.strides)
    )
    if not math.prod(sizes):
        return np.zeros(sizes, dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if not content.size:
        raise damaged(f"the tensor {name!r} has no elements, as on the meta device")
    if (needed := (last + 1) * dtype.itemsize) > content.size:
        raise damaged(f"the tensor {name!r} needs {needed:,} bytes, but has {content.size:,}")
    steps = [
        stride * dtype.itemsize * (size > 1) for size, stride in zip(sizes, strides, strict=True)
    ]
    return np.ndarray(sizes, dtype, content, offset * dtype.itemsize, steps)


def _plain(numbers: tuple[object, ...], name: str) -> list[int]:
    plain = [number for number in numbers if isinstance(number, int) and number >= 0]
    if len(plain) != len(numbers):
        raise damaged(f"the stored tensor {name!r} has open or negative sizes")
    return plain

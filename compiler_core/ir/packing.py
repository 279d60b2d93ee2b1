"""Arrays to and from the bytes that files hold: row by row, and narrow elements several to a byte,
the first in the lowest bits. TFLite and ONNX agree on that."""

from collections.abc import Iterator

import numpy as np

from compiler_core.ir.storage import LARGE_BYTES, release_pages
from compiler_core.ir.types import Array, DType

_PIECE_BYTES = 2**24


def packed_size(array: Array) -> int:
    return DType.of(array.dtype).bytes_for(array.size)


def packed_pieces(array: Array) -> Iterator[memoryview]:
    """A few rows at a time, so that a transposed view is never copied whole."""
    bits, array = DType.of(array.dtype).bits, np.atleast_1d(array)
    row_bytes = max(1, array[:1].nbytes)
    # A multiple of four rows ends on a whole byte, whatever the type.
    rows = max(4, _PIECE_BYTES // row_bytes // 4 * 4)
    for start in range(0, len(array), rows):
        piece = np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8)
        yield (_pack(piece, bits) if bits < 8 else piece).data
    if array.nbytes >= LARGE_BYTES:
        release_pages()


def unpack(stored: Array, dtype: DType, count: int) -> Array:
    """The first `count` elements of these bytes: a view, unless they are narrower than a byte."""
    stored = stored[: dtype.bytes_for(count)]
    if dtype.bits < 8:
        shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
        stored = stored[:, None] >> shifts
        stored &= 2**dtype.bits - 1
    return stored.reshape(-1).view(dtype.numpy)[:count]


def _pack(elements: Array, bits: int) -> Array:
    per_byte = 8 // bits
    packed = np.zeros(-(-elements.size // per_byte), np.uint8)
    for position in range(per_byte):
        part = elements[position::per_byte] & (2**bits - 1)
        packed[: part.size] |= part << (position * bits)
    return packed

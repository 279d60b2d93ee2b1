"""A protobuf's first fields, to tell formats apart without parsing them or loading their
libraries. Writers may put fields in any order, and the file may be cut short."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

_VARINT, _BYTES = 0, 2
_FIELDS_READ = 64

# A field's number, and its bytes if it is length-delimited.
Field = tuple[int, memoryview | None]


def fields(message: memoryview) -> list[Field]:
    """The first fields; none if these bytes are not made of varints and length-delimited fields."""
    try:
        return list(islice(_walk(message), _FIELDS_READ))
    except ValueError:
        return []


def file_fields(path: Path) -> list[Field]:
    return fields(np.memmap(path, mode="r").data)


def has_layout(found: list[Field], integers: set[int], messages: set[int]) -> bool:
    return bool(found) and all(n in (integers if b is None else messages) for n, b in found)


def first(found: list[Field], number: int) -> memoryview:
    return next((b for n, b in found if n == number and b is not None), memoryview(b""))


def _walk(message: memoryview) -> Iterator[Field]:
    while message:
        tag, message = _varint(message)
        if tag & 7 not in (_VARINT, _BYTES):
            raise ValueError("not a field that model formats start with")
        value, message = _varint(message)
        if tag & 7 == _VARINT:
            yield tag >> 3, None
        else:
            yield tag >> 3, message[:value]
            message = message[value:]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for index, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, data[index + 1 :]
    return value, data[10:]

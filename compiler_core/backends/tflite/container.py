"""The bytes of a TFLite file.

Flatbuffer offsets point forwards, so a vector can be appended to a finished buffer and linked in
by patching one offset. Weights are written that way, straight from their arrays, without ever
being gathered in memory.
"""

import copy
import re
import shutil
import struct
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from compiler_core.backends.tflite.schema import IDENTIFIER, listed, schema
from compiler_core.ir import Array
from compiler_core.ir.packing import packed_pieces, packed_size

_ALIGNMENT = 16
# A flatbuffer cannot pass 2 GiB. Weights beyond that are addressed by file offset instead.
MAX_FLATBUFFER_BYTES = 2**31 - 1
# The first TFLite release that reads them.
BY_OFFSET_SINCE = (2, 14, 0)
# The metadata entry with which TensorFlow's converter marks such a file.
_LOCATION, _OUTSIDE = b"buffer_location", b"outside flatbuffers"
_MIN_RUNTIME, _MIN_RUNTIME_BYTES = b"min_runtime_version", 16
# Byte positions of fields in their tables' vtables.
_BUFFER_DATA, _BUFFER_OFFSET, _SUBGRAPH_OUTPUTS = 4, 6, 8


def write_model(model: Any, path: Path, attachments: Mapping[str, bytes] | None = None) -> None:
    """Write a ModelT whose buffers hold arrays of any dtype and layout."""
    model = copy.copy(model)
    # An upload may have been stored by offset, and this file not be.
    model.metadata = [entry for entry in model.metadata or () if _name(entry) != _LOCATION] or None
    arrays: list[Array | None] = [
        buffer.data if buffer.data is not None and buffer.data.size else None
        for buffer in model.buffers
    ]
    head = _pack(model, [_placeholder(array, by_offset=False) for array in arrays])
    payload = sum(packed_size(array) + 2 * _ALIGNMENT for array in arrays if array is not None)
    if by_offset := len(head) + payload > MAX_FLATBUFFER_BYTES:
        buffers = [_placeholder(array, by_offset=True) for array in arrays]
        _move_metadata_inside(model, buffers, arrays)
        head = _pack(model, buffers)

    root = schema.Model.GetRootAs(head, 0)
    with path.open("wb") as file:
        file.seek(len(head))
        for index, array in enumerate(arrays):
            if array is None:
                continue
            start = (file.tell() + 4 + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
            if by_offset:
                struct.pack_into("<Q", head, _field(root.Buffers(index), _BUFFER_OFFSET), start)
            else:
                link = _field(root.Buffers(index), _BUFFER_DATA)
                struct.pack_into("<I", head, link, start - 4 - link)
            length = b"" if by_offset else struct.pack("<I", packed_size(array))
            file.write(length.rjust(start - file.tell(), b"\0"))
            file.writelines(packed_pieces(array))
        file.seek(0)
        file.write(head)
    if attachments:
        with zipfile.ZipFile(path, "a") as archive:
            for name, content in attachments.items():
                archive.writestr(zipfile.ZipInfo(name), content)  # Stored, and dated 1980.


def copy_with_outputs(source: Path, target: Path, graph: int, outputs: Sequence[int]) -> bool:
    """Far quicker than writing the model again. False if the file has no room for the vector."""
    vector, start = np.array([len(outputs), *outputs], "<i4"), -(-source.stat().st_size // 4) * 4
    table = schema.Model.GetRootAs(np.memmap(source, mode="r").data, 0).Subgraphs(graph)
    if table.OutputsIsNone() or start + vector.nbytes > MAX_FLATBUFFER_BYTES:
        return False
    link = _field(table, _SUBGRAPH_OUTPUTS)
    with shutil.copyfile(source, target).open("r+b") as file:
        file.seek(link)
        file.write(struct.pack("<I", start - link))
        file.seek(start)
        file.write(vector.data)
    return True


def stores_weights_by_offset(path: Path) -> bool:
    """Of a file that `write_model` wrote."""
    root = schema.Model.GetRootAs(np.memmap(path, mode="r").data, 0)
    return any(root.Metadata(at).Name() == _LOCATION for at in range(root.MetadataLength()))


def _placeholder(array: Array | None, by_offset: bool) -> Any:
    if array is None:
        return schema.BufferT()
    if by_offset:
        return schema.BufferT(offset=1, size=packed_size(array))
    return schema.BufferT(data=np.zeros(0, np.uint8))


def _move_metadata_inside(model: Any, buffers: list[Any], arrays: list[Array | None]) -> None:
    """For a file stored by offset. Readers look for metadata only inside the flatbuffer, so each
    entry gets a new buffer there. The entries are made to say what the file now needs."""

    def content(index: int) -> bytes:
        array = arrays[index]
        return b"" if array is None else array.tobytes()

    def inside(data: bytes) -> int:
        buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return len(buffers) - 1

    entries = [(_name(entry), content(entry.buffer)) for entry in model.metadata or ()]
    model.metadata = [
        schema.MetadataT(name, inside(_no_older(data) if name == _MIN_RUNTIME else data))
        for name, data in [*entries, (_LOCATION, _OUTSIDE)]
    ]
    model.metadataBuffer = [inside(content(at)) for at in listed(model.metadataBuffer)] or None


def _no_older(stated: bytes) -> bytes:
    if tuple(map(int, re.findall(rb"\d{1,4}", stated))) >= BY_OFFSET_SINCE:
        return stated
    return (b"%d.%d.%d" % BY_OFFSET_SINCE).ljust(_MIN_RUNTIME_BYTES, b"\0")


def _name(entry: Any) -> bytes | None:
    name: str | bytes | None = entry.name
    return name.encode() if isinstance(name, str) else name


def _pack(model: Any, buffers: list[Any]) -> bytearray:
    skeleton = copy.copy(model)
    skeleton.buffers = buffers
    builder = flatbuffers.Builder(1 << 16)
    builder.Finish(skeleton.Pack(builder), file_identifier=IDENTIFIER)
    return bytearray(builder.Output())


def _field(table: Any, slot: int) -> int:
    return int(table._tab.Pos + table._tab.Offset(slot))

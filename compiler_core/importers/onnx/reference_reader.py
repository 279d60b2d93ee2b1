"""Reads the stored tensors again for the reference, so that a fault in the importer's reading shows
as a mismatch. onnxruntime decodes each, and opens the files of external data itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper

from compiler_core.errors import excerpt
from compiler_core.importers.onnx import tensors
from compiler_core.importers.onnx.graphs import invalid_model
from compiler_core.importers.onnx.model import Model, read_model
from compiler_core.importers.onnx.runner import start_onnxruntime
from compiler_core.ir import Array
from compiler_core.ir.storage import release_pages

_BYTES_AT_ONCE = 2**22


def read_for_reference(path: Path, imported: Mapping[str, Array]) -> Model:
    """Call it after the importer's reading, which refuses files outside the upload. Where both
    read the same bytes, the array of `imported` is kept, so no weight is held twice."""
    return read_model(path, _RuntimeReader(path.parent, imported))


@dataclass
class _RuntimeReader:
    folder: Path
    imported: Mapping[str, Array]

    def array(self, tensor: TensorProto) -> Array:
        own, theirs = self._decoded(tensor), self.imported.get(tensor.name)
        chosen = theirs if theirs is not None and _are_identical(own, theirs) else own
        release_pages()
        return chosen

    def embed(self, tensor: TensorProto) -> None:
        if tensors.is_plain(tensor):
            tensor.raw_data = self._decoded(tensor).tobytes()
        else:  # onnxruntime cannot hand over what NumPy has no type for.
            _use_forward_slashes(tensor)
            external_data_helper.load_external_data_for_tensor(tensor, str(self.folder))

    def _decoded(self, tensor: TensorProto) -> Array:
        proto = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 21)])
        proto.graph.initializer.append(tensor)
        proto.graph.initializer[0].name = proto.graph.output.add(name="stored").name
        _use_forward_slashes(proto.graph.initializer[0])
        try:
            return np.asarray(start_onnxruntime(proto, self.folder).run(None, {})[0])
        except MemoryError:
            raise
        except Exception as error:  # The library has no base class for its errors.
            fault = f"onnxruntime cannot read the tensor {tensor.name!r} ({excerpt(error)})"
            raise invalid_model(fault) from error


def _use_forward_slashes(tensor: TensorProto) -> None:
    for entry in tensor.external_data:
        if entry.key == "location":
            entry.value = entry.value.replace("\\", "/")


def _are_identical(a: Array, b: Array) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    left, right = (array.reshape(-1).view(np.uint8) for array in (a, b))
    parts = (slice(at, at + _BYTES_AT_ONCE) for at in range(0, left.size, _BYTES_AT_ONCE))
    return all(np.array_equal(left[part], right[part]) for part in parts)

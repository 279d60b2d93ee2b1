"""model_c.zip. It is made from the TFLite file, so it describes just what is in that."""

import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from compiler_core.backends.c_text import (
    filled_templates,
    float_literal,
    harmless,
    string_literal,
    zip_entry,
)
from compiler_core.backends.interface import Order
from compiler_core.backends.tflite.schema import TYPE_CODES, builtin_name, listed, schema, text
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import DType
from compiler_core.reporting.deployment import measured

_DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}
_C_TYPES = {DType.FLOAT32: "float", DType.BOOL: "bool"}
# The resolver's methods that are not just the operator's name in camel case.
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
_BYTES_IN_A_LINE, _LINES_AT_ONCE = 16, 2**12
_SPELLED_BYTES = np.array([b"0x%02x," % byte for byte in range(256)])


@dataclass(frozen=True)
class _Tensor:
    role: str
    index: int
    name: str
    table: Any

    @property
    def dtype(self) -> DType:
        return _DTYPES[self.table.type]

    @property
    def shape(self) -> list[int]:
        return list(map(int, listed(self.table.shape)))


def write_bundle(order: Order, path: Path) -> None:
    data, prefix = np.fromfile(order.tflite, np.uint8), order.settings.prefix
    model = schema.ModelT.InitFromPackedBuf(data.data, 0)
    tensors = list(_interface(model))
    methods = sorted({resolver_method(builtin_name(code)) for code in model.operatorCodes or ()})
    words = {
        "@model_bytes@": str(data.size),
        "@arena_bytes@": str(measured(order.memory).arena_bytes),
        "@input_count@": str(sum(tensor.role == "input" for tensor in tensors)),
        "@output_count@": str(sum(tensor.role == "output" for tensor in tensors)),
        "@tensors@": "\n\n".join("\n".join(_declarations(each, prefix)) for each in tensors),
        "@zero_inputs@": "\n".join(_zeroing(t, prefix) for t in tensors if t.role == "input"),
        "@interface@": "\n".join(map(_table_row, tensors)),
        "@operator_count@": str(max(1, len(methods))),
        "@additions@": "\n".join(f"      resolver.Add{name}() == kTfLiteOk &&" for name in methods),
        "@variable_count@": str(len(_variables(model))),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted(filled_templates(__package__, prefix, words).items()):
            before, has_array, after = content.partition("@array@")
            entry = zip_entry(name, len(content) + 6 * data.size * bool(has_array))
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w") as file:
                file.write(before.encode())
                file.writelines(_spelled(data) if has_array else ())
                file.write(after.encode())


def _interface(model: Any) -> Iterator[_Tensor]:
    graph, (signature,) = model.subgraphs[0], model.signatureDefs
    for role, indices, entries in (
        ("input", graph.inputs, signature.inputs),
        ("output", graph.outputs, signature.outputs),
    ):
        names = {entry.tensorIndex: text(entry.name) for entry in entries or ()}
        for position, index in enumerate(listed(indices)):
            table = graph.tensors[index]
            yield _Tensor(role, position, names.get(index, text(table.name)), table)


def resolver_method(operator: str) -> str:
    return _METHODS.get(operator, operator.title().replace("_", ""))


def _variables(model: Any) -> set[tuple[bytes, bytes]]:
    options = (op.builtinOptions for graph in model.subgraphs for op in graph.operators or ())
    return {(o.container, o.sharedName) for o in options if isinstance(o, schema.VarHandleOptionsT)}


def _declarations(tensor: _Tensor, prefix: str) -> Iterator[str]:
    if not tensor.dtype.in_numpy or tensor.dtype.numpy.kind == "c":
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"C has no type for the {tensor.role} {tensor.name!r}, which is {tensor.dtype}.",
        )
    stem = f"{prefix}_{tensor.role}_{tensor.index}"
    yield f"/* {tensor.dtype}{tensor.shape} */"
    yield f"typedef {_C_TYPES.get(tensor.dtype, f'{tensor.dtype}_t')} {stem}_t;"
    yield f"#define {stem.upper()}_NAME {string_literal(tensor.name)}"
    yield f"#define {stem.upper()}_ELEMENTS {math.prod(tensor.shape)}"
    scales = tensor.table.quantization
    if tensor.dtype.is_integer and scales is not None and len(listed(scales.scale)):
        yield f"#define {stem.upper()}_SCALE {float_literal(scales.scale[0])}"
        yield f"#define {stem.upper()}_ZERO_POINT ({scales.zeroPoint[0]})"


def _zeroing(tensor: _Tensor, prefix: str) -> str:
    stem = f"{prefix}_input_{tensor.index}"
    size = f"{stem.upper()}_ELEMENTS * sizeof({stem}_t)"
    return f"  memset({prefix}_input({tensor.index}), 0, {size});"


def _table_row(tensor: _Tensor) -> str:
    cells = (
        f"{tensor.role} {tensor.index}",
        f"`{harmless(tensor.name)}`",
        f"`{tensor.dtype}{tensor.shape}`",
    )
    return f"| {' | '.join(cells)} |"


def _spelled(data: Any) -> Iterator[bytes]:
    for start in range(0, data.size, _BYTES_IN_A_LINE * _LINES_AT_ONCE):
        spelled = _SPELLED_BYTES[data[start : start + _BYTES_IN_A_LINE * _LINES_AT_ONCE]].tobytes()
        width = _BYTES_IN_A_LINE * _SPELLED_BYTES.itemsize
        yield b"".join(spelled[at : at + width] + b"\n" for at in range(0, len(spelled), width))

"""Lookups into LiteRT's generated schema."""

from typing import Any

from ai_edge_litert import schema_py_generated as schema

from compiler_core.ir import DType

__all__ = ["schema"]

IDENTIFIER = b"TFL3"
VERSION = 3

OPERATOR_NAMES: dict[int, str] = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
TYPE_CODES: dict[DType, int] = {dtype: getattr(schema.TensorType, dtype.name) for dtype in DType}
DTYPES: dict[int, DType] = {code: dtype for dtype, code in TYPE_CODES.items()}


def builtin_name(code: Any) -> str:
    """Codes below 127 may be in the old one-byte field alone."""
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return OPERATOR_NAMES.get(number, f"BUILTIN_{number}")


def operator_label(code: Any) -> str:
    if (name := builtin_name(code)) != "CUSTOM":
        return name
    return f"CUSTOM({text(code.customCode)!r})"


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def listed(vector: Any) -> list[Any]:
    """A vector field as a list. The schema gives None, a list or a NumPy array."""
    if vector is None:
        return []
    return vector if isinstance(vector, list) else list(vector.tolist())


def called_subgraphs(operator: Any) -> list[int]:
    """The indices of the subgraphs that an Operator table's options refer to."""
    indices = []
    for options in (operator.builtinOptions, operator.builtinOptions2):
        for field, value in vars(options).items() if options else ():
            if field.endswith("SubgraphIndex") or field == "subgraph":
                indices.append(value)
            elif field.endswith("SubgraphIndices") or field == "calledComputations":
                indices += listed(value)
    return indices


def referenced_tensors(tensor: Any) -> dict[str, int]:
    """Blockwise quantization keeps its scales and zero points in other tensors, by index."""
    details = tensor.quantization.details if tensor.quantization else None
    fields = ("scales", "zeroPoints") if hasattr(details, "scales") else ()
    return {field: getattr(details, field) for field in fields if getattr(details, field) >= 0}

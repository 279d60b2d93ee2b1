"""The types of an ONNX model's inputs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.onnx.tensors import to_dtype, type_name
from compiler_core.importers.outline import TensorOutline
from compiler_core.importers.registry import Unsupported
from compiler_core.importers.source import check_names, input_shape, unsupported
from compiler_core.ir import Dim, DType, Symbol, TensorType

# Exporters write these for sizes that have nothing to do with each other.
_ANONYMOUS = {"none", "null", "unk", "unknown", "dynamic", "dyn", "any"}


def input_types(
    slots: Sequence[ValueInfoProto], pins: Mapping[str, Sequence[int | None]]
) -> dict[str, TensorType]:
    """Dimensions of one name are one symbol, and pinning one of them pins the rest."""
    check_names(pins, [slot.name for slot in slots], "input_shapes", "an input")
    shared = _shared_names(slots)
    declared = {slot.name: _declared_shape(slot, shared) for slot in slots}
    pinned: dict[Dim, set[int]] = {}
    for name, sizes in pins.items():
        for dim, size in zip(declared[name] or (), sizes, strict=False):
            if isinstance(dim, Symbol) and size is not None and size >= 0:
                pinned.setdefault(dim, set()).add(size)
    agreed = {dim: min(sizes) for dim, sizes in pinned.items() if len(sizes) == 1}
    types = {}
    for slot in slots:
        shape = input_shape(slot.name, declared[slot.name], pins.get(slot.name))
        types[slot.name] = TensorType(_dtype(slot), tuple(agreed.get(dim, dim) for dim in shape))
    return types


def stated(slot: ValueInfoProto) -> TensorOutline:
    """What the file says of an input or output, whether or not we can convert it."""
    tensor, outline = slot.type.tensor_type, TensorOutline(slot.name)
    if tensor.elem_type:
        outline.dtype = type_name(tensor.elem_type)
    if tensor.HasField("shape"):
        outline.shape = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    return outline


def _shared_names(slots: Sequence[ValueInfoProto]) -> set[str]:
    """A name that one tensor uses twice, as in [1, 3, "size", "size"], often just means "open"."""
    counts = [Counter(dim.dim_param for dim in slot.type.tensor_type.shape.dim) for slot in slots]
    repeated = {name for count in counts for name in count if count[name] > 1}
    names = {name for count in counts for name in count} - repeated
    return {name for name in names if name.isidentifier() and name.lower() not in _ANONYMOUS}


def _declared_shape(slot: ValueInfoProto, shared: set[str]) -> list[Dim] | None:
    _dtype(slot)
    if not slot.type.tensor_type.HasField("shape"):
        return None
    return [
        Symbol.named(dim.dim_param)
        if dim.dim_param in shared
        else (dim.dim_value if dim.dim_value > 0 else -1)
        for dim in slot.type.tensor_type.shape.dim
    ]


def _dtype(slot: ValueInfoProto) -> DType:
    kind = slot.type.WhichOneof("value")
    if kind is None:
        raise CompileError(
            ErrorCode.INVALID_SETTINGS,
            f"The model does not say what type the tensor {slot.name!r} has, so it cannot be an "
            "input. Name another tensor in `inputs`.",
        )
    try:
        if kind != "tensor_type":
            raise Unsupported(f"the type {kind.removesuffix('_type')}")
        return to_dtype(slot.type.tensor_type.elem_type)
    except Unsupported as error:
        raise unsupported({f"an input with {error}": [slot.name]}) from None

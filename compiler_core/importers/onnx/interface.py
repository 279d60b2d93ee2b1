"""The types of an ONNX model's inputs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.onnx.tensors import to_dtype, type_name
from compiler_core.importers.outline import TensorOutline
from compiler_core.importers.source import check_names, input_shape, open_size, unsupported
from compiler_core.ir import Dim, DType, Symbol, TensorType
from compiler_core.nn.refusal import Unsupported

# Exporters write these for sizes that have nothing to do with each other.
_ANONYMOUS = {"none", "null", "unk", "unknown", "dynamic", "dyn", "any"}


def input_types(
    slots: Sequence[ValueInfoProto],
    pins: Mapping[str, Sequence[int | None]],
    ties: Mapping[Symbol, Symbol],
) -> dict[str, TensorType]:
    """Each open dimension is a symbol of its own, unless `ties` names another for it. Pinning one
    pins the rest of its name."""
    check_names(pins, [slot.name for slot in slots], "input_shapes", "an input")
    names = named_sizes(slots)
    pinned: dict[str, set[int]] = {}
    for name, sizes in pins.items():
        for axis, size in enumerate(sizes):
            symbol = open_size(name, axis)
            if symbol in names and size is not None and size >= 0:
                pinned.setdefault(names[symbol], set()).add(size)
    agreed = {name: min(sizes) for name, sizes in pinned.items() if len(sizes) == 1}
    settled: dict[Dim, Dim] = {
        symbol: agreed.get(name, ties.get(symbol, symbol)) for symbol, name in names.items()
    }
    types = {}
    for slot in slots:
        dtype = _dtype(slot)
        shape = input_shape(slot.name, _declared_shape(slot), pins.get(slot.name))
        types[slot.name] = TensorType(dtype, tuple(settled.get(dim, dim) for dim in shape))
    return types


def named_sizes(slots: Sequence[ValueInfoProto]) -> dict[Symbol, str]:
    """The open dimensions that the file gives a meaningful name, with that name."""
    shared = _shared_names(slots)
    return {
        open_size(slot.name, axis): dim.dim_param
        for slot in slots
        for axis, dim in enumerate(slot.type.tensor_type.shape.dim)
        if dim.dim_param in shared
    }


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


def _declared_shape(slot: ValueInfoProto) -> list[int] | None:
    if not slot.type.tensor_type.HasField("shape"):
        return None
    return [dim.dim_value if dim.dim_value > 0 else -1 for dim in slot.type.tensor_type.shape.dim]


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

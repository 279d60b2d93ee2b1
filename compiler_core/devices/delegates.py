"""What the objections of LiteRT's delegates have in common."""

from collections.abc import Iterator

from compiler_core import ops
from compiler_core.decompositions import broadcasts, ranks
from compiler_core.decompositions.legalizer import Objection, Runtime
from compiler_core.ir import ABSENT, DType, Module, Node, Value
from compiler_core.reporting.deployment import Delegation, Fallback

# Their inputs after the first are shapes, sizes or margins.
_CONFIGURED = (
    *(ops.Reshape, ops.Resize, ops.Pad, ops.PadV2, ops.MirrorPad, ops.Slice, ops.StridedSlice),
    *(ops.Tile, ops.SplitV, ops.TopK),
)
EIGHT_BITS = (DType.INT8, DType.UINT8)
NO_KERNEL = Objection("it has no such operator")
_ON_FEWER_AXES = (
    broadcasts.broadcast_on_four_axes,
    broadcasts.multiply_on_four_axes,
    ranks.fold_around_axis,
    ranks.normalize_rows,
    ranks.pad_axis_by_axis,
    ranks.reduce_axis_by_axis,
    ranks.slice_axis_by_axis,
)


def tflite_name(node: Node) -> str:
    return node.op.builtin.name if node.op.builtin else node.op.name


def fallback(node: Node, reason: str) -> Fallback:
    return Fallback(op=tflite_name(node), name=node.name, reason=reason)


def predicted(module: Module, runtime: Runtime) -> Delegation:
    """The report's entry: the very objections by which the legalizer goes."""
    nodes = (node for graph in module.graphs for node in graph.ordered())
    fallbacks = [fallback(n, found.reason) for n in nodes if (found := runtime.objection(n))]
    return Delegation(method="predicted", fallbacks=fallbacks)


def shared_objections(node: Node) -> Iterator[Objection]:
    for value in computed_tensors(node):
        if value.dtype not in (DType.FLOAT32, DType.INT32, DType.BOOL, *EIGHT_BITS):
            yield Objection(f"it takes no {value.dtype} tensors", ())
        if value.rank > 4:
            yield Objection(f"a tensor has rank {value.rank}, above 4", _ON_FEWER_AXES)
    yield from computed_settings(node)


def computed_settings(node: Node) -> Iterator[Objection]:
    if isinstance(node.op, _CONFIGURED) and not all(map(is_constant, node.inputs[1:])):
        yield Objection("its shape, sizes or margins are computed at run time", ())


def computed_tensors(node: Node) -> list[Value]:
    tensors = (value for value in (*node.inputs, *node.outputs) if value is not ABSENT)
    return [value for value in tensors if not (is_constant(value) or value.is_variable)]


def is_constant(value: Value) -> bool:
    """Delegates unpack float16, quantized and sparse weights when they load them."""
    while value.producer and isinstance(value.op, ops.Dequantize | ops.Densify):
        value = value.producer.inputs[0]
    return value.is_stored

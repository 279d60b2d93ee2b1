"""Sequences whose length is known at compile time, as PyTorch's lists of tensors are."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.outcomes import TensorList
from compiler_core.importers.registry import known_int
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import from_front, items_of
from compiler_core.nn.slicing import concat
from compiler_core.ops import compose


@lowers("SequenceConstruct", "SequenceEmpty")
def construct(build: Builder, node: OnnxNode, *items: Value) -> TensorList:
    node.ignore("dtype")
    return TensorList(items)


@lowers("SequenceLength")
def length(build: Builder, node: OnnxNode, sequence: TensorList) -> Value:
    return build.constant(len(sequence.items))


@lowers("SequenceAt")
def item_at(build: Builder, node: OnnxNode, sequence: TensorList, position: Value) -> Value:
    return sequence.items[known_int(position, "a position")]


@lowers("SequenceInsert")
def insert(
    build: Builder, node: OnnxNode, sequence: TensorList, item: Value, position: Value | None = None
) -> TensorList:
    items = list(sequence.items)
    items.insert(len(items) if position is None else known_int(position, "a position"), item)
    return TensorList(tuple(items))


@lowers("SequenceErase")
def erase(
    build: Builder, node: OnnxNode, sequence: TensorList, position: Value | None = None
) -> TensorList:
    items = list(sequence.items)
    del items[-1 if position is None else known_int(position, "a position")]
    return TensorList(tuple(items))


@lowers("ConcatFromSequence")
def join(build: Builder, node: OnnxNode, sequence: TensorList) -> Value:
    if node["new_axis"]:
        return build(ops.Pack(node["axis"]), *sequence.items)
    return concat(build, sequence.items, node["axis"])


@lowers("SplitToSequence")
def split(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> TensorList:
    axis, keeps_axis = from_front(node["axis"], x.rank), node["keepdims"]
    if given is not None and given.rank:
        lengths = items_of(build, given)
    else:
        total = fixed(x.shape[axis], "an axis")
        if given is None and not keeps_axis:
            return TensorList(build.node(ops.Unpack(axis, total), [x]).outputs)
        step = 1 if given is None else known_int(given, "a length")
        lengths = [min(step, total - start) for start in range(0, total, step)]
    parts = build.node(ops.SplitV(axis, len(lengths)), [x, compose.vector(build, lengths)])
    return TensorList(parts.outputs)

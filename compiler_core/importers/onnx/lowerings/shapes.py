"""Operators that make tensors, or change their shape."""

from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.common import choice, ints_of
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.tensors import computed_as, to_array, to_dtype
from compiler_core.importers.registry import known
from compiler_core.ir import Builder, DType, ShapeError, Value, is_static
from compiler_core.nn import arranging, slicing
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import as_scalar, from_front, items_of
from compiler_core.nn.weights import permuted
from compiler_core.ops import compose
from compiler_core.ops.rules import dims_in

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@lowers("Constant")
def constant(build: Builder, node: OnnxNode) -> Value:
    for name in node.attributes:
        if name in _LITERALS:
            return build.constant(np.array(node[name], _LITERALS[name]))
        if name in ("value", "sparse_value"):
            return node.scope.constant(node[name])
    raise Unsupported("the type string")


@lowers("Identity")
def identity(build: Builder, node: OnnxNode, x: Value) -> Value:
    return x


@lowers("Dropout")
def dropout(
    build: Builder, node: OnnxNode, x: Value, ratio: Value | None = None, train: Value | None = None
) -> list[Value]:
    node.ignore("ratio", "seed")
    if train is not None and known(train, "training_mode").any():
        raise Unsupported("training_mode")
    if not node.wants(1):
        return [x]
    kept = np.array(1, bool if node.opset >= 10 else x.dtype.numpy)
    return [x, build(ops.Fill(), compose.shape_of(build, x), kept)]


@lowers("Shape")
def shape(build: Builder, node: OnnxNode, x: Value) -> Value:
    start, end, _ = slice(node.get("start"), node.get("end")).indices(x.rank)
    if x.type.is_static or start >= end:
        return build.constant(np.array(x.shape[start:end], np.int64))
    whole = build(ops.Shape(DType.INT64), x)
    return compose.slice_axes(build, whole, {0: slice(start, None if end == x.rank else end)})


@lowers("Size")
def size(build: Builder, node: OnnxNode, x: Value) -> Value:
    count = compose.size_product(build, compose.sizes_of(build, x))
    return compose.cast(build, compose.scalar(build, count), DType.INT64)


@lowers("ConstantOfShape")
def constant_of_shape(build: Build, node: OnnxNode, sizes: Value) -> Value:
    stated = node.get("value")
    fill = np.zeros((), np.float32) if stated is None else to_array(stated).reshape(())
    return build(ops.Fill(), compose.vector(build, items_of(build, sizes)), build.stored(fill))


@lowers("EyeLike")
def eye_like(build: Builder, node: OnnxNode, x: Value) -> Value:
    dtype = x.dtype if node.get("dtype") is None else computed_as(to_dtype(node["dtype"]))
    is_on_diagonal = build(ops.Equal(), arranging.diagonal_numbers(build, x), node["k"])
    return compose.cast(build, is_on_diagonal, dtype)


@lowers("Range")
def range_(build: Builder, node: OnnxNode, *bounds: Value) -> Value:
    node.ignore("stash_type")
    return arranging.arange(build, *(as_scalar(build, bound) for bound in bounds))


@lowers("Reshape")
def reshape(build: Builder, node: OnnxNode, x: Value, wanted: Value) -> Value:
    copies_zeros = not node.get("allowzero")
    if wanted.content is not None and not (copies_zeros and 0 in wanted.content.tolist()):
        if wanted.known is not None:
            return build(ops.Reshape(), x, compose.int32(build, wanted))
        # Each layer of a transformer computes the same shapes anew. One computation will do.
        key = build.graph, tuple(wanted.content.ravel().tolist())
        if key not in node.scope.shapes:
            node.scope.shapes[key] = _from_one_shape(build, wanted) or compose.int32(build, wanted)
        return build(ops.Reshape(), x, node.scope.shapes[key])
    sizes = items_of(build, wanted)
    for axis, item in enumerate(sizes[: x.rank] if copies_zeros else ()):
        if item == 0:
            sizes[axis] = compose.size_of(build, x, axis)
        elif isinstance(item, Value) and wanted.content is None:
            own = compose.size_of(build, x, axis)
            sizes[axis] = build(ops.Select(), build(ops.Equal(), item, 0), own, item)
    return build(ops.Reshape(), x, compose.vector(build, sizes))


def _from_one_shape(build: Builder, wanted: Value) -> Value | None:
    """Exporters pick the sizes of [batch, length, 12, 64] one by one. Where the open ones are the
    first sizes of a tensor, one slice of its shape gives them all."""
    dims = dims_in(wanted)
    count = sum(not isinstance(dim, int) for dim in dims)
    fixed_sizes = tuple(dims[count:])
    if count < 2 or not fixed_sizes or not is_static(fixed_sizes):
        return None
    steps = [wanted]
    for step in steps:
        if step.producer is None:
            continue
        operands = step.producer.inputs
        if not isinstance(step.op, ops.Shape):
            steps += [x for x in operands if x.known is None and x not in steps]
        elif list(operands[0].shape[:count]) == dims[:count]:
            lead = compose.slice_axes(build, build(ops.Shape(), *operands), {0: slice(count)})
            return build(ops.Concat(0), lead, build.ints(fixed_sizes))
    return None


@lowers("Flatten")
def flatten(build: Builder, node: OnnxNode, x: Value) -> Value:
    axis = x.rank if node["axis"] == x.rank else from_front(node["axis"], x.rank)
    sizes = compose.sizes_of(build, x)
    halves = [compose.size_product(build, half) for half in (sizes[:axis], sizes[axis:])]
    return compose.reshape(build, x, halves)


@lowers("Squeeze")
def squeeze(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Value:
    axes = ints_of(node, "axes", given)
    if not axes:
        axes = tuple(a for a, dim in enumerate(x.shape) if fixed(dim, "no axes and an input") == 1)
    return build(ops.Squeeze(axes), x) if axes else x


@lowers("Unsqueeze")
def unsqueeze(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Value:
    axes = ints_of(node, "axes", given) or ()
    for axis in sorted([from_front(axis, x.rank + len(axes)) for axis in axes]):
        x = build(ops.ExpandDims(axis), x)
    return x


@lowers("Transpose")
def transpose(build: Builder, node: OnnxNode, x: Value) -> Value:
    perm = node.get("perm", list(reversed(range(x.rank))))
    if sorted(perm) != list(range(x.rank)):
        raise ShapeError(f"{perm} is not a permutation of the axes of {x.type}")
    if isinstance(x.op, ops.Dequantize):
        return permuted(build, x, perm)
    return compose.transpose(build, x, perm)


@lowers("Expand")
def expand(build: Builder, node: OnnxNode, x: Value, wanted: Value) -> Value:
    return arranging.expand(build, x, items_of(build, wanted))


@lowers("Tile")
def tile(build: Builder, node: OnnxNode, x: Value, repeats: Value) -> Value:
    return build(ops.Tile(), x, compose.int32(build, repeats)) if x.rank else x


@lowers("Concat")
def concat(build: Builder, node: OnnxNode, *parts: Value) -> Value:
    return slicing.concat(build, parts, node["axis"])


@lowers("Split")
def split(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Sequence[Value]:
    axis, count = from_front(node["axis"], x.rank), len(node.proto.output)
    lengths = node.get("split") if given is None else items_of(build, given)
    may_be_uneven = bool(node.get("num_outputs"))
    if count == 1:
        return [x]
    if lengths:
        if len(lengths) != count:
            raise ShapeError(f"it has {count} outputs, but {len(lengths)} lengths")
        return slicing.split(build, x, axis, lengths)
    if may_be_uneven:
        return slicing.chunks(build, x, axis, count)
    return build.node(ops.Split(axis, count), [x]).outputs


@lowers("DepthToSpace", "SpaceToDepth")
def move_blocks(build: Builder, node: OnnxNode, x: Value) -> Value:
    move = arranging.depth_to_space if node.op == "DepthToSpace" else arranging.space_to_depth
    depth_first = choice(node, "mode", {"DCR": False, "CRD": True}, "DCR")
    return move(build, x, node["blocksize"], depth_first)

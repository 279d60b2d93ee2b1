"""Operators that make tensors, or change their shape."""

from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.common import ints_of
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.tensors import computed_as, to_array, to_dtype
from compiler_core.importers.registry import known
from compiler_core.ir import Builder, DType, ShapeError, Value, is_static
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import as_scalar, from_front, items_of, positions
from compiler_core.nn.weights import permuted
from compiler_core.ops import compose
from compiler_core.ops.rules import dims_in, holds_sizes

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
    return compose.cast(build, build(ops.Equal(), diagonals(build, x), node["k"]), dtype)


def diagonals(build: Builder, x: Value) -> Value:
    """column - row, for each place in the last two axes."""
    rows, columns = (positions(build, compose.size_of(build, x, axis)) for axis in (-2, -1))
    return build(ops.Sub(), columns, build(ops.ExpandDims(1), rows))


@lowers("Range")
def range_(build: Builder, node: OnnxNode, *bounds: Value) -> Value:
    node.ignore("stash_type")
    start, limit, delta = (as_scalar(build, bound) for bound in bounds)
    if not (start.known == 0 and delta.known == 1 and holds_sizes(limit)):
        # The kernel fails where the range runs backwards; ONNX gives an empty one.
        ahead, behind = build(ops.Maximum(), limit, start), build(ops.Minimum(), limit, start)
        if delta.known is not None:
            limit = ahead if delta.known > 0 else behind
        else:
            limit = build(ops.Select(), build(ops.Greater(), delta, 0), ahead, behind)
    return build(ops.Range(), start, limit, delta)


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
    return (
        permuted(build, x, perm)
        if isinstance(x.op, ops.Dequantize)
        else compose.transpose(build, x, perm)
    )


@lowers("Expand")
def expand(build: Builder, node: OnnxNode, x: Value, wanted: Value) -> Value:
    """Unlike BROADCAST_TO, it broadcasts both ways: a 1 in the shape keeps the input's size."""
    sizes = compose.vector(build, items_of(build, wanted))
    target = build(ops.BroadcastArgs(), compose.shape_of(build, x), sizes)
    if target.content is not None and tuple(target.content.tolist()) == x.shape:
        return x
    return build(ops.BroadcastTo(), x, target if target.known is None else target.known)


@lowers("Tile")
def tile(build: Builder, node: OnnxNode, x: Value, repeats: Value) -> Value:
    return build(ops.Tile(), x, compose.int32(build, repeats)) if x.rank else x


@lowers("Concat")
def concat(build: Builder, node: OnnxNode, *parts: Value) -> Value:
    return joined(build, parts, node["axis"])


def joined(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    # Exporters join empty tensors whose other sizes do not match.
    filled = [part for part in parts if part.shape[from_front(axis, part.rank)] != 0] or parts[:1]
    return build(ops.Concat(axis), *filled) if len(filled) > 1 else filled[0]


@lowers("Split")
def split(build: Builder, node: OnnxNode, x: Value, given: Value | None = None) -> Sequence[Value]:
    axis, count = from_front(node["axis"], x.rank), len(node.proto.output)
    lengths = node.get("split") if given is None else items_of(build, given)
    if not lengths and node.get("num_outputs") and count > 1:
        # All parts but the last have the length that rounds up.
        total = compose.scalar(build, compose.size_of(build, x, axis))
        most = build(ops.FloorDiv(), build(ops.Add(), total, count - 1), count)
        lengths = [most] * (count - 1) + [
            build(ops.Sub(), total, build(ops.Mul(), most, count - 1))
        ]
    node.ignore("num_outputs")
    sizes = compose.vector(build, lengths) if lengths else None
    if count == 1:
        return [x]
    if sizes is None or (
        sizes.known is not None and sizes.known.tolist() == [sizes.known[0]] * count
    ):
        return build.node(ops.Split(axis, count), [x]).outputs
    return build.node(ops.SplitV(axis, count), [x, sizes]).outputs


@lowers("DepthToSpace")
def depth_to_space(build: Builder, node: OnnxNode, x: Value) -> Value:
    block = node["blocksize"]
    if _depth_comes_first(node):
        x = _regroup_channels(build, x, fixed(x.shape[1], "channels") // block**2)
    moved = build(ops.DepthToSpace(block), compose.to_channels_last(build, x))
    return compose.to_channels_first(build, moved)


@lowers("SpaceToDepth")
def space_to_depth(build: Builder, node: OnnxNode, x: Value) -> Value:
    block = node["blocksize"]
    moved = build(ops.SpaceToDepth(block), compose.to_channels_last(build, x))
    result = compose.to_channels_first(build, moved)
    return _regroup_channels(build, result, block**2) if _depth_comes_first(node) else result


def _depth_comes_first(node: OnnxNode) -> bool:
    if (mode := node.get("mode", "DCR")) not in ("DCR", "CRD"):
        raise Unsupported(f"the mode {mode!r}")
    return bool(mode == "CRD")


def _regroup_channels(build: Builder, x: Value, groups: int) -> Value:
    """Channels [groups, rest] to [rest, groups]."""
    order = np.arange(fixed(x.shape[1], "channels")).reshape(groups, -1).T.ravel()
    return x if (np.diff(order) == 1).all() else build(ops.Gather(1), x, build.ints(order))

"""Constants, and operators that move elements without changing them."""

from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from compiler_core import ops
from compiler_core.importers.registry import known, known_int, known_ints
from compiler_core.importers.tensorflow.items import Item, Variable
from compiler_core.importers.tensorflow.lowerings.table import lowers, lowers_items
from compiler_core.importers.tensorflow.nodes import TfNode, to_array, to_shape
from compiler_core.ir import Builder, ShapeError, Value, is_static
from compiler_core.nn.padding import pad_by_table
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose
from compiler_core.ops.compose import int32
from compiler_core.ops.rules import same_dim

_RESOURCE = tf.resource.as_datatype_enum


@lowers("Const")
def const(b: Builder, node: TfNode) -> Value:
    return b.constant(to_array(node["value"]))


@lowers_items("Identity", "IdentityN", "Snapshot", "StopGradient", "PreventGradient")
@lowers_items("CheckNumerics", "CheckNumericsV2", "PlaceholderWithDefault", "GuaranteeConst")
def identity(b: Builder, node: TfNode, *inputs: Item) -> Sequence[Item]:
    # Of a TF1 variable it takes the value; a TF2 variable's handle stays one.
    types = zip(inputs, node.output_types(), strict=True)
    items = [x.read(b) if isinstance(x, Variable) and t != _RESOURCE else x for x, t in types]
    # A constant stays one: later lowerings may need its elements, whatever the knobs say.
    return [b(ops.Identity(), x) if isinstance(x, Value) and x.data is None else x for x in items]


@lowers("EnsureShape")
def ensure_shape(b: Builder, node: TfNode, x: Value) -> Value:
    y = b(ops.Identity(), x)
    shape = to_shape(node["shape"])
    if shape is not None:
        pairs = zip(x.shape, shape, strict=True)
        y.type = y.type.with_shape(d if s < 0 else same_dim(d, s, "the sizes") for d, s in pairs)
    return y


@lowers("Shape", "ShapeN")
def shape(b: Builder, node: TfNode, *inputs: Value) -> Sequence[Value]:
    return [b(ops.Shape(node.dtype("out_type")), x) for x in inputs]


@lowers("Size")
def size(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.ReduceProd((0,)), b(ops.Shape(node.dtype("out_type")), x))


@lowers("Rank")
def rank(b: Builder, node: TfNode, x: Value) -> Value:
    return b.ints(x.rank)


@lowers("Reshape")
def reshape(b: Builder, node: TfNode, x: Value, shape: Value) -> Value:
    if shape.rank == 0:  # Early versions allowed a scalar for a vector of one.
        shape = b(ops.Reshape(), shape, b.ints([1]))
    return b(ops.Reshape(), x, int32(b, shape))


@lowers("Squeeze")
def squeeze(b: Builder, node: TfNode, x: Value) -> Value:
    axes = node["squeeze_dims"]
    if not axes and not is_static(x.shape):
        raise Unsupported("no axes named and open dimensions (pin them with `input_shapes`)")
    axes = axes or [axis for axis, dim in enumerate(x.shape) if dim == 1]
    return b(ops.Squeeze(tuple(axes)), x) if axes else x


@lowers("ExpandDims")
def expand_dims(b: Builder, node: TfNode, x: Value, axis: Value) -> Value:
    return b(ops.ExpandDims(known_int(axis, "an axis")), x)


@lowers("Transpose")
def transpose(b: Builder, node: TfNode, x: Value, perm: Value) -> Value:
    axes = known_ints(perm, "a permutation")
    return b(ops.Transpose(tuple(axis + x.rank if axis < 0 else axis for axis in axes)), x)


@lowers("ConcatV2")
def concat(b: Builder, node: TfNode, *inputs: Value) -> Value:
    return b(ops.Concat(known_int(inputs[-1], "an axis")), *inputs[:-1])


@lowers("Concat")
def concat_axis_first(b: Builder, node: TfNode, axis: Value, *parts: Value) -> Value:
    return concat(b, node, *parts, axis)


@lowers("Pack")
def pack(b: Builder, node: TfNode, *parts: Value) -> Value:
    return b(ops.Pack(node["axis"]), *parts)


@lowers("Unpack")
def unpack(b: Builder, node: TfNode, x: Value) -> Sequence[Value]:
    return b.node(ops.Unpack(node["axis"], node["num"]), [x]).outputs


@lowers("Split")
def split(b: Builder, node: TfNode, axis: Value, x: Value) -> Sequence[Value]:
    return b.node(ops.Split(known_int(axis, "an axis"), node["num_split"]), [x]).outputs


@lowers("SplitV")
def split_sizes(b: Builder, node: TfNode, x: Value, sizes: Value, axis: Value) -> Sequence[Value]:
    op = ops.SplitV(known_int(axis, "an axis"), node["num_split"])
    return b.node(op, [x, int32(b, sizes)]).outputs


@lowers("Slice")
def slice_box(b: Builder, node: TfNode, x: Value, begin: Value, size: Value) -> Value:
    return b(ops.Slice(), x, int32(b, begin), int32(b, size)) if x.rank else x


@lowers("StridedSlice")
def strided_slice(b: Builder, node: TfNode, x: Value, *bounds: Value) -> Value:
    """Spells out the ellipsis and adds new axes afterwards, which every TFLite version can run."""
    count = bounds[0].shape[0] if bounds[0].rank == 1 else None
    if not isinstance(count, int):
        raise Unsupported("an open number of indices")

    def has(mask: str, entry: int | None) -> bool:
        return entry is not None and bool(node[f"{mask}_mask"] >> entry & 1)

    # Each is a place in the bounds, or None for a whole axis that the ellipsis stands for.
    entries: list[int | None] = list(range(count))
    ellipsis = next((entry for entry in range(count) if has("ellipsis", entry)), count)
    del entries[ellipsis : ellipsis + 1]
    spanned = x.rank - sum(not has("new_axis", entry) for entry in entries)
    if spanned < 0:
        raise ShapeError(f"there are more indices than {x.type} has axes")
    entries[ellipsis:ellipsis] = [None] * spanned

    axes = [entry for entry in entries if not has("new_axis", entry)]
    if axes:
        shrunk = _bit_mask(has("shrink_axis", entry) for entry in axes)
        from_start = _bit_mask(entry is None or has("begin", entry) for entry in axes)
        to_end = _bit_mask(entry is None or has("end", entry) for entry in axes)
        op = ops.StridedSlice(from_start & ~shrunk, to_end & ~shrunk, shrunk)
        defaults = zip(bounds, (0, 0, 1), strict=True)
        x = b(op, x, *(_arranged(b, int32(b, vector), axes, fill) for vector, fill in defaults))
    kept = [entry for entry in entries if has("new_axis", entry) or not has("shrink_axis", entry)]
    for axis, entry in enumerate(kept):
        if has("new_axis", entry):
            x = b(ops.ExpandDims(axis), x)
    return x


def _bit_mask(flags: Iterable[bool]) -> int:
    return sum(1 << place for place, flag in enumerate(flags) if flag)


def _arranged(b: Builder, vector: Value, entries: list[int | None], fill: int) -> Value:
    if vector.shape == (len(entries),) and entries == list(range(len(entries))):
        return vector
    return compose.vector(
        b, [fill if e is None else compose.element(b, vector, e) for e in entries]
    )


@lowers("Gather", "GatherV2", "ResourceGather")
def gather(b: Builder, node: TfNode, x: Value, indices: Value, axis: Value | None = None) -> Value:
    paired = node.get("batch_dims", 0)
    paired += indices.rank if paired < 0 else 0
    return b(ops.Gather(paired if axis is None else known_int(axis, "an axis"), paired), x, indices)


@lowers("GatherNd", "ResourceGatherNd")
def gather_nd(b: Builder, node: TfNode, x: Value, indices: Value) -> Value:
    if node.get("bad_indices_policy", "") == "IGNORE":
        raise Unsupported("ignored bad indices")
    return b(ops.GatherNd(), x, indices)


@lowers("ReverseV2")
def reverse(b: Builder, node: TfNode, x: Value, axes: Value) -> Value:
    return b(ops.Reverse(known_ints(axes, "axes")), x)


@lowers("Pad", "PadV2")
def pad(b: Builder, node: TfNode, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    return pad_by_table(b, x, paddings, "constant", fill)


@lowers("MirrorPad")
def mirror_pad(b: Builder, node: TfNode, x: Value, paddings: Value) -> Value:
    return pad_by_table(b, x, paddings, "reflect" if node["mode"] == "REFLECT" else "symmetric")


@lowers("Tile")
def tile(b: Builder, node: TfNode, x: Value, multiples: Value) -> Value:
    return b(ops.Tile(), x, multiples) if x.rank else x


@lowers("BroadcastTo")
def broadcast_to(b: Builder, node: TfNode, x: Value, shape: Value) -> Value:
    return b(ops.BroadcastTo(), x, shape)


@lowers("BroadcastArgs")
def broadcast_args(b: Builder, node: TfNode, first: Value, second: Value) -> Value:
    return b(ops.BroadcastArgs(), first, second)


@lowers("Fill")
def fill(b: Builder, node: TfNode, shape: Value, scalar: Value) -> Value:
    return b(ops.Fill(), shape, scalar)


@lowers("ZerosLike", "OnesLike")
def fill_like(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.Fill(), b(ops.Shape(), x), b.like(x, node.op == "OnesLike"))


@lowers("Range")
def number_range(b: Builder, node: TfNode, start: Value, limit: Value, delta: Value) -> Value:
    return b(ops.Range(), start, limit, delta)


@lowers("OneHot")
def one_hot(b: Builder, node: TfNode, indices: Value, depth: Value, *values: Value) -> Value:
    if indices.dtype.numpy.itemsize < 4:
        indices = int32(b, indices)
    return b(ops.OneHot(node["axis"]), indices, depth, *values)


@lowers("Where")
def where(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.Where(), x)


@lowers("ListDiff")
def list_difference(b: Builder, node: TfNode, x: Value, removed: Value) -> Sequence[Value]:
    """`tf.tensordot` once found its free axes this way."""
    items = known(x, "a list")
    kept = np.flatnonzero(~np.isin(items, known(removed, "a list")))
    return b.constant(items[kept]), b.constant(kept.astype(node.dtype("out_idx").numpy))

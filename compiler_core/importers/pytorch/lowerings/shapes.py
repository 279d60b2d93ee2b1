"""Operators that rearrange, repeat or join elements."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import (
    Axes,
    axes_of,
    broadcast,
    reshaped,
    size_of,
    sizes_of,
    typed,
)
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.nn import arranging, slicing, weights
from compiler_core.nn.padding import PadMode
from compiler_core.nn.padding import pad as pad_axes
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import from_front
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

_PAD_MODES: dict[str, PadMode] = {
    "constant": "constant",
    "circular": "wrap",
    "reflect": "reflect",
    "reflection": "reflect",
    "replicate": "edge",
    "replication": "edge",
}


@lowers("alias", "alias_copy", "clone", "contiguous", "detach", "detach_copy", "lift_fresh")
@lowers("lift_fresh_copy", "positive", "requires_grad")
@lowers("_conj", "conj", "real", "resolve_conj", "resolve_neg")
def identity(build: Builder, node: TorchNode, x: Value) -> Value:
    return x


@lowers("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "native_dropout")
def dropout(build: Builder, node: TorchNode, x: Value, p: float, train: bool | None) -> Value:
    """A program in training mode has been refused."""
    return x


@lowers("view:default", "view_copy:default", "_unsafe_view", "reshape")
def reshape(
    build: Builder, node: TorchNode, x: Value, size: Sequence[Size] = (), shape: Sequence[Size] = ()
) -> Value:
    return reshaped(build, x, size or shape)


@lowers("view_as", "reshape_as")
def reshape_as(build: Builder, node: TorchNode, x: Value, other: Value) -> Value:
    return reshaped(build, x, sizes_of(build, other))


@lowers("flatten", "ravel")
def flatten(
    build: Builder, node: TorchNode, x: Value, start_dim: int = 0, end_dim: int = -1
) -> Value:
    if x.rank == 0:
        return build(ops.ExpandDims(0), x)
    first, last = from_front(start_dim, x.rank), from_front(end_dim, x.rank) + 1
    sizes = sizes_of(build, x)
    merged = compose.size_product(build, sizes[first:last])
    return reshaped(build, x, [*sizes[:first], merged, *sizes[last:]])


@lowers("unflatten")
def unflatten(build: Builder, node: TorchNode, x: Value, dim: int, sizes: Sequence[Size]) -> Value:
    axis, own = from_front(dim, x.rank), sizes_of(build, x)
    return reshaped(build, x, [*own[:axis], *sizes, *own[axis + 1 :]])


@lowers("unsqueeze", "unsqueeze_copy")
def unsqueeze(build: Builder, node: TorchNode, x: Value, dim: int) -> Value:
    return weights.with_new_axis(build, x, from_front(dim, x.rank + 1))


@lowers("squeeze", "squeeze_copy")
def squeeze(build: Builder, node: TorchNode, x: Value, dim: Axes = None) -> Value:
    """The axes that were 1 when the program was exported, and not those that pinning made so."""
    sizes = node.input_meta.sizes if node.input_meta else x.shape
    axes = tuple(axis for axis in axes_of(x, dim) if sizes[axis] == 1 and dim != [])
    return build(ops.Squeeze(axes), x) if axes else x


@lowers("permute", "permute_copy")
def permute(build: Builder, node: TorchNode, x: Value, dims: Sequence[int]) -> Value:
    return weights.permuted(build, x, [from_front(axis, x.rank) for axis in dims])


@lowers("transpose", "transpose_copy", "t", "t_copy", "mT")
def transpose(build: Builder, node: TorchNode, x: Value, dim0: int = -2, dim1: int = -1) -> Value:
    if x.rank < 2:
        return x
    order = list(range(x.rank))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return weights.permuted(build, x, order)


@lowers("numpy_T")
def reverse_axes(build: Builder, node: TorchNode, x: Value) -> Value:
    return weights.permuted(build, x, range(x.rank)[::-1])


@lowers("movedim:int", "moveaxis:int")
def move_axis(build: Builder, node: TorchNode, x: Value, source: int, destination: int) -> Value:
    return compose.move_axis(build, x, source, destination) if x.rank else x


@lowers("expand", "expand_copy", "broadcast_to")
def expand(build: Builder, node: TorchNode, x: Value, size: Sequence[Size]) -> Value:
    """A size of -1 keeps the input's."""
    axes = range(x.rank - len(size), x.rank)
    sizes = [size_of(build, x, axis) if n == -1 else n for axis, n in zip(axes, size, strict=True)]
    return broadcast(build, x, sizes)


@lowers("expand_as")
def expand_as(build: Builder, node: TorchNode, x: Value, other: Value) -> Value:
    return broadcast(build, x, sizes_of(build, other))


@lowers("prims.broadcast_in_dim")
def broadcast_in_dim(
    build: Builder,
    node: TorchNode,
    x: Value,
    shape: Sequence[Size],
    broadcast_dimensions: Sequence[int],
) -> Value:
    own = dict(zip(broadcast_dimensions, sizes_of(build, x), strict=True))
    return broadcast(build, reshaped(build, x, [own.get(a, 1) for a in range(len(shape))]), shape)


@lowers("meshgrid")
def meshgrid(
    build: Builder, node: TorchNode, tensors: Sequence[Value], indexing: str = "ij"
) -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    sizes = [compose.size_product(build, sizes_of(build, tensors[at])) for at in axes]
    columns = (
        reshaped(build, x, [size if at == axis else 1 for at, size in enumerate(sizes)])
        for x, axis in zip(tensors, axes, strict=True)
    )
    return [broadcast(build, column, sizes) for column in columns]


@lowers("repeat")
def repeat(build: Builder, node: TorchNode, x: Value, repeats: Sequence[Size]) -> Value:
    x = reshaped(build, x, [1] * (len(repeats) - x.rank) + sizes_of(build, x))
    if all(count == 1 for count in repeats):
        return x
    return build(ops.Tile(), x, compose.vector(build, repeats))


@lowers("repeat_interleave:self_int")
def repeat_interleave(
    build: Builder,
    node: TorchNode,
    x: Value,
    repeats: Size,
    dim: int | None,
    output_size: Size | None,
) -> Value:
    if dim is None:
        x, dim = flatten(build, node, x), 0
    axis, sizes = from_front(dim, x.rank), sizes_of(build, x)
    spread = [*sizes[: axis + 1], repeats, *sizes[axis + 1 :]]
    repeated = broadcast(build, build(ops.ExpandDims(axis + 1), x), spread)
    sizes[axis] = compose.size_product(build, [sizes[axis], repeats])
    return reshaped(build, repeated, sizes)


@lowers("cat", "concat", "concatenate")
def concatenate(build: Builder, node: TorchNode, tensors: Sequence[Value], dim: int) -> Value:
    """A vector of no elements may stand beside tensors of any rank."""
    parts = [x for x in tensors if x.shape != (0,)] or tensors[:1]
    return slicing.concat(build, [typed(build, x, node.dtype) for x in parts], dim)


@lowers("stack")
def stack(build: Builder, node: TorchNode, tensors: Sequence[Value], dim: int) -> Value:
    return build(ops.Pack(dim), *(typed(build, x, node.dtype) for x in tensors))


@lowers("flip", "prims.rev")
def flip(build: Builder, node: TorchNode, x: Value, dims: Sequence[int]) -> Value:
    return build(ops.Reverse(tuple(dims)), x) if dims and x.rank else x


@lowers("pixel_shuffle", "pixel_unshuffle")
def pixel_shuffle(
    build: Builder, node: TorchNode, x: Value, upscale_factor: int = 0, downscale_factor: int = 0
) -> Value:
    if x.rank != 4:
        raise Unsupported("other than four axes")
    move = arranging.depth_to_space if upscale_factor else arranging.space_to_depth
    return move(build, x, upscale_factor or downscale_factor, depth_first=True)


@lowers("pad", "constant_pad_nd")
@lowers(*(f"{mode}_pad{count}d" for mode in ("reflection", "replication") for count in (1, 2, 3)))
def padding(
    build: Builder,
    node: TorchNode,
    x: Value,
    pad: Sequence[Size] = (),
    padding: Sequence[Size] = (),
    mode: str | None = None,
    value: float | None = None,
) -> Value:
    """The amounts come in pairs, from the last axis back."""
    amounts = pad or padding
    if len(amounts) > 2 * x.rank:
        raise ShapeError(f"{len(amounts)} amounts are too many for {x.type}")
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    margins = {x.rank - 1 - back: pair for back, pair in enumerate(pairs)}
    how = _PAD_MODES[mode or node.name.partition("_")[0]]
    return pad_axes(build, x, margins, how, typed(build, value or 0, x.dtype))

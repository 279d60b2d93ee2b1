"""Operators that pick elements, or add a border."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.common import ints_of
from compiler_core.importers.onnx.lowerings.shapes import diagonals
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Dim, DType, ShapeError, Value
from compiler_core.nn.padding import Margins, padded, paddings
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import as_scalar, from_front, items_of, positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

# No axis is this long, and the kernels can add a size to it without overflow.
_FAR = 2**30


@lowers("Slice")
def slice_(
    build: Builder,
    node: OnnxNode,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    given_axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    if starts is None or ends is None:
        starts, ends = (build.constant(np.array(node[n], np.int64)) for n in ("starts", "ends"))
    firsts, lasts = _bounds(build, starts), _bounds(build, ends)
    strides = [1] * len(firsts) if steps is None else _bounds(build, steps)
    axes = ints_of(node, "axes", given_axes) or range(len(firsts))
    cuts = {
        from_front(axis, x.rank): _cut(x.shape[axis], *bounds)
        for axis, *bounds in zip(axes, firsts, lasts, strides, strict=True)
    }
    return compose.slice_axes(build, x, cuts)


def _bounds(build: Builder, bounds: Value) -> list[Size]:
    """ "To the end" is spelled as the largest int64, which must not wrap around in int32."""
    if bounds.content is None:
        bounds = build(ops.Maximum(), build(ops.Minimum(), bounds, _FAR), -_FAR)
    return [min(max(n, -_FAR), _FAR) if isinstance(n, int) else n for n in items_of(build, bounds)]


def _cut(size: Dim, first: Size, last: Size, step: Size) -> slice:
    if step == 0:
        raise ShapeError("a step is 0")
    if not isinstance(step, int):
        return slice(first, last, step)
    reach = size if isinstance(size, int) else _FAR
    if step > 0:
        from_start = isinstance(first, int) and (first == 0 or first <= -reach)
        to_end = isinstance(last, int) and last >= reach
    else:
        # Going backwards from before the start, ONNX takes the first element and Python none.
        first = max(first, -reach) if isinstance(first, int) else first
        from_start = isinstance(first, int) and (first == -1 or first >= reach - 1)
        to_end = isinstance(last, int) and last < -min(reach, _FAR - 1)
    return slice(None if from_start else first, None if to_end else last, step)


def counted_from_front(build: Builder, indices: Value, sizes: Value) -> Value:
    """ONNX counts negative indices from the end, and TFLite's kernels refuse them."""
    if indices.known is not None and (indices.known.min(initial=0) >= 0):
        return compose.int32(build, indices)
    if indices.known is not None and sizes.known is not None:
        return compose.int32(
            build, build.constant(indices.known + (indices.known < 0) * sizes.known)
        )
    if isinstance(indices.op, ops.ArgExtreme):
        return indices
    wrapped = build(ops.Add(), indices, compose.cast(build, sizes, indices.dtype))
    return build(ops.Select(), build(ops.Less(), indices, 0), wrapped, indices)


def indices_along(build: Builder, indices: Value, x: Value, axis: int) -> Value:
    return counted_from_front(
        build, indices, compose.scalar(build, compose.size_of(build, x, axis))
    )


@lowers("Gather")
def gather(build: Builder, node: OnnxNode, x: Value, indices: Value) -> Value:
    axis = from_front(node["axis"], x.rank)
    return build(ops.Gather(axis), x, indices_along(build, indices, x, axis))


def coordinate(build: Builder, model: Value, axis: int) -> Value:
    """In the shape of `model`, each element's index along one axis."""
    steps = positions(build, compose.size_of(build, model, axis))
    column = build(ops.Reshape(), steps, build.ints([-1] + [1] * (model.rank - axis - 1)))
    return build(ops.BroadcastTo(), column, compose.shape_of(build, model))


def element_coordinates(build: Builder, x: Value, indices: Value, axis: int) -> Value:
    """The places in x that GatherElements and ScatterElements mean, for GatherNd."""
    if indices.rank != x.rank:
        raise ShapeError(f"the indices {indices.type} and the data {x.type} differ in rank")
    own = compose.int32(build, indices_along(build, indices, x, axis))
    parts = [own if a == axis else coordinate(build, indices, a) for a in range(x.rank)]
    return build(ops.Pack(-1), *parts)


@lowers("GatherElements")
def gather_elements(build: Builder, node: OnnxNode, x: Value, indices: Value) -> Value:
    axis = from_front(node["axis"], x.rank)
    if axis == x.rank - 1 and x.shape[:-1] == indices.shape[:-1]:
        return build(ops.Gather(axis, axis), x, indices_along(build, indices, x, axis))
    return build(ops.GatherNd(), x, element_coordinates(build, x, indices, axis))


def tuples_from_front(build: Builder, x: Value, indices: Value, skipped: int = 0) -> Value:
    depth = fixed(indices.shape[-1], "index tuples")
    sizes = compose.vector(build, compose.sizes_of(build, x)[skipped : skipped + depth])
    return compose.int32(build, counted_from_front(build, indices, sizes))


@lowers("GatherND")
def gather_nd(build: Builder, node: OnnxNode, x: Value, indices: Value) -> Value:
    paired = node.get("batch_dims", 0)
    indices = tuples_from_front(build, x, indices, paired)
    if paired:
        column = compose.slice_axes(build, indices, {indices.rank - 1: slice(0, 1)})
        batch = [coordinate(build, column, axis) for axis in range(paired)]
        indices = build(ops.Concat(-1), *batch, indices)
    return build(ops.GatherNd(), x, indices)


@lowers("OneHot")
def one_hot(build: Builder, node: OnnxNode, indices: Value, depth: Value, values: Value) -> Value:
    count = compose.int32(build, as_scalar(build, depth))
    indices = compose.cast(build, indices, DType.INT64)
    if node.opset >= 11:
        indices = counted_from_front(build, indices, count)
    off, on = (compose.element(build, values, index) for index in (0, 1))
    return build(ops.OneHot(node["axis"]), indices, count, on, off)


@lowers("ReverseSequence")
def reverse_sequence(build: Builder, node: OnnxNode, x: Value, lengths: Value) -> Value:
    return build(ops.ReverseSequence(node["time_axis"], node["batch_axis"]), x, lengths)


@lowers("Trilu")
def trilu(build: Builder, node: OnnxNode, x: Value, k: Value | None = None) -> Value:
    offset = build.ints(0) if k is None else compose.saturated_int32(build, as_scalar(build, k))
    kept = build(
        ops.GreaterEqual() if node["upper"] else ops.LessEqual(), diagonals(build, x), offset
    )
    return build(ops.Select(), kept, x, 0)


@lowers("Pad")
def pad(
    build: Builder,
    node: OnnxNode,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    given_axes: Value | None = None,
) -> Value:
    amounts = node["pads"] if given is None else items_of(build, given)
    axes = [from_front(a, x.rank) for a in ints_of(node, "axes", given_axes) or range(x.rank)]
    pairs = zip(amounts[: len(axes)], amounts[len(axes) :], strict=True)
    margins = dict(zip(axes, pairs, strict=True))
    if fill is None or fill.shape == (0,):
        fill = build.like(x, node.get("value", 0))
    mode, added = (
        node["mode"],
        {a: (_gain(build, m[0]), _gain(build, m[1])) for a, m in margins.items()},
    )
    if mode == "constant":
        return _cropped(build, padded(build, x, added, as_scalar(build, fill)), margins)
    x, margins = _cropped(build, x, margins), {a: m for a, m in added.items() if m != (0, 0)}
    if mode == "reflect" and all(_fits(x.shape[axis], pair) for axis, pair in margins.items()):
        return build(ops.MirrorPad(ops.Mirror.REFLECT), x, paddings(build, x, margins))
    for axis, pair in margins.items():
        x = build(
            ops.Gather(axis),
            x,
            _border_indices(build, mode, compose.size_of(build, x, axis), *pair),
        )
    return x


def _gain(build: Builder, amount: Size) -> Size:
    return max(amount, 0) if isinstance(amount, int) else build(ops.Maximum(), amount, 0)


def _cropped(build: Builder, x: Value, margins: Margins) -> Value:
    """A negative margin takes elements away."""
    cuts: dict[int, slice] = {}
    for axis, (before, after) in margins.items():
        start = _gain(build, -before if isinstance(before, int) else build(ops.Neg(), before))
        if isinstance(after, int):
            cuts[axis] = slice(start, after if after < 0 else None)
        else:
            stop = build(ops.Add(), build(ops.Minimum(), after, 0), compose.size_of(build, x, axis))
            cuts[axis] = slice(start, stop)
    return compose.slice_axes(build, x, cuts)


def _fits(size: Dim, margin: tuple[Size, Size]) -> bool:
    """MIRROR_PAD reflects once, and does not check that this is enough."""
    return isinstance(size, int) and all(isinstance(n, int) and n < size for n in margin)


def _border_indices(build: Builder, mode: str, size: Size, before: Size, after: Size) -> Value:
    length, first = compose.scalar(build, size), compose.scalar(build, before)
    total = build(ops.Add(), build(ops.Add(), length, first), after)
    at = build(ops.Sub(), build(ops.Range(), 0, total, 1), first)
    last = build(ops.Sub(), length, 1)
    if mode == "edge":
        return build(ops.Minimum(), build(ops.Maximum(), at, 0), last)
    if mode == "wrap":
        return build(ops.FloorMod(), at, length)
    if mode == "reflect":
        period = build(ops.Maximum(), build(ops.Mul(), last, 2), 1)
        phase = build(ops.FloorMod(), at, period)
        return build(ops.Minimum(), phase, build(ops.Sub(), period, phase))
    raise Unsupported(f"the mode {mode!r}")

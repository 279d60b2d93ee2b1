"""Operators that read or write chosen elements, or add a border."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.common import ints_of
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import gather, padding, scatter
from compiler_core.nn.arranging import triangle
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar, from_front, items_of
from compiler_core.nn.slicing import slice_bounds, sliced
from compiler_core.ops import compose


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
    firsts, lasts = slice_bounds(build, starts), slice_bounds(build, ends)
    strides = [1] * len(firsts) if steps is None else slice_bounds(build, steps)
    axes = ints_of(node, "axes", given_axes) or range(len(firsts))
    rows = zip(axes, firsts, lasts, strides, strict=True)
    return sliced(build, x, {axis: slice(first, last, step) for axis, first, last, step in rows})


@lowers("Gather")
def gather_slices(build: Builder, node: OnnxNode, x: Value, indices: Value) -> Value:
    return gather.gather(build, x, indices, node["axis"])


@lowers("GatherElements")
def gather_elements(build: Builder, node: OnnxNode, x: Value, indices: Value) -> Value:
    return gather.gather_elements(build, x, indices, node["axis"])


@lowers("GatherND")
def gather_nd(build: Builder, node: OnnxNode, x: Value, indices: Value) -> Value:
    return gather.gather_nd(build, x, indices, node.get("batch_dims", 0))


def _reduction(node: OnnxNode) -> str | None:
    name: str = node.get("reduction", "none")
    return None if name == "none" else name


@lowers("ScatterND")
def scatter_nd(build: Builder, node: OnnxNode, x: Value, indices: Value, updates: Value) -> Value:
    return scatter.scatter_nd(build, x, indices, updates, _reduction(node))


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    build: Builder, node: OnnxNode, x: Value, indices: Value, updates: Value
) -> Value:
    return scatter.scatter_elements(build, x, indices, updates, node["axis"], _reduction(node))


@lowers("OneHot")
def one_hot(build: Builder, node: OnnxNode, indices: Value, depth: Value, values: Value) -> Value:
    count = compose.int32(build, as_scalar(build, depth))
    indices = compose.cast(build, indices, DType.INT64)
    if node.opset >= 11:
        indices = gather.counted_from_front(build, indices, count)
    off, on = (compose.element(build, values, index) for index in (0, 1))
    return build(ops.OneHot(node["axis"]), indices, count, on, off)


@lowers("ReverseSequence")
def reverse_sequence(build: Builder, node: OnnxNode, x: Value, lengths: Value) -> Value:
    return build(ops.ReverseSequence(node["time_axis"], node["batch_axis"]), x, lengths)


@lowers("Trilu")
def trilu(build: Builder, node: OnnxNode, x: Value, k: Value | None = None) -> Value:
    diagonal = 0 if k is None else compose.saturated_int32(build, as_scalar(build, k))
    return triangle(build, x, diagonal, bool(node["upper"]))


@lowers("Pad")
def pad(
    build: Builder,
    node: OnnxNode,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    given_axes: Value | None = None,
) -> Value:
    mode = node["mode"]
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise Unsupported(f"the mode {mode!r}")
    amounts = node["pads"] if given is None else items_of(build, given)
    axes = [from_front(a, x.rank) for a in ints_of(node, "axes", given_axes) or range(x.rank)]
    pairs = zip(amounts[: len(axes)], amounts[len(axes) :], strict=True)
    if fill is None or fill.shape == (0,):
        fill = build.like(x, node.get("value", 0))
    scalar = as_scalar(build, fill) if mode == "constant" else None
    return padding.pad(build, x, dict(zip(axes, pairs, strict=True)), mode, scalar)

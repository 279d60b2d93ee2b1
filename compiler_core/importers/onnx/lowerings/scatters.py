"""Operators that write elements at computed places. TFLite's SCATTER_ND only adds into zeros."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.slicing import element_coordinates, tuples_from_front
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.lowerings.windows import slides_of
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import from_front, items_of
from compiler_core.ops import compose

_REDUCTIONS = {
    "add": ops.UnsortedSegmentSum(),
    "mul": ops.UnsortedSegmentProd(),
    "max": ops.UnsortedSegmentMax(),
    "min": ops.UnsortedSegmentMin(),
}


@lowers("ScatterND")
def scatter_nd(build: Builder, node: OnnxNode, x: Value, indices: Value, updates: Value) -> Value:
    return _scatter(build, x, tuples_from_front(build, x, indices), updates, node.get("reduction"))


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    build: Builder, node: OnnxNode, x: Value, indices: Value, updates: Value
) -> Value:
    places = element_coordinates(build, x, indices, from_front(node["axis"], x.rank))
    return _scatter(build, x, places, updates, node.get("reduction"))


def _scatter(
    build: Builder, x: Value, places: Value, updates: Value, reduction: str | None
) -> Value:
    """The data and the updates become the rows of one table, which the result draws on."""
    depth, sizes = fixed(places.shape[-1], "index tuples"), compose.sizes_of(build, x)
    if not depth:
        raise Unsupported("empty index tuples")
    strides = [compose.size_product(build, sizes[axis + 1 : depth]) for axis in range(depth)]
    ids = build(ops.Sum((-1,)), build(ops.Mul(), places, compose.vector(build, strides)))
    count = compose.size_product(build, compose.sizes_of(build, ids))
    ids = compose.reshape(build, ids, [count])
    rows, width = (compose.size_product(build, part) for part in (sizes[:depth], sizes[depth:]))
    parts = (
        compose.reshape(build, x, [rows, width]),
        compose.reshape(build, updates, [count, width]),
    )
    table, total = build(ops.Concat(0), *parts), compose.scalar(build, rows)
    ids = build(ops.Concat(0), build(ops.Range(), 0, total, 1), ids)
    if reduction in (None, "none"):  # The last row for each place wins.
        order = build(ops.Range(), 0, compose.scalar(build, compose.size_of(build, ids, 0)), 1)
        result = build(ops.Gather(), table, build(ops.UnsortedSegmentMax(), order, ids, total))
    elif reduction in _REDUCTIONS and x.dtype in (DType.FLOAT32, DType.INT32):
        result = build(_REDUCTIONS[reduction], table, ids, total)
    else:
        raise Unsupported(f"the reduction {reduction!r} on {x.dtype}")
    return compose.reshape(build, result, sizes)


@lowers("MaxUnpool")
def max_unpool(
    build: Builder, node: OnnxNode, x: Value, indices: Value, shape: Value | None = None
) -> Value:
    sizes = compose.sizes_of(build, x)
    for axis, slide in enumerate(slides_of(node, x, node["kernel_shape"]), 2):
        spread = build(ops.Mul(), compose.scalar(build, sizes[axis]), slide.stride)
        sizes[axis] = build(
            ops.Add(), spread, slide.window - slide.stride - slide.before - slide.after
        )
    if shape is not None:
        sizes = items_of(build, shape)
    zeros = build(
        ops.Fill(), compose.vector(build, [compose.size_product(build, sizes)]), build.like(x, 0)
    )
    places = compose.reshape(build, compose.int32(build, indices), [-1, 1])
    return build(
        ops.Reshape(), _scatter(build, zeros, places, x, None), compose.vector(build, sizes)
    )

"""Pools."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.lowerings.windows import stated_windows, windows_of
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import pool
from compiler_core.nn.scatter import unpool
from compiler_core.nn.sizes import items_of
from compiler_core.ops import compose


def _ceil_mode(node: OnnxNode) -> bool:
    return bool(node.get("ceil_mode")) and node["auto_pad"] in ("NOTSET", "", "VALID")


@lowers("MaxPool")
def max_pool(build: Builder, node: OnnxNode, x: Value) -> list[Value]:
    windows, ceil_mode = windows_of(node, x, node["kernel_shape"]), _ceil_mode(node)
    column_major = bool(node.get("storage_order"))
    largest = pool.max_pool(build, x, windows, ceil_mode)
    if not node.wants(1):
        return [largest]
    return [largest, pool.max_pool_indices(build, x, windows, ceil_mode, column_major=column_major)]


@lowers("AveragePool")
def average_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    windows = windows_of(node, x, node["kernel_shape"])
    # Whether the padding that ceil_mode adds counts is disputed. PyTorch and onnxruntime say no.
    # ONNX's conformance tests say yes, and have only dilated pools, which PyTorch lacks, to say it.
    return pool.average_pool(
        build,
        x,
        windows,
        _ceil_mode(node),
        count_include_pad=bool(node["count_include_pad"]),
        count_overhang=any(window.dilation > 1 for window in windows),
    )


@lowers("LpPool")
def lp_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    windows = windows_of(node, x, node["kernel_shape"])
    return pool.lp_pool(build, x, windows, node["p"], _ceil_mode(node))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    kind = ops.Mean if node.op == "GlobalAveragePool" else ops.ReduceMax
    return build(kind(tuple(range(2, x.rank)), keep_dims=True), x)


@lowers("GlobalLpPool")
def global_lp_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    powers = build(ops.Pow(), build(ops.Abs(), x), node["p"])
    total = build(ops.Sum(tuple(range(2, x.rank)), keep_dims=True), powers)
    return build(ops.Pow(), total, 1 / node["p"])


@lowers("MaxUnpool")
def max_unpool(
    build: Builder, node: OnnxNode, x: Value, indices: Value, shape: Value | None = None
) -> Value:
    sizes = compose.sizes_of(build, x)
    for axis, window in enumerate(stated_windows(node, x, node["kernel_shape"]), 2):
        spread = build(ops.Mul(), compose.scalar(build, sizes[axis]), window.stride)
        overlap = window.length - window.stride
        sizes[axis] = build(ops.Add(), spread, overlap - window.before - window.after)
    return unpool(build, x, indices, sizes if shape is None else items_of(build, shape))

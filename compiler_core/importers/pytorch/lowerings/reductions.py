"""Operators that combine or rank elements along axes."""

import math
from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import (
    Axes,
    axes_of,
    reshaped,
    size_of,
    typed,
)
from compiler_core.importers.pytorch.lowerings.elementwise import truth
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Op, Value
from compiler_core.nn import reductions
from compiler_core.nn.reductions import reduced
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import as_scalar, from_front, per_channel, positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

_REDUCERS: dict[str, type[ops.Reduce]] = {
    "all": ops.ReduceAll,
    "amax": ops.ReduceMax,
    "amin": ops.ReduceMin,
    "any": ops.ReduceAny,
    "max": ops.ReduceMax,
    "mean": ops.Mean,
    "min": ops.ReduceMin,
    "prod": ops.ReduceProd,
    "sum": ops.Sum,
}


@lowers(*_REDUCERS)
def reduce(
    build: Builder, node: TorchNode, x: Value, dim: Axes = None, keepdim: bool = False
) -> Value:
    is_logic = node.name in ("all", "any")
    x = truth(build, x) if is_logic else typed(build, x, node.dtype)
    axes = [] if is_logic and dim == [] else axes_of(x, dim)
    return reduced(build, _REDUCERS[node.name], x, axes, keepdim)


@lowers("max:dim", "min:dim")
def extreme(build: Builder, node: TorchNode, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [reduce(build, node, x, dim, keepdim), arg_extreme(build, node, x, dim, keepdim)]


@lowers("argmax", "argmin")
def arg_extreme(build: Builder, node: TorchNode, x: Value, dim: int | None, keepdim: bool) -> Value:
    largest = node.name.endswith("max")
    if dim is not None and x.rank:
        return reductions.arg_extreme(build, x, dim, largest=largest, keep_dims=keepdim)
    index = reductions.arg_extreme(build, compose.reshape(build, x, [-1]), 0, largest=largest)
    return reshaped(build, index, [1] * x.rank if keepdim else [])


@lowers("logsumexp")
def log_sum_exp(build: Builder, node: TorchNode, x: Value, dim: Axes, keepdim: bool) -> Value:
    return reductions.log_sum_exp(build, typed(build, x, node.dtype), axes_of(x, dim), keepdim)


@lowers("var", "std", "var_mean", "std_mean")
def variance(
    build: Builder,
    node: TorchNode,
    x: Value,
    dim: Axes = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Value]:
    axes = axes_of(x, dim)
    centred = build(ops.Sub(), x, reduced(build, ops.Mean, x, axes, keep_dims=True))
    result = reduced(build, ops.Mean, build(ops.Mul(), centred, centred), axes, keepdim)
    if lost := float(unbiased) if correction is None else correction:
        count = compose.size_product(build, [size_of(build, x, axis) for axis in axes])
        total = typed(build, count, x.dtype)
        freedom = build(ops.Maximum(), build(ops.Sub(), total, lost), 0)
        result = build(ops.Mul(), result, build(ops.Div(), total, freedom))
    spread = build(ops.Sqrt(), result) if node.name.startswith("std") else result
    return [spread, reduced(build, ops.Mean, x, axes, keepdim)]


@lowers("linalg_vector_norm")
def vector_norm(
    build: Builder, node: TorchNode, x: Value, ord: float, dim: Axes, keepdim: bool
) -> Value:
    axes = axes_of(x, dim)
    if ord == 2:
        return build(ops.Sqrt(), reduced(build, ops.Sum, build(ops.Mul(), x, x), axes, keepdim))
    if ord == 0:
        return reduced(build, ops.Sum, typed(build, truth(build, x), x.dtype), axes, keepdim)
    sizes = build(ops.Abs(), x)
    if ord == 1 or math.isinf(ord):
        kind = ops.Sum if ord == 1 else ops.ReduceMax if ord > 0 else ops.ReduceMin
        return reduced(build, kind, sizes, axes, keepdim)
    total = reduced(build, ops.Sum, build(ops.Pow(), sizes, ord), axes, keepdim)
    return build(ops.Pow(), total, 1 / ord)


@lowers("norm")
def norm(
    build: Builder,
    node: TorchNode,
    x: Value,
    p: float | None = None,
    dim: Axes = None,
    keepdim: bool = False,
) -> Value:
    return vector_norm(build, node, x, 2 if p is None else p, dim, keepdim)


@lowers("cumsum")
def cumulative_sum(build: Builder, node: TorchNode, x: Value, dim: int) -> Value:
    x = typed(build, x, node.dtype)
    return build(ops.Cumsum(dim), x) if x.rank else x


def _running(build: Builder, op: Op, x: Value, axis: int) -> Value:
    """Each round doubles the number of earlier elements that each one has taken in."""
    length = fixed(x.shape[axis], "an axis")
    for shift in (2**power for power in range((length - 1).bit_length())):
        cuts = slice(0, shift), slice(shift, None), slice(0, length - shift)
        done, rest, earlier = (compose.slice_axes(build, x, {axis: cut}) for cut in cuts)
        x = build(ops.Concat(axis), done, build(op, rest, earlier))
    return x


@lowers("cumprod")
def cumulative_product(build: Builder, node: TorchNode, x: Value, dim: int) -> Value:
    x = typed(build, x, node.dtype)
    return _running(build, ops.Mul(), x, from_front(dim, x.rank)) if x.rank else x


@lowers("cummax", "cummin")
def cumulative_extreme(build: Builder, node: TorchNode, x: Value, dim: int) -> list[Value]:
    """Of equal elements, the last gives the index."""
    axis = from_front(dim, x.rank)
    values = _running(build, ops.Maximum() if node.name == "cummax" else ops.Minimum(), x, axis)
    places = per_channel(build, positions(build, size_of(build, x, axis)), x.rank, axis)
    leaders = build(ops.Select(), build(ops.Equal(), x, values), places, 0)
    return [values, _running(build, ops.Maximum(), leaders, axis)]


@lowers("histc")
def histogram(
    build: Builder, node: TorchNode, x: Value, bins: int, min: float, max: float
) -> Value:
    """The last bin includes its upper end."""
    if min == max:
        raise Unsupported("a range that the elements decide")
    column = compose.reshape(build, typed(build, x, DType.FLOAT32), [-1, 1])
    place = build(ops.Div(), build(ops.Mul(), build(ops.Sub(), column, min), bins), max - min)
    own = build(ops.Minimum(), build(ops.Floor(), place), bins - 1)
    own = build(ops.Select(), build(ops.LessEqual(), column, max), own, -1)
    hits = build(ops.Equal(), own, typed(build, positions(build, bins), DType.FLOAT32))
    return build(ops.Sum((0,)), typed(build, hits, node.dtype))


@lowers("topk")
def top_k(
    build: Builder, node: TorchNode, x: Value, k: Size, dim: int, largest: bool, sorted: bool
) -> Sequence[Value]:
    if x.rank == 0:
        return [x, as_scalar(build, typed(build, 0, DType.INT64))]
    return reductions.top_k(build, x, k, dim, largest)


@lowers("sort", "argsort")
def sort(
    build: Builder,
    node: TorchNode,
    x: Value,
    dim: int,
    descending: bool,
    stable: bool | None = None,
) -> Sequence[Value]:
    size = size_of(build, x, dim) if x.rank else 1
    results = top_k(build, node, x, size, dim, descending, sorted=True)
    return results[1:] if node.name == "argsort" else results

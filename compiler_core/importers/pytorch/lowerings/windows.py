"""Convolutions and pools. An input may lack its batch axis."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import per_axis
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import adaptive_pool, conv, pool
from compiler_core.nn.activations import scaled
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.windows import Window, windows_over
from compiler_core.ops.compose import Size

Amounts: TypeAlias = int | Sequence[Size]


def _in_each_rank(*names: str) -> list[str]:
    return [name.format(count) for name in names for count in (1, 2, 3)]


def _spatial_axes(node: TorchNode) -> int:
    return int(next(filter(str.isdigit, node.name)))


def _batched(build: Builder, x: Value, count: int, layer: Callable[[Value], Value]) -> Value:
    if x.rank != count + 1:
        return layer(x)
    return build(ops.Squeeze((0,)), layer(build(ops.ExpandDims(0), x)))


def _windows(
    x: Value, kernel: Sequence[int], stride: Amounts, padding: Amounts | str, dilation: Amounts
) -> list[Window]:
    count = len(kernel)
    strides, dilations = (
        per_axis(stride, count, "a stride"),
        per_axis(dilation, count, "a dilation"),
    )
    if isinstance(padding, str):
        windows = windows_over(x, kernel, strides, dilations)
        return [window.same_padded() if padding == "same" else window for window in windows]
    margins = per_axis(padding, count, "a padding")
    return windows_over(x, kernel, strides, dilations, margins, margins)


@lowers("convolution", "_convolution", *_in_each_rank("conv{}d", "conv_transpose{}d"))
def convolution(
    build: Builder,
    node: TorchNode,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Amounts,
    padding: Amounts | str,
    dilation: Amounts,
    groups: int,
    transposed: bool = False,
    output_padding: Amounts = 0,
    benchmark: bool = False,
    deterministic: bool = False,
    allow_tf32: bool = False,
) -> Value:
    kernel = [fixed(size, "a kernel") for size in weight.shape[2:]]
    if isinstance(groups, Value):
        raise Unsupported("an open number of groups (pin it with `input_shapes`)")

    def layer(x: Value) -> Value:
        windows = _windows(x, kernel, stride, padding, dilation)
        if not (transposed or "transpose" in node.name):
            return conv.conv(build, x, weight, bias, windows, groups)
        extra = per_axis(output_padding, len(kernel), "an output padding")
        return conv.conv_transpose(build, x, weight, bias, windows, groups, extra)

    return _batched(build, x, len(kernel), layer)


@lowers(*_in_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    build: Builder,
    node: TorchNode,
    x: Value,
    kernel_size: Amounts,
    stride: Amounts,
    padding: Amounts,
    dilation: Amounts,
    ceil_mode: bool,
) -> list[Value]:
    kernel = per_axis(kernel_size, _spatial_axes(node), "a window")

    def windows(x: Value) -> list[Window]:
        return _windows(x, kernel, stride or kernel, padding, dilation)

    def largest(x: Value) -> Value:
        return pool.max_pool(build, x, windows(x), ceil_mode)

    def places(x: Value) -> Value:
        return pool.max_pool_indices(build, x, windows(x), ceil_mode, per_plane=True)

    layers = [largest, places] if node.wants(1) else [largest]
    return [_batched(build, x, len(kernel), layer) for layer in layers]


@lowers(*_in_each_rank("avg_pool{}d"))
def average_pool(
    build: Builder,
    node: TorchNode,
    x: Value,
    kernel_size: Amounts,
    stride: Amounts,
    padding: Amounts,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Value:
    kernel = per_axis(kernel_size, _spatial_axes(node), "a window")
    counts_all = divisor_override is not None

    def layer(x: Value) -> Value:
        windows = _windows(x, kernel, stride or kernel, padding, 1)
        return pool.average_pool(
            build,
            x,
            windows,
            ceil_mode,
            count_include_pad=count_include_pad or counts_all,
            count_overhang=counts_all,
        )

    mean = _batched(build, x, len(kernel), layer)
    return scaled(build, mean, math.prod(kernel) / divisor_override) if divisor_override else mean


@lowers(*_in_each_rank("adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
@lowers("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def pool_to_size(build: Builder, node: TorchNode, x: Value, output_size: Amounts) -> Value:
    sizes = per_axis(output_size, _spatial_axes(node), "an output size")
    is_max = "max" in node.name
    layer = adaptive_pool.adaptive_max_pool if is_max else adaptive_pool.adaptive_average_pool
    return _batched(build, x, len(sizes), lambda x: layer(build, x, sizes))

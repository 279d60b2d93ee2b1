"""Pools in any number of dimensions. x is [batch, channels, *space] unless it says otherwise."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.activations import scaled
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import per_channel, positions
from compiler_core.nn.windows import (
    Window,
    from_image,
    kernel_padding,
    taps,
    to_image,
    with_padding,
)
from compiler_core.ops import compose


def max_pool(build: Builder, x: Value, windows: Sequence[Window], ceil_mode: bool = False) -> Value:
    """Padding never wins. With `ceil_mode`, the last window may hang over the end."""
    image, windows = to_image(build, x, _as_touched(windows, ceil_mode))
    image = compose.cast(build, image, DType.FLOAT32)  # It holds every int8 and uint8.
    padding = kernel_padding(windows) if _has_kernel(windows) else None
    if padding is None:
        # After a ReLU zeros never win either, and they keep the range small for quantization.
        floor = 0 if isinstance(x.op, ops.Relu | ops.Relu6) else compose.lowest(image.dtype)
        image = with_padding(build, image, windows, build.like(image, floor))
        padding = ops.Padding.VALID
    largest = _pool(build, ops.MaxPool2D, image, windows, padding)
    return from_image(build, compose.cast(build, largest, x.dtype), x.rank)


def max_pool_indices(
    build: Builder,
    x: Value,
    windows: Sequence[Window],
    ceil_mode: bool = False,
    *,
    per_plane: bool = False,
    column_major: bool = False,
) -> Value:
    """Where `max_pool` finds each result, in int64. Of equal elements the first wins.

    They index the flattened x or, with `per_plane`, one flattened channel of one image.
    """
    image, windows = to_image(build, x, _as_touched(windows, ceil_mode))
    image = compose.cast(build, image, DType.FLOAT32)
    batch, *space, channels = (fixed(dim, "indices for an input") for dim in image.shape)
    plane = np.arange(math.prod(space)).reshape(space, order="F" if column_major else "C")
    plane_numbers = np.arange(batch * channels).reshape(batch, *[1] * len(space), channels)
    starts = plane_numbers * (0 if per_plane else plane.size)
    places = build.constant((starts + plane[..., None]).astype(np.int32))
    places = with_padding(build, places, windows)
    image = with_padding(build, image, windows, build.like(image, compose.lowest(image.dtype)))
    for axis, window in reversed(list(enumerate(windows, 1))):
        pairs = zip(
            taps(build, image, axis, window), taps(build, places, axis, window), strict=True
        )
        image, places = next(pairs)
        for values, indices in pairs:
            places = build(ops.Select(), build(ops.Greater(), values, image), indices, places)
            image = build(ops.Maximum(), values, image)
    return from_image(build, compose.cast(build, places, DType.INT64), x.rank)


def average_pool(
    build: Builder,
    x: Value,
    windows: Sequence[Window],
    ceil_mode: bool = False,
    *,
    count_include_pad: bool = False,
    count_overhang: bool = False,
) -> Value:
    """`count_include_pad` counts the padding as zeros. With it, `count_overhang` also counts
    what a window hangs over the padding's end in `ceil_mode`."""
    image, stated = to_image(build, x, windows)
    touched = _as_touched(stated, ceil_mode)
    padding = kernel_padding(touched) if _has_kernel(touched) else None
    if padding is ops.Padding.VALID or (padding is not None and not count_include_pad):
        return from_image(build, _pool(build, ops.AveragePool2D, image, touched, padding), x.rank)
    wide = with_padding(build, image, touched)
    mean = _pool(build, ops.AveragePool2D, wide, touched, ops.Padding.VALID)
    for axis, (own, window) in enumerate(zip(stated, touched, strict=True), 1):
        before, after = 0, 0
        if count_include_pad:
            before, after = own.before, window.after if count_overhang else own.after
        if window.before > before or window.after > after:
            factor = _correction(build, image, mean, axis, window, (before, after))
            mean = build(ops.Mul(), mean, factor)
    return from_image(build, mean, x.rank)


def lp_pool(
    build: Builder, x: Value, windows: Sequence[Window], p: float, ceil_mode: bool = False
) -> Value:
    """The p-norm of each window."""
    image, windows = to_image(build, x, _as_touched(windows, ceil_mode))
    powers = with_padding(build, build(ops.Pow(), build(ops.Abs(), image), p), windows)
    mean = _pool(build, ops.AveragePool2D, powers, windows, ops.Padding.VALID)
    total = scaled(build, mean, math.prod(window.length for window in windows))
    return from_image(build, build(ops.Pow(), total, 1 / p), x.rank)


def pool_3d(build: Builder, op: ops.Pool2D, volume: Value) -> Value:
    """Of a channels-last volume, by an `op` whose window and stride have three axes.

    First each plane, then across the planes. A mean of equally large means is the mean.
    """
    batch, depth, *image = compose.sizes_of(build, volume)
    planes = compose.reshape(build, volume, [compose.size_product(build, [batch, depth]), *image])
    planes = build(replace(op, window=op.window[1:], stride=op.stride[1:]), planes)
    _, height, width, channels = compose.sizes_of(build, planes)
    area = compose.size_product(build, [height, width])
    across = replace(op, window=(op.window[0], 1), stride=(op.stride[0], 1))
    result = build(across, compose.reshape(build, planes, [batch, depth, area, channels]))
    sizes = [batch, compose.size_of(build, result, 1), height, width, channels]
    return compose.reshape(build, result, sizes)


def _as_touched(windows: Sequence[Window], ceil_mode: bool) -> list[Window]:
    """With just the padding at the end that some window touches."""
    touched = []
    for window in windows:
        after = window.after
        if ceil_mode:  # But no window starts past the input.
            after = min(after + window.stride - 1, window.reach - 1)
        if isinstance(window.input_size, int):
            unused = (window.input_size + window.before + after - window.reach) % window.stride
            after = max(after - unused, 0)
        touched.append(replace(window, after=after))
    return touched


def _has_kernel(windows: Sequence[Window]) -> bool:
    return len(windows) <= 3 and all(window.dilation == 1 for window in windows)


def _pool(
    build: Builder,
    kind: type[ops.Pool2D],
    image: Value,
    windows: Sequence[Window],
    padding: ops.Padding,
) -> Value:
    lengths = tuple(window.length for window in windows)
    if _has_kernel(windows):
        op = kind(window=lengths, stride=tuple(w.stride for w in windows), padding=padding)
        return build(op, image) if len(windows) == 2 else pool_3d(build, op, image)
    # A maximum or a sum over a box can be taken one axis at a time.
    combine = ops.Maximum() if kind is ops.MaxPool2D else ops.Add()
    for axis, window in enumerate(windows, 1):
        image = reduce(partial(build, combine), taps(build, image, axis, window))
    return image if kind is ops.MaxPool2D else scaled(build, image, 1 / math.prod(lengths))


def _correction(
    build: Builder, image: Value, mean: Value, axis: int, window: Window, counted: tuple[int, int]
) -> Value:
    """Along one axis, the window's length over the number of its places that count."""
    starts = build(ops.Mul(), positions(build, compose.size_of(build, mean, axis)), window.stride)
    offsets = np.arange(0, window.reach, window.dilation, dtype=np.int32) - window.before
    places = build(ops.Add(), build(ops.ExpandDims(1), starts), offsets)
    end = build(ops.Add(), compose.scalar(build, compose.size_of(build, image, axis)), counted[1])
    inside = build(
        ops.LogicalAnd(),
        build(ops.GreaterEqual(), places, -counted[0]),
        build(ops.Less(), places, end),
    )
    count = build(ops.Sum((1,)), compose.cast(build, inside, DType.FLOAT32))
    factor = build(ops.Div(), window.length, build(ops.Maximum(), count, 1))
    return per_channel(build, factor, image.rank, axis)

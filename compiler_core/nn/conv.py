"""Convolutions in one to three dimensions, and their transposes."""

from collections.abc import Sequence
from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.nn.padding import pad, spread_out
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.weights import permuted, with_new_axis
from compiler_core.nn.windows import Window, from_image, kernel_padding, to_image, with_padding
from compiler_core.ops import compose


def conv(
    build: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    windows: Sequence[Window],
    groups: int = 1,
) -> Value:
    """x is [batch, in, *space], and the weights are [out, in / groups, *kernel].

    `windows_over(x, weights.shape[2:], ...)` gives the windows.
    """
    image, kernel, windows = _as_images(build, x, weights, windows)
    return from_image(build, _convolve(build, image, kernel, bias, windows, groups), x.rank)


def conv_transpose(
    build: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    windows: Sequence[Window],
    groups: int = 1,
    output_padding: Sequence[int] | None = None,
) -> Value:
    """x is [batch, in, *space], and the weights are [in, out / groups, *kernel].

    A window's padding is cut from the full result, and `output_padding` is added at its end.
    """
    extras = zip(windows, output_padding or [0] * len(windows), strict=True)
    windows = [replace(window, after=window.after - extra) for window, extra in extras]
    image, kernel, windows = _as_images(build, x, weights, windows)
    if groups == 1 and len(windows) == 2 and all(window.dilation == 1 for window in windows):
        result = _transpose_conv_2d(build, image, kernel, bias, windows)
    else:
        result = _spread_and_convolve(build, image, kernel, bias, windows, groups)
    return from_image(build, result, x.rank)


def grouped_conv_3d(
    build: Builder, op: ops.Convolution, volume: Value, kernel: Value, bias: Value | None = None
) -> Value:
    """CONV_3D has no groups, so each gets its own.

    The volume is channels-last, and the kernel [*window, in / groups, out].
    """
    inputs = [volume, kernel] if bias is None else [volume, kernel, bias]
    groups = volume.shape[-1] // kernel.shape[3] if kernel.shape[3] else 1
    if not isinstance(groups, int) or groups <= 1:
        return build(op, *inputs)
    parts = [build.node(ops.Split(-1, groups), [whole]).outputs for whole in inputs]
    return build(ops.Concat(-1), *(build(op, *group) for group in zip(*parts, strict=True)))


def _as_images(
    build: Builder, x: Value, weights: Value, windows: Sequence[Window]
) -> tuple[Value, Value, list[Window]]:
    if x.rank > 5:
        raise Unsupported("more than three spatial axes")
    image, windows = to_image(build, x, windows)
    return image, with_new_axis(build, weights, 2) if x.rank == 3 else weights, windows


def _convolve(
    build: Builder,
    image: Value,
    kernel: Value,
    bias: Value | None,
    windows: Sequence[Window],
    groups: int,
) -> Value:
    """The image is channels-last, and the kernel [out, in / groups, *window]."""
    channels, taken = image.shape[-1], kernel.shape[1] * groups
    if isinstance(channels, int) and channels != taken:
        raise ShapeError(f"the input has {channels} channels, but the kernel takes {taken}")
    padding = kernel_padding(windows)
    if padding is None:
        image, padding = with_padding(build, image, windows), ops.Padding.VALID
    stride = tuple(window.stride for window in windows)
    dilation = tuple(window.dilation for window in windows)
    op: ops.Convolution
    if len(windows) == 3:
        if groups > 1:
            fixed(channels, "groups, and channels")
        op = ops.Conv3D(padding=padding, stride=stride, dilation=dilation)
        return grouped_conv_3d(build, op, image, permuted(build, kernel, [2, 3, 4, 1, 0]), bias)
    if groups > 1 and kernel.shape[1] == 1:
        op = ops.DepthwiseConv2D(padding=padding, stride=stride, dilation=dilation)
        kernel = permuted(build, kernel, [1, 2, 3, 0])
    else:
        op = ops.Conv2D(padding=padding, stride=stride, dilation=dilation)
        kernel = permuted(build, kernel, [0, 2, 3, 1])
    return build(op, image, kernel) if bias is None else build(op, image, kernel, bias)


def _cuts_as_same(window: Window) -> bool:
    """Whether TRANSPOSE_CONV with SAME padding cuts as much from each end."""
    overlap = window.length - window.stride
    return overlap >= 0 and (window.before, window.after) == (overlap // 2, overlap - overlap // 2)


def _transpose_conv_2d(
    build: Builder, image: Value, kernel: Value, bias: Value | None, windows: Sequence[Window]
) -> Value:
    is_cut = any(window.before or window.after for window in windows)
    is_same = is_cut and all(map(_cuts_as_same, windows))
    batch, *space, _ = compose.sizes_of(build, image)
    for axis, window in enumerate(windows):
        spread = build(ops.Mul(), compose.scalar(build, space[axis]), window.stride)
        space[axis] = spread if is_same else build(ops.Add(), spread, window.length - window.stride)
    shape = compose.vector(build, [batch, *space, fixed(kernel.shape[1], "a kernel")])
    padding = ops.Padding.SAME if is_same else ops.Padding.VALID
    op = ops.TransposeConv(padding=padding, stride=tuple(window.stride for window in windows))
    inputs = [image, permuted(build, kernel, [1, 2, 3, 0]), shape]
    # What is added at the end gets the bias too.
    grows = any(window.after < 0 for window in windows)
    result = build(op, *inputs) if bias is None or grows else build(op, *inputs, bias)
    if not is_same:
        margins = {axis: (-w.before, -w.after) for axis, w in enumerate(windows, 1)}
        result = pad(build, result, margins)
    return build(ops.Add(), result, bias) if bias is not None and grows else result


def _spread_and_convolve(
    build: Builder,
    image: Value,
    kernel: Value,
    bias: Value | None,
    windows: Sequence[Window],
    groups: int,
) -> Value:
    """A transposed convolution is a plain one, by the flipped kernel, over an input with zeros
    between its elements. This form has groups, dilations and a third axis."""
    margins = {}
    for axis, window in enumerate(windows, 1):
        image = spread_out(build, image, axis, window.stride)
        before = window.reach - 1 - window.before
        margins[axis] = before, window.reach - window.stride - window.after
    taken, given, *lengths = (fixed(dim, "a kernel") for dim in kernel.shape)
    grouped = compose.reshape(build, kernel, [groups, taken // groups, given, -1])
    flipped = build(ops.Reverse((3,)), compose.transpose(build, grouped, [0, 2, 1, 3]))
    kernel = compose.reshape(build, flipped, [groups * given, taken // groups, *lengths])
    plain = [Window(length=window.length, dilation=window.dilation) for window in windows]
    return _convolve(build, pad(build, image, margins), kernel, bias, plain, groups)

"""Convolutions in one to three dimensions, and their transposes."""

from dataclasses import replace

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.lowerings.windows import (
    Slide,
    bordered,
    from_image,
    own_padding,
    slides_of,
    to_image,
    with_auto_pad,
)
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.weights import permuted, with_new_axis
from compiler_core.ops import compose


def _slides(node: OnnxNode, x: Value, weights: Value) -> list[Slide]:
    node.ignore("kernel_shape")  # It repeats the weights' shape.
    if x.rank > 5:
        raise Unsupported("more than three spatial axes")
    return slides_of(node, x, [fixed(dim, "a kernel") for dim in weights.shape[2:]])


@lowers("Conv")
def conv(
    build: Builder, node: OnnxNode, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    image, slides = to_image(build, x, with_auto_pad(node, _slides(node, x, weights)))
    kernel = with_new_axis(build, weights, 2) if x.rank == 3 else weights
    return from_image(build, _convolve(build, image, kernel, bias, slides, node["group"]), x.rank)


def _convolve(
    build: Builder,
    image: Value,
    kernel: Value,
    bias: Value | None,
    slides: list[Slide],
    groups: int,
) -> Value:
    """The image is channels-last, and the kernel [out, in / groups, *window]."""
    channels = kernel.shape[1] * groups
    if isinstance(image.shape[-1], int) and image.shape[-1] != channels:
        raise ShapeError(
            f"the input has {image.shape[-1]} channels, but the kernel takes {channels}"
        )
    if (padding := own_padding(slides)) is None:
        image, padding = bordered(build, image, slides), ops.Padding.VALID
    kind: type[ops.Convolution]
    if len(slides) == 3:
        kind, perm = ops.Conv3D, [2, 3, 4, 1, 0]
    elif groups > 1 and kernel.shape[1] == 1:
        kind, perm = ops.DepthwiseConv2D, [1, 2, 3, 0]
    else:
        kind, perm = ops.Conv2D, [0, 2, 3, 1]
    op = kind(
        padding=padding,
        stride=tuple(slide.stride for slide in slides),
        dilation=tuple(slide.dilation for slide in slides),
    )
    inputs = [image, permuted(build, kernel, perm), *([] if bias is None else [bias])]
    if kind is not ops.Conv3D or groups == 1:
        return build(op, *inputs)
    parts = [build.node(ops.Split(-1, groups), [value]).outputs for value in inputs]
    return build(ops.Concat(-1), *(build(op, *group) for group in zip(*parts, strict=True)))


@lowers("ConvTranspose")
def conv_transpose(
    build: Builder, node: OnnxNode, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    image, slides = to_image(build, x, _trimmed(node, _slides(node, x, weights)))
    kernel = with_new_axis(build, weights, 2) if x.rank == 3 else weights
    groups = node["group"]
    if groups == 1 and len(slides) == 2 and all(slide.dilation == 1 for slide in slides):
        result = _transpose_conv(build, image, kernel, bias, slides)
    else:
        result = _spread_and_convolve(build, image, kernel, bias, slides, groups)
    return from_image(build, result, x.rank)


def _trimmed(node: OnnxNode, slides: list[Slide]) -> list[Slide]:
    """`before` and `after` become what is cut from the full result; a negative amount adds."""
    extras = node.get("output_padding") or [0] * len(slides)
    wanted, mode = node.get("output_shape"), node["auto_pad"]
    trimmed = []
    for axis, (slide, extra) in enumerate(zip(slides, extras, strict=True)):
        total = None
        if wanted:
            full = (fixed(slide.size, "output_shape on an input") - 1) * slide.stride + slide.reach
            total = full + extra - wanted[axis - len(slides)]
        elif mode in ("SAME_UPPER", "SAME_LOWER"):
            total = slide.reach + extra - slide.stride
        if total is not None:
            before = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            slide = replace(slide, before=before, after=total - before)
        trimmed.append(replace(slide, after=slide.after - extra))
    return trimmed


def _transpose_conv(
    build: Builder, image: Value, kernel: Value, bias: Value | None, slides: list[Slide]
) -> Value:
    is_same = any(s.before or s.after for s in slides) and all(
        s.before + s.after == s.window - s.stride >= 0 and s.before == (s.window - s.stride) // 2
        for s in slides
    )
    batch, *space, _ = compose.sizes_of(build, image)
    for axis, slide in enumerate(slides):
        spread = build(ops.Mul(), compose.scalar(build, space[axis]), slide.stride)
        space[axis] = spread if is_same else build(ops.Add(), spread, slide.window - slide.stride)
    shape = compose.vector(build, [batch, *space, fixed(kernel.shape[1], "a kernel")])
    padding = ops.Padding.SAME if is_same else ops.Padding.VALID
    op = ops.TransposeConv(padding=padding, stride=tuple(slide.stride for slide in slides))
    inputs = image, permuted(build, kernel, [1, 2, 3, 0]), shape
    grows = not is_same and any(slide.after < 0 for slide in slides)
    result = build(op, *inputs, *([] if bias is None or grows else [bias]))
    if not is_same:
        result = _with_margins(build, result, [(-slide.before, -slide.after) for slide in slides])
    return build(ops.Add(), result, bias) if bias is not None and grows else result


def _with_margins(build: Builder, image: Value, margins: list[tuple[int, int]]) -> Value:
    """Pads each spatial axis with zeros, or crops it where a margin is negative."""
    axes = dict(enumerate(margins, 1))
    image = padded(build, image, {axis: (max(a, 0), max(b, 0)) for axis, (a, b) in axes.items()})
    cuts = {axis: slice(max(-a, 0), b if b < 0 else None) for axis, (a, b) in axes.items()}
    return compose.slice_axes(build, image, cuts)


def _spread_and_convolve(
    build: Builder,
    image: Value,
    kernel: Value,
    bias: Value | None,
    slides: list[Slide],
    groups: int,
) -> Value:
    """A transposed convolution is a plain one, by the flipped kernel, over an input with zeros
    between its elements. This form has groups, dilations and a third axis."""
    for axis, slide in enumerate(slides, 1):
        if slide.stride > 1:
            sizes = compose.sizes_of(build, image)
            lead, tail = (
                compose.size_product(build, p) for p in (sizes[: axis + 1], sizes[axis + 1 :])
            )
            rows = padded(
                build, compose.reshape(build, image, [lead, 1, tail]), {1: (0, slide.stride - 1)}
            )
            sizes[axis] = compose.size_product(build, [sizes[axis], slide.stride])
            image = compose.reshape(build, rows, sizes)
    margins = [(s.reach - 1 - s.before, s.reach - s.stride - s.after) for s in slides]
    taken, given, *window = (fixed(dim, "a kernel") for dim in kernel.shape)
    grouped = compose.reshape(build, kernel, [groups, taken // groups, given, -1])
    flipped = build(ops.Reverse((3,)), compose.transpose(build, grouped, [0, 2, 1, 3]))
    kernel = compose.reshape(build, flipped, [groups * given, taken // groups, *window])
    plain = [Slide(window=slide.window, dilation=slide.dilation) for slide in slides]
    return _convolve(build, _with_margins(build, image, margins), kernel, bias, plain, groups)

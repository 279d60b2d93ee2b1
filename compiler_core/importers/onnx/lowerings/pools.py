"""Pools in any number of dimensions."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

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
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.activations import scaled
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import positions
from compiler_core.ops import compose


def _prepared(build: Builder, node: OnnxNode, x: Value) -> tuple[Value, list[Slide], list[Slide]]:
    """The image, its slides as stated, and its slides with all the padding that windows touch."""
    image, stated = to_image(
        build, x, with_auto_pad(node, slides_of(node, x, node["kernel_shape"]))
    )
    rounds_up = bool(node.get("ceil_mode")) and node["auto_pad"] in ("NOTSET", "", "VALID")
    return image, stated, [_covering(slide, rounds_up) for slide in stated]


def _covering(slide: Slide, rounds_up: bool) -> Slide:
    if rounds_up:  # But no window starts past the input.
        slide = replace(slide, after=min(slide.after + slide.stride - 1, slide.reach - 1))
    if isinstance(slide.size, int):
        unused = (slide.size + slide.before + slide.after - slide.reach) % slide.stride
        slide = replace(slide, after=max(slide.after - unused, 0))
    return slide


def _has_kernel(slides: list[Slide]) -> bool:
    return len(slides) == 2 and all(slide.dilation == 1 for slide in slides)


def _pool(
    build: Builder, kind: type[ops.Pool2D], image: Value, slides: list[Slide], padding: ops.Padding
) -> Value:
    if _has_kernel(slides):
        window, stride = zip(*((slide.window, slide.stride) for slide in slides), strict=True)
        return build(kind(window=window, stride=stride, padding=padding), image)
    # A maximum or a sum over a box can be taken one axis at a time.
    combine = ops.Maximum() if kind is ops.MaxPool2D else ops.Add()
    for axis, slide in enumerate(slides, 1):
        image = reduce(lambda a, b: build(combine, a, b), _taps(build, image, axis, slide))
    share = 1 if kind is ops.MaxPool2D else 1 / math.prod(slide.window for slide in slides)
    return scaled(build, image, share)


def _taps(build: Builder, image: Value, axis: int, slide: Slide) -> list[Value]:
    """For each place in the window, the elements that it meets along one axis."""
    return [
        compose.slice_axes(
            build, image, {axis: slice(at, at + 1 - slide.reach or None, slide.stride)}
        )
        for at in range(0, slide.reach, slide.dilation)
    ]


@lowers("MaxPool")
def max_pool(build: Builder, node: OnnxNode, x: Value) -> list[Value]:
    image, _, slides = _prepared(build, node, x)
    image = compose.cast(build, image, DType.FLOAT32)  # It holds every int8 and uint8.
    column_major = bool(node.get("storage_order"))
    if _has_kernel(slides) and (padding := own_padding(slides)) is not None:
        largest = _pool(build, ops.MaxPool2D, image, slides, padding)
    else:
        # After a ReLU zeros never win either, and they keep the range small for quantization.
        floor = 0 if isinstance(x.op, ops.Relu | ops.Relu6) else compose.lowest(image.dtype)
        wide = bordered(build, image, slides, build.like(image, floor))
        largest = _pool(build, ops.MaxPool2D, wide, slides, ops.Padding.VALID)
    results = [compose.cast(build, largest, x.dtype)]
    if node.wants(1):
        results.append(_places_of_largest(build, image, slides, column_major))
    return [from_image(build, result, x.rank) for result in results]


def _places_of_largest(
    build: Builder, image: Value, slides: list[Slide], column_major: bool
) -> Value:
    """Indices into the flattened channels-first input. Of equal elements the first wins."""
    batch, *space, channels = (fixed(dim, "indices for an input") for dim in image.shape)
    plane = np.arange(math.prod(space)).reshape(space, order="F" if column_major else "C")
    starts = np.arange(batch * channels).reshape(batch, *[1] * len(space), channels) * plane.size
    places = bordered(build, build.constant((starts + plane[..., None]).astype(np.int32)), slides)
    image = bordered(build, image, slides, build.like(image, compose.lowest(image.dtype)))
    for axis, slide in reversed(list(enumerate(slides, 1))):
        taps = zip(_taps(build, image, axis, slide), _taps(build, places, axis, slide), strict=True)
        image, places = next(taps)
        for values, indices in taps:
            places = build(ops.Select(), build(ops.Greater(), values, image), indices, places)
            image = build(ops.Maximum(), values, image)
    return compose.cast(build, places, DType.INT64)


@lowers("AveragePool")
def average_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    image, stated, slides = _prepared(build, node, x)
    counts_padding = bool(node["count_include_pad"])
    padding = own_padding(slides) if _has_kernel(slides) else None
    if padding is ops.Padding.VALID or (padding is not None and not counts_padding):
        return from_image(build, _pool(build, ops.AveragePool2D, image, slides, padding), x.rank)
    mean = _pool(
        build, ops.AveragePool2D, bordered(build, image, slides), slides, ops.Padding.VALID
    )
    # Whether the padding that ceil_mode adds counts is disputed. PyTorch and onnxruntime say no.
    # ONNX's conformance tests say yes, and have only dilated pools, which PyTorch lacks, to say it.
    counts_overhang = any(slide.dilation > 1 for slide in slides)
    for axis, (own, slide) in enumerate(zip(stated, slides, strict=True), 1):
        counted = (own.before, slide.after if counts_overhang else own.after)
        counted = counted if counts_padding else (0, 0)
        if slide.before > counted[0] or slide.after > counted[1]:
            mean = build(ops.Mul(), mean, _correction(build, image, mean, axis, slide, counted))
    return from_image(build, mean, x.rank)


def _correction(
    build: Builder, image: Value, mean: Value, axis: int, slide: Slide, counted: tuple[int, int]
) -> Value:
    """Along one axis, the window's length over the number of its places that count."""
    starts = build(ops.Mul(), positions(build, compose.size_of(build, mean, axis)), slide.stride)
    offsets = np.arange(0, slide.reach, slide.dilation, dtype=np.int32) - slide.before
    places = build(ops.Add(), build(ops.ExpandDims(1), starts), offsets)
    end = build(ops.Add(), compose.scalar(build, compose.size_of(build, image, axis)), counted[1])
    inside = build(
        ops.LogicalAnd(),
        build(ops.GreaterEqual(), places, -counted[0]),
        build(ops.Less(), places, end),
    )
    count = build(ops.Sum((1,)), compose.cast(build, inside, DType.FLOAT32))
    factor = build(ops.Div(), slide.window, build(ops.Maximum(), count, 1))
    return build(ops.Reshape(), factor, build.ints([-1] + [1] * (image.rank - axis - 1)))


@lowers("LpPool")
def lp_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    image, _, slides = _prepared(build, node, x)
    powers = bordered(build, build(ops.Pow(), build(ops.Abs(), image), node["p"]), slides)
    mean = _pool(build, ops.AveragePool2D, powers, slides, ops.Padding.VALID)
    total = scaled(build, mean, math.prod(slide.window for slide in slides))
    return from_image(build, build(ops.Pow(), total, 1 / node["p"]), x.rank)


@lowers("GlobalLpPool")
def global_lp_pool(build: Builder, node: OnnxNode, x: Value) -> Value:
    powers = build(ops.Pow(), build(ops.Abs(), x), node["p"])
    total = build(ops.Sum(tuple(range(2, x.rank)), keep_dims=True), powers)
    return build(ops.Pow(), total, 1 / node["p"])

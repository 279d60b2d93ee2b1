"""Resizes, patches, and moves between space, depth and batch."""

from typing import Any

import numpy as np
import tensorflow as tf

from compiler_core import ops
from compiler_core.importers.registry import known, known_ints
from compiler_core.importers.tensorflow.lowerings.layout import Layout
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, ShapeError, Value
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import combine, crop_axes, excess, times_matrix
from compiler_core.nn.windows import Window, taps
from compiler_core.ops import compose
from compiler_core.ops.compose import Size, move_axis, reshape, size_product, sizes_of
from compiler_core.ops.rules import require, require_rank

MAX_RESIZED_SIDE = 4096
_MAX_PATCH_SIDE = 256
_RESIZE_ATTRIBUTES = ("align_corners", "half_pixel_centers", "kernel_type", "antialias")


@lowers("ResizeBilinear", "ResizeNearestNeighbor")
def resize(b: Builder, node: TfNode, x: Value, size: Value) -> Value:
    corners, centers = node["align_corners"], node["half_pixel_centers"]
    if node.op == "ResizeBilinear":
        return b(ops.ResizeBilinear(corners, centers), compose.cast(b, x, DType.FLOAT32), size)
    return b(ops.ResizeNearestNeighbor(corners, centers), x, size)


@lowers("ResizeBicubic", "ResizeArea", "ScaleAndTranslate")
def resize_by_matrices(b: Builder, node: TfNode, x: Value, size: Value, *placing: Value) -> Value:
    """These are linear along each axis, so resizing an identity matrix gives their weights."""
    require_rank(x, 4, "input")
    x = compose.cast(b, x, DType.FLOAT32)
    for axis, length in enumerate(known_ints(size, "a size"), 1):
        side = x.shape[axis]
        if not isinstance(side, int):
            raise Unsupported("an image of open size (pin it with `input_shapes`)")
        if max(side, length) > MAX_RESIZED_SIDE:
            raise Unsupported(f"a side of more than {MAX_RESIZED_SIDE:,}")
        options: dict[str, Any] = {k: node[k] for k in _RESIZE_ATTRIBUTES if k in node.attributes}
        if placing:
            scale, shift = (known(value, "a placement")[axis - 1] for value in placing)
            options |= {"scale": [scale, 1], "translation": [shift, 0]}
        columns = np.eye(side, dtype=np.float32)[None, :, None]
        try:
            weights = getattr(tf.raw_ops, node.op)(images=columns, size=[length, 1], **options)
        except tf.errors.InvalidArgumentError as error:
            raise ShapeError(error.message) from error
        rows = times_matrix(b, move_axis(b, x, axis, -1), weights.numpy()[0, :, 0].T)
        x = move_axis(b, rows, -1, axis)
    return x


@lowers("ExtractImagePatches")
def patches(b: Builder, node: TfNode, x: Value) -> Value:
    require_rank(x, 4, "input")
    layout = Layout(b, node)
    lengths, strides, rates = (layout.spatial(node[key]) for key in ("ksizes", "strides", "rates"))
    if max(lengths) > _MAX_PATCH_SIDE:
        raise Unsupported(f"a patch of more than {_MAX_PATCH_SIDE} pixels a side")
    for axis in (2, 1):  # Within a patch, columns vary faster than rows.
        window = Window(x.shape[axis], lengths[axis - 1], strides[axis - 1], rates[axis - 1])
        if layout.padding is ops.Padding.SAME:
            last = combine(b, ops.Sub(), compose.size_of(b, x, axis), 1)
            covered = combine(b, ops.Add(), combine(b, ops.FloorMod(), last, window.stride), 1)
            missing = excess(b, window.reach, covered)
            before = combine(b, ops.FloorDiv(), missing, 2)
            x = padded(b, x, {axis: (before, combine(b, ops.Sub(), missing, before))})
        x = b(ops.Concat(3), *taps(b, x, axis, window))
    return x


@lowers("DepthToSpace", "SpaceToDepth")
def move_blocks(b: Builder, node: TfNode, x: Value) -> Value:
    layout = Layout(b, node)
    kind = ops.DepthToSpace if node.op == "DepthToSpace" else ops.SpaceToDepth
    return layout.leave(b(kind(node["block_size"]), layout.enter(x)))


@lowers("SpaceToBatchND", "BatchToSpaceND")
def move_batch(b: Builder, node: TfNode, x: Value, block: Value, margins: Value) -> Value:
    margins = compose.int32(b, margins)
    if x.rank in (3, 4) and block.shape == (x.rank - 2,):
        kind = ops.SpaceToBatchND if node.op == "SpaceToBatchND" else ops.BatchToSpaceND
        return b(kind(), x, compose.int32(b, block), margins)
    steps, flat = known_ints(block, "a block shape"), reshape(b, margins, [-1])
    require(len(steps) < x.rank and min(steps, default=1) > 0, "the blocks do not suit the input")
    ends = {
        axis + 1: (compose.element(b, flat, 2 * axis), compose.element(b, flat, 2 * axis + 1))
        for axis in range(len(steps))
    }
    if node.op == "SpaceToBatchND":
        x = padded(b, x, ends)
        for axis, step in reversed(list(enumerate(steps, 1))):
            x = _axis_to_batch(b, x, axis, step)
        return x
    for axis, step in enumerate(steps, 1):
        x = _batch_to_axis(b, x, axis, step)
    sizes = sizes_of(b, x)
    spans = {a: (end[0], combine(b, ops.Sub(), sizes[a], *end)) for a, end in ends.items()}
    return crop_axes(b, x, spans)


def _around(b: Builder, sizes: list[Size], axis: int) -> tuple[Size, Size]:
    return size_product(b, sizes[: axis + 1]), size_product(b, sizes[axis + 1 :])


def _axis_to_batch(b: Builder, x: Value, axis: int, step: int) -> Value:
    sizes = sizes_of(b, x)
    sizes[axis] = combine(b, ops.FloorDiv(), sizes[axis], step)
    lead, tail = _around(b, sizes, axis)
    moved = b(ops.Transpose((1, 0, 2)), reshape(b, x, [lead, step, tail]))
    return reshape(b, moved, [size_product(b, [step, sizes[0]]), *sizes[1:]])


def _batch_to_axis(b: Builder, x: Value, axis: int, step: int) -> Value:
    sizes = sizes_of(b, x)
    sizes[0] = combine(b, ops.FloorDiv(), sizes[0], step)
    moved = b(ops.Transpose((1, 0, 2)), reshape(b, x, [step, *_around(b, sizes, axis)]))
    sizes[axis] = size_product(b, [sizes[axis], step])
    return reshape(b, moved, sizes)

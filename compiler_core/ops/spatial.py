"""Operators on images: pools, resizes, and moves between space, depth and batch."""

from dataclasses import dataclass

from compiler_core.ir import Builtin, Dim, Op, TensorType, Trait, Value, product
from compiler_core.ops.rules import (
    Activation,
    Padding,
    dims_in,
    output_size,
    require,
    require_rank,
    sizes,
)


@dataclass(frozen=True, kw_only=True)
class Pool2D(Op):
    window: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    padding: Padding = Padding.VALID
    activation: Activation = Activation.NONE

    traits = Trait.WINDOWED | Trait.COMMUTES_WITH_GAINS

    def infer(self, x: Value) -> TensorType:
        require_rank(x, 4, "input")
        axes = zip(x.shape[1:3], self.window, self.stride, strict=True)
        positions = [output_size(*axis, 1, self.padding) for axis in axes]
        return x.type.with_shape((x.shape[0], *positions, x.shape[3]))


class MaxPool2D(Pool2D):
    """The largest element of each window. Padding never wins."""

    builtin = Builtin("MAX_POOL_2D", "Pool2D")
    traits = Trait.PICKS_EXTREME


class AveragePool2D(Pool2D):
    """The mean of each window. Padding does not count."""

    builtin = Builtin("AVERAGE_POOL_2D", "Pool2D")
    traits = Trait.INTEGER_KERNEL | Trait.AVERAGES


@dataclass(frozen=True)
class Resize(Op):
    align_corners: bool = False
    half_pixel_centers: bool = False

    traits = Trait.WINDOWED | Trait.COMMUTES_WITH_GAINS

    def infer(self, x: Value, size: Value) -> TensorType:
        require_rank(x, 4, "input")
        height, width = sizes(dims_in(size, 2, "size"), "the output")
        return x.type.with_shape((x.shape[0], height, width, x.shape[3]))


class ResizeBilinear(Resize):
    """Resizes NHWC to [height, width] by linear interpolation."""

    builtin = Builtin("RESIZE_BILINEAR", "ResizeBilinear")
    traits = Trait.INTEGER_KERNEL | Trait.AVERAGES


class ResizeNearestNeighbor(Resize):
    """Resizes NHWC to [height, width] by repeating or dropping pixels."""

    builtin = Builtin("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
    traits = Trait.REARRANGES


def _divided(size: Dim, block: Dim) -> Dim:
    if isinstance(size, int) and isinstance(block, int):
        require(block > 0 and size % block == 0, f"{size} does not divide into blocks of {block}")
    return size // block


@dataclass(frozen=True)
class DepthToSpace(Op):
    """Spreads channels, read as [block, block, depth], over blocks of pixels."""

    block_size: int

    builtin = Builtin("DEPTH_TO_SPACE", "DepthToSpace")
    traits = Trait.REARRANGES | Trait.NO_INT16_KERNEL

    def infer(self, x: Value) -> TensorType:
        require_rank(x, 4, "input")
        (batch, height, width, depth), block = x.shape, self.block_size
        return x.type.with_shape((batch, height * block, width * block, _divided(depth, block**2)))


@dataclass(frozen=True)
class SpaceToDepth(Op):
    """The inverse of DepthToSpace."""

    block_size: int

    builtin = Builtin("SPACE_TO_DEPTH", "SpaceToDepth")
    traits = Trait.REARRANGES | Trait.NO_INT16_KERNEL

    def infer(self, x: Value) -> TensorType:
        require_rank(x, 4, "input")
        (batch, height, width, depth), block = x.shape, self.block_size
        space = _divided(height, block), _divided(width, block)
        return x.type.with_shape((batch, *space, depth * block**2))


def _blocks_and_margins(x: Value, block: Value, margins: Value) -> list[tuple[Dim, Dim, Dim]]:
    """For each spatial axis: its size, its block, and the sum of its two margins."""
    require(x.rank in (3, 4), f"the input must have rank 3 or 4, but is {x.type}")
    blocks = dims_in(block, x.rank - 2, "block shape")
    ends = dims_in(margins, 2 * len(blocks), "margins")
    return [(x.shape[1 + i], blocks[i], ends[2 * i] + ends[2 * i + 1]) for i in range(len(blocks))]


class SpaceToBatchND(Op):
    """Pads the spatial axes with zeros, then moves each block's offsets into the batch."""

    builtin = Builtin("SPACE_TO_BATCH_ND")
    traits = Trait.PADS

    def infer(self, x: Value, block: Value, paddings: Value) -> TensorType:
        axes = _blocks_and_margins(x, block, paddings)
        batch = x.shape[0] * product(step for _, step, _ in axes)
        space = [_divided(size + added, step) for size, step, added in axes]
        return x.type.with_shape((batch, *space, x.shape[-1]))


class BatchToSpaceND(Op):
    """The inverse of SpaceToBatchND, with crops in place of paddings."""

    builtin = Builtin("BATCH_TO_SPACE_ND")
    traits = Trait.REARRANGES

    def infer(self, x: Value, block: Value, crops: Value) -> TensorType:
        axes = _blocks_and_margins(x, block, crops)
        batch = _divided(x.shape[0], product(step for _, step, _ in axes))
        space = sizes([size * step - cut for size, step, cut in axes], "the output")
        return x.type.with_shape((batch, *space, x.shape[-1]))

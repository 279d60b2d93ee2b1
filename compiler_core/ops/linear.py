"""Convolutions and matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from compiler_core.ir import (
    Array,
    Builtin,
    Dim,
    Node,
    Op,
    ShapeError,
    TensorType,
    Trait,
    Value,
    product,
)
from compiler_core.ops.rules import (
    Activation,
    Padding,
    broadcast,
    dims_in,
    output_size,
    require,
    require_rank,
    same_dim,
    sizes,
)

Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class Linear(Op):
    """activation(x ∗ weights + bias). x is input 0, the weights input 1, the bias optional."""

    activation: Activation = Activation.NONE
    # The accumulator of an int16 kernel, as a TFLite type number; 0 is the kernel's default.
    quantized_bias_type: int = 0

    # The axis of the weights that runs over the output's channels.
    channel_axis: ClassVar[int] = 0
    bias_position: ClassVar[int] = 2

    traits = Trait.SUMS_PRODUCTS | Trait.WINDOWED | Trait.TAKES_WEIGHTS

    def bias_of(self, node: Node) -> Value | None:
        return node.inputs[self.bias_position] if len(node.inputs) > self.bias_position else None

    def depth(self, weights: Value, bias: Value | None) -> Dim:
        """The number of output channels, which the bias must match."""
        depth = weights.shape[self.channel_axis]
        if bias is not None:
            length = product(bias.shape)
            if length != depth and isinstance(length, int) and isinstance(depth, int):
                raise ShapeError(f"the bias has {length} elements, but the depth is {depth}")
        return depth

    def macs(self, inputs: Shapes, output: tuple[int, ...]) -> int:
        return math.prod(output[:-1]) * math.prod(inputs[1])


@dataclass(frozen=True, kw_only=True)
class Convolution(Linear):
    padding: Padding = Padding.VALID
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)

    def slide(self, x: Value, window: Sequence[Dim], depth: Dim) -> TensorType:
        axes = zip(x.shape[1:-1], window, self.stride, self.dilation, strict=True)
        positions = [output_size(*axis, self.padding) for axis in axes]
        return x.type.with_shape((x.shape[0], *positions, depth))

    def check_ranks(self, x: Value, weights: Value) -> None:
        require_rank(x, len(self.stride) + 2, "input")
        require_rank(weights, len(self.stride) + 2, "kernel")


def _require_multiple(total: Dim, part: Dim, message: str) -> None:
    if isinstance(total, int) and isinstance(part, int) and (part == 0 or total % part):
        raise ShapeError(message)


class Conv2D(Convolution):
    """NHWC by OHWI. It is grouped when I is a fraction of the input's channels."""

    builtin = Builtin("CONV_2D", "Conv2D")
    traits = Trait.INTEGER_KERNEL

    def infer(self, x: Value, weights: Value, bias: Value | None = None) -> TensorType:
        self.check_ranks(x, weights)
        channels, taken = x.shape[3], weights.shape[3]
        mismatch = f"the input has {channels} channels, but the kernel takes {taken}"
        _require_multiple(channels, taken, mismatch)
        _require_multiple(weights.shape[0], channels // taken, mismatch)
        return self.slide(x, weights.shape[1:3], self.depth(weights, bias))


class DepthwiseConv2D(Convolution):
    """NHWC by [1, H, W, C · multiplier]; output channel c · multiplier + m reads channel c."""

    builtin = Builtin("DEPTHWISE_CONV_2D", "DepthwiseConv2D", derived=("depthMultiplier",))
    channel_axis = 3
    traits = Trait.INTEGER_KERNEL

    def infer(self, x: Value, weights: Value, bias: Value | None = None) -> TensorType:
        self.check_ranks(x, weights)
        depth, channels = self.depth(weights, bias), x.shape[3]
        _require_multiple(depth, channels, f"a depth of {depth} does not suit {channels} channels")
        return self.slide(x, weights.shape[1:3], depth)

    def derived_options(self, node: Node) -> dict[str, int]:
        multiplier = node.inputs[1].shape[3] // node.inputs[0].shape[3]
        return {"depthMultiplier": multiplier if isinstance(multiplier, int) else 0}


@dataclass(frozen=True, kw_only=True)
class Conv3D(Convolution):
    """NDHWC by DHWIO."""

    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)

    builtin = Builtin("CONV_3D", "Conv3D")
    channel_axis = 4

    def infer(self, x: Value, weights: Value, bias: Value | None = None) -> TensorType:
        self.check_ranks(x, weights)
        same_dim(x.shape[4], weights.shape[3], "the input's and the kernel's channels")
        return self.slide(x, weights.shape[:3], self.depth(weights, bias))


@dataclass(frozen=True, kw_only=True)
class TransposeConv(Linear):
    """The gradient of Conv2D: NHWC by OHWI, given the output's shape as input 2."""

    padding: Padding = Padding.VALID
    stride: tuple[int, ...] = (1, 1)

    builtin = Builtin("TRANSPOSE_CONV", "TransposeConv", order=(2, 1, 0))
    bias_position = 3
    traits = Trait.INTEGER_KERNEL

    def infer(
        self, x: Value, weights: Value, shape: Value, bias: Value | None = None
    ) -> TensorType:
        require_rank(x, 4, "input")
        require_rank(weights, 4, "kernel")
        same_dim(x.shape[3], weights.shape[3], "the input's and the kernel's channels")
        batch, height, width, channels = sizes(dims_in(shape, 4), "the output")
        depth = same_dim(self.depth(weights, bias), channels, "the kernel's and the output's depth")
        return x.type.with_shape((same_dim(x.shape[0], batch, "batches"), height, width, depth))

    def macs(self, inputs: Shapes, output: tuple[int, ...]) -> int:
        return math.prod(inputs[0][:-1]) * math.prod(inputs[1])


@dataclass(frozen=True, kw_only=True)
class FullyConnected(Linear):
    """x · weightsᵀ, with weights [out, in]. Without `keep_num_dims`, x is read as rows of `in`."""

    keep_num_dims: bool = False
    asymmetric_quantize_inputs: bool = False

    builtin = Builtin("FULLY_CONNECTED", "FullyConnected")
    traits = Trait.INTEGER_KERNEL

    def infer(self, x: Value, weights: Value, bias: Value | None = None) -> TensorType:
        require_rank(weights, 2, "weights")
        require(x.rank > 0, "the input must have at least one axis")
        depth, width = self.depth(weights, bias), weights.shape[1]
        if self.keep_num_dims:
            same_dim(x.shape[-1], width, "the input's and the weights' widths")
            return x.type.with_shape((*x.shape[:-1], depth))
        size = product(x.shape)
        _require_multiple(size, width, f"{x.type} does not divide into rows of {width}")
        rows = product(x.shape[:-1]) if x.shape[-1] == width else size // width
        return x.type.with_shape((rows, depth))

    def evaluate(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        rows = x if self.keep_num_dims else x.reshape(-1, weights.shape[1])
        return self.activation.apply(rows @ weights.T + (0 if bias is None else bias.ravel()))


@dataclass(frozen=True)
class BatchMatMul(Op):
    """a · b over the last two axes, each transposed if asked; the other axes broadcast."""

    adj_x: bool = False
    adj_y: bool = False
    asymmetric_quantize_inputs: bool = False

    builtin = Builtin("BATCH_MATMUL", "BatchMatMul")
    traits = Trait.SUMS_PRODUCTS | Trait.INTEGER_KERNEL | Trait.TAKES_WEIGHTS

    def infer(self, a: Value, b: Value) -> TensorType:
        require(min(a.rank, b.rank) >= 2, "both inputs must have at least two axes")
        rows, inner = a.shape[:-3:-1] if self.adj_x else a.shape[-2:]
        other_inner, columns = b.shape[:-3:-1] if self.adj_y else b.shape[-2:]
        same_dim(inner, other_inner, "the inner dimensions")
        return a.type.with_shape((*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray((a.mT if self.adj_x else a) @ (b.mT if self.adj_y else b))

    def macs(self, inputs: Shapes, output: tuple[int, ...]) -> int:
        return math.prod(output) * inputs[0][-2 if self.adj_x else -1]

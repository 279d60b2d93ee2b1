"""Operators on volumes that have no counterpart among the linear ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_core.ir import Builtin, Op, TensorType, Trait, Value
from compiler_core.ops.rules import Padding, dims_in, require_rank, same_dim, sizes


@dataclass(frozen=True, kw_only=True)
class TransposeConv3D(Op):
    """The gradient of Conv3D: NDHWC by DHWOI, given the output's shape as input 2."""

    padding: Padding = Padding.VALID
    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)

    builtin = Builtin("CONV_3D_TRANSPOSE", "Conv3D", order=(2, 1, 0))
    traits = Trait.WINDOWED

    def infer(
        self, x: Value, weights: Value, shape: Value, bias: Value | None = None
    ) -> TensorType:
        require_rank(x, 5, "input")
        require_rank(weights, 5, "kernel")
        same_dim(x.shape[4], weights.shape[4], "the input's and the kernel's channels")
        batch, *space, channels = sizes(dims_in(shape, 5), "the output")
        depth = same_dim(weights.shape[3], channels, "the kernel's and the output's depth")
        return x.type.with_shape((same_dim(x.shape[0], batch, "batches"), *space, depth))

    def macs(self, inputs: Sequence[tuple[int, ...]], output: tuple[int, ...]) -> int:
        return math.prod(inputs[0][:-1]) * math.prod(inputs[1])

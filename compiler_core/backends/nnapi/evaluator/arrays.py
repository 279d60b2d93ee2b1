"""Kernels that move elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler_core.backends.nnapi.evaluator.tensors import (
    KERNELS,
    Kernel,
    Tensor,
    check,
    check_same_quantization,
    kernel,
    stored,
)
from compiler_core.backends.nnapi.model import Operand
from compiler_core.ir import Array


def _moves(code: str, layout_after: int | None = None) -> Callable[[Kernel], Kernel]:
    """Registers function(array, *parameters). A layout flag may follow that many parameters."""

    def register(function: Kernel) -> Kernel:
        def run(y: Operand, x: Tensor, *parameters: Tensor) -> Array | list[Array]:
            check_same_quantization(y, x)
            items = [parameter.item for parameter in parameters]
            if layout_after is None or not any(items[layout_after:]):
                return function(x, *items[:layout_after])
            nhwc = Tensor(x.operand, x.data.transpose(0, 2, 3, 1))
            return np.asarray(function(nhwc, *items[:layout_after])).transpose(0, 3, 1, 2)

        KERNELS[code] = run
        return function

    return register


def _axis(x: Tensor, axis: int) -> int:
    return x.axis(Tensor(x.operand, np.array(axis)))


@kernel("CONCATENATION")
def _concatenation(y: Operand, *inputs: Tensor) -> Array:
    *parts, axis = inputs
    check(0 <= axis.item < parts[0].data.ndim, "the axis must count from the front")
    others = {(*x.data.shape[: axis.item], 0, *x.data.shape[axis.item + 1 :]) for x in parts}
    check(len(others) == len({x.data.ndim for x in parts}) == 1, "the inputs' shapes differ")
    return stored(y, np.concatenate([x.real for x in parts], axis.item))


@_moves("RESHAPE")
def _reshape(x: Tensor, shape: list[int]) -> Array:
    stated = math.prod(size for size in shape if size != -1)
    fits = x.data.size % stated == 0 if shape.count(-1) == 1 else x.data.size == stated
    check(fits, f"{x.data.shape} cannot become {shape}")
    return x.data.reshape(shape)


@_moves("TRANSPOSE")
def _transpose(x: Tensor, perm: list[int]) -> Array:
    check(sorted(perm) == list(range(x.data.ndim)), f"{perm} is not a permutation")
    return x.data.transpose(perm)


@_moves("PAD")
@_moves("PAD_V2")
def _pad(x: Tensor, margins: list[list[int]], fill: float | None = None) -> Array:
    check(np.shape(margins) == (x.data.ndim, 2), "there must be two paddings for each axis")
    check(np.min(margins) >= 0, "a padding is negative")
    return np.pad(x.data, margins, constant_values=x.operand.zero_point if fill is None else fill)


@_moves("SLICE")
def _slice(x: Tensor, begin: list[int], sizes: list[int]) -> Array:
    check(len(begin) == len(sizes) == x.data.ndim, "there must be a range for each axis")
    ends = np.where(np.equal(sizes, -1), x.data.shape, np.add(begin, sizes))
    check(min(begin) >= 0 and ((begin < ends) & (ends <= x.data.shape)).all(), "it is out of range")
    return x.data[tuple(map(slice, begin, ends))]


@_moves("STRIDED_SLICE")
def _strided_slice(x: Tensor, *given: Any) -> Array:
    *bounds, begin_mask, end_mask, shrink_mask = given
    check(all(len(part) == x.data.ndim for part in bounds), "there must be a range for each axis")
    check(all(bounds[2]), "a stride is 0")
    cuts = [
        slice(
            None if begin_mask >> axis & 1 else first, None if end_mask >> axis & 1 else end, step
        )
        for axis, (first, end, step) in enumerate(zip(*bounds, strict=True))
    ]
    result = x.data[tuple(cuts)]
    shrunk = tuple(axis for axis in range(result.ndim) if shrink_mask >> axis & 1)
    is_single = (result.shape[axis] == 1 and cuts[axis].step > 0 for axis in shrunk)
    check(all(is_single), "a shrunk axis must take one element, forwards")
    return np.atleast_1d(result.squeeze(shrunk))


@_moves("SPLIT")
def _split(x: Tensor, axis: int, count: int) -> list[Array]:
    check(count > 0 and x.data.shape[_axis(x, axis)] % count == 0, "the axis does not divide")
    return np.split(x.data, count, axis)


@_moves("TILE")
def _tile(x: Tensor, multiples: list[int]) -> Array:
    check(len(multiples) == x.data.ndim, "there must be a multiple for each axis")
    return np.tile(x.data, multiples)


@_moves("GATHER")
def _gather(x: Tensor, axis: int, indices: list[Any]) -> Array:
    size = x.data.shape[_axis(x, axis)]
    check(np.min(indices) >= 0 and np.max(indices) < size, "an index is out of range")
    return np.asarray(x.data.take(indices, axis))


@_moves("DEPTH_TO_SPACE", layout_after=1)
def _depth_to_space(x: Tensor, block: int) -> Array:
    n, h, w, c = x.data.shape
    check(block > 0 and c % block**2 == 0, "the depth does not divide into blocks")
    return (
        x.data.reshape(n, h, w, block, block, -1)
        .swapaxes(2, 3)
        .reshape(n, h * block, w * block, -1)
    )


@_moves("SPACE_TO_DEPTH", layout_after=1)
def _space_to_depth(x: Tensor, block: int) -> Array:
    n, h, w, c = x.data.shape
    check(block > 0 and h % block == w % block == 0, "the image does not divide into blocks")
    blocks = x.data.reshape(n, h // block, block, w // block, block, c)
    return blocks.swapaxes(2, 3).reshape(n, h // block, w // block, -1)


@_moves("BATCH_TO_SPACE_ND", layout_after=1)
def _batch_to_space(x: Tensor, block: list[int]) -> Array:
    (n, h, w, c), (down, across) = x.data.shape, block
    check(n % (down * across) == 0, "the batch does not divide into blocks")
    blocks = x.data.reshape(down, across, -1, h, w, c)
    return blocks.transpose(2, 3, 0, 4, 1, 5).reshape(-1, h * down, w * across, c)


@_moves("SPACE_TO_BATCH_ND", layout_after=2)
def _space_to_batch(x: Tensor, block: list[int], margins: list[list[int]]) -> Array:
    padded = np.asarray(_pad(x, [[0, 0], *margins, [0, 0]]))
    (n, h, w, c), (down, across) = padded.shape, block
    check(h % down == w % across == 0, "the padded image does not divide into blocks")
    blocks = padded.reshape(n, h // down, down, w // across, across, c)
    return blocks.transpose(2, 4, 0, 1, 3, 5).reshape(-1, h // down, w // across, c)

"""Convolutions, pools, dense layers and resizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

import numpy as np

from compiler_core.backends.nnapi.evaluator.tensors import (
    KERNELS,
    Tensor,
    check,
    check_same_quantization,
    clamped,
    is_quantized,
    kernel,
    rounded,
)
from compiler_core.backends.nnapi.model import Operand, Type
from compiler_core.ir import Array

_SAME, _VALID = 1, 2


@dataclass
class _Options:
    """An operation's scalars. NNAPI lists the width first; these pairs are (height, width)."""

    # A padding scheme, or left, right, top and bottom.
    padding: list[int]
    stride: list[int]
    # What stands between the strides and the activation.
    own: list[int]
    activation: Tensor
    is_nchw: bool
    dilation: list[int]

    @staticmethod
    def of(scalars: Sequence[Tensor], own: int) -> "_Options":
        types = [scalar.operand.type for scalar in scalars]
        count = types.index(Type.BOOL) if Type.BOOL in types else len(types)
        items, at = [scalar.item for scalar in scalars], count - own - 3
        stride, dilation = items[at : at + 2][::-1], items[count + 1 :][::-1] or [1, 1]
        check(min(stride + dilation) > 0, "strides and dilations must be positive")
        is_nchw = any(items[count : count + 1])
        return _Options(
            items[:at], stride, items[at + 2 : count - 1], scalars[count - 1], is_nchw, dilation
        )

    def entering(self, x: Array) -> Array:
        return x.transpose(0, 2, 3, 1) if self.is_nchw else x

    def leaving(self, y: Array) -> Array:
        return y.transpose(0, 3, 1, 2) if self.is_nchw else y

    def margins(self, axis: int, size: int, reach: int) -> tuple[int, int]:
        if len(self.padding) == 4:
            return self.padding[2 - 2 * axis], self.padding[3 - 2 * axis]
        check(self.padding[0] in (_SAME, _VALID), "there is no such padding scheme")
        step = self.stride[axis]
        total = max(0, (size - 1) // step * step + reach - size) * (self.padding[0] == _SAME)
        return total // 2, total - total // 2

    def taps(self, x: Array, window: Sequence[int], fill: float = 0) -> Iterator[Array]:
        """For each element of the window, row by row, what it meets at every position."""
        reach = [(size - 1) * step + 1 for size, step in zip(window, self.dilation, strict=True)]
        margins = [self.margins(axis, x.shape[axis + 1], reach[axis]) for axis in (0, 1)]
        is_less = (0 <= margin < reach[axis] for axis in (0, 1) for margin in margins[axis])
        check(all(is_less), "a padding must be less than the filter")
        if np.any(margins):
            x = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
        height, width = (x.shape[axis + 1] - reach[axis] + 1 for axis in (0, 1))
        check(min(height, width) > 0, "the filter is larger than the input")
        for row, column in product(*map(range, (0, 0), reach, self.dilation)):
            yield x[
                :, row : row + height : self.stride[0], column : column + width : self.stride[1]
            ]


def _finish(
    y: Operand, sums: Array, x: Tensor, weights: Tensor, bias: Tensor, activation: Tensor
) -> Array:
    """Add the bias to sums of products of centred values, and bring them to the output's scale."""
    check(bias.data.shape == sums.shape[-1:], "the bias does not match the output's depth")
    if not is_quantized(y):
        sums += bias.data
        return clamped(y, sums, activation)
    scales = x.operand.scale * np.array(weights.operand.channel_scales or weights.operand.scale)
    if weights.operand.channel_scales:
        check(bias.operand.scale == 0, "the bias of a per-channel filter must have the scale 0")
    else:
        gap = abs(scales - bias.operand.scale)
        check(gap <= 1e-6 * min(scales, bias.operand.scale), "the bias has the wrong scale")
    check(bias.operand.zero_point == 0, "the bias must have the zero point 0")
    # Android's kernels round twice: after a fixed-point multiplication, and after a shift.
    shift = np.minimum(np.frexp(scales / y.scale)[1], 0)
    scaled = np.add(sums, bias.data, dtype=np.float64)
    scaled *= np.ldexp(scales / y.scale, -shift)
    scaled += 0.5
    np.floor(scaled, out=scaled)
    scaled *= np.ldexp(1.0, shift)
    return clamped(y, rounded(scaled), activation)


def _filter(weights: Tensor, channel_dim: int) -> Array:
    check(weights.data.ndim == 4, "the filter must have rank 4")
    is_along = not weights.operand.channel_scales or weights.operand.channel_dim == channel_dim
    check(is_along, f"the filter's scales must follow axis {channel_dim}")
    return _summable(weights, weights.data.size // weights.data.shape[channel_dim])


def _summable(weights: Tensor, terms: int) -> Array:
    """In float32 where that holds any sum of so many products of 8-bit differences exactly."""
    is_exact = weights.data.itemsize > 1 or terms * 255 * 255 < 2**24
    return weights.centred if is_exact else weights.centred.astype(np.float64)


def _convolve(
    own: int, y: Operand, x: Tensor, weights: Tensor, bias: Tensor, *rest: Tensor
) -> Array:
    options, matrices = _Options.of(rest, own), _filter(weights, 0)
    image, (depth, height, width, taken) = options.entering(x.centred), matrices.shape
    (groups,) = options.own or [1]
    check(image.shape[3] == taken * groups and depth % groups == 0, "the depths do not match")
    # [tap, group, in, out]
    matrices = matrices.reshape(groups, -1, height * width, taken).transpose(2, 0, 3, 1)
    taps = list(options.taps(image, (height, width)))
    terms = (
        tap.reshape(-1, groups, taken).swapaxes(0, 1) @ np.ascontiguousarray(matrix)
        for tap, matrix in zip(taps, matrices, strict=True)
    )
    sums = reduce(_accumulate, terms).swapaxes(0, 1).reshape(*taps[0].shape[:3], depth)
    return options.leaving(_finish(y, sums, x, weights, bias, options.activation))


def _accumulate(total: Array, term: Array) -> Array:
    total += term
    return total


KERNELS.update(CONV_2D=partial(_convolve, 0), GROUPED_CONV_2D=partial(_convolve, 1))


@kernel("DEPTHWISE_CONV_2D")
def _depthwise(y: Operand, x: Tensor, weights: Tensor, bias: Tensor, *rest: Tensor) -> Array:
    options, factors = _Options.of(rest, 1), _filter(weights, 3)
    image, (count, height, width, depth) = options.entering(x.centred), factors.shape
    check(count == 1 and image.shape[3] * options.own[0] == depth, "the depths do not match")
    image = image if options.own == [1] else image.repeat(options.own[0], 3)
    terms = map(np.multiply, options.taps(image, (height, width)), factors.reshape(-1, depth))
    return options.leaving(
        _finish(y, reduce(_accumulate, terms), x, weights, bias, options.activation)
    )


@kernel("TRANSPOSE_CONV_2D")
def _transposed(y: Operand, x: Tensor, weights: Tensor, bias: Tensor, *rest: Tensor) -> Array:
    shape = rest[0].item if rest[0].data.ndim else None
    options, matrices = _Options.of(rest[1:] if shape else rest, 0), _filter(weights, 0)
    image, (depth, *window, taken) = options.entering(x.centred), matrices.shape
    check(image.shape[3] == taken, "the depths do not match")
    spans = [(image.shape[axis + 1] - 1) * options.stride[axis] + 1 for axis in (0, 1)]
    kept = []
    for axis in (0, 1):
        size = shape[axis + 1 + options.is_nchw] if shape else 0
        head, tail = options.margins(axis, size, window[axis])
        check(min(head, tail) >= 0, "a padding is negative")
        is_same = options.padding == [_SAME]
        kept.append(slice(head, head + size if is_same else spans[axis] + window[axis] - 1 - tail))
    full = (max(kept[axis].stop, spans[axis] + window[axis] - 1) for axis in (0, 1))
    sums = np.zeros((len(image), *full, depth), matrices.dtype)
    for row, column in product(*map(range, window)):
        rows = slice(row, row + spans[0], options.stride[0])
        columns = slice(column, column + spans[1], options.stride[1])
        sums[:, rows, columns] += np.tensordot(image, matrices[:, row, column], (3, 1))
    return options.leaving(_finish(y, sums[:, *kept], x, weights, bias, options.activation))


@kernel("FULLY_CONNECTED")
def _dense(y: Operand, x: Tensor, weights: Tensor, bias: Tensor, activation: Tensor) -> Array:
    check(weights.data.ndim == 2, "the weights must have rank 2")
    check(x.data.size % weights.data.shape[1] == 0, "the input does not divide into rows")
    sums = (
        x.centred.reshape(-1, weights.data.shape[1]) @ _summable(weights, weights.data.shape[1]).T
    )
    return _finish(y, sums, x, weights, bias, activation)


@kernel("MAX_POOL_2D")
def _max_pool(y: Operand, x: Tensor, *rest: Tensor) -> Array:
    check_same_quantization(y, x)
    options = _Options.of(rest, 2)
    taps = options.taps(options.entering(x.centred), options.own[::-1], -np.inf)
    return options.leaving(clamped(y, reduce(np.maximum, taps), options.activation))


@kernel("AVERAGE_POOL_2D")
def _average_pool(y: Operand, x: Tensor, *rest: Tensor) -> Array:
    check_same_quantization(y, x)
    options = _Options.of(rest, 2)
    image = options.entering(x.data).astype(np.float64)
    sums, counts = (
        reduce(np.add, options.taps(summed, options.own[::-1]))
        for summed in (image, np.ones_like(image[:1, ..., :1]))
    )
    means = rounded(sums / counts) - y.zero_point if is_quantized(y) else sums / counts
    return options.leaving(clamped(y, means, options.activation))


def _resize(
    blends: bool, y: Operand, x: Tensor, width: Tensor, height: Tensor, *flags: Tensor
) -> Array:
    check_same_quantization(y, x)
    is_nchw, aligns, halves = [flag.item for flag in flags] + [False] * (3 - len(flags))
    check(not (aligns and halves), "corners cannot be aligned with half-pixel centres")
    image = x.data
    for axis, wanted in enumerate((height, width), 1 + is_nchw):
        size = image.shape[axis]
        count = wanted.item if wanted.operand.type is Type.INT32 else int(size * wanted.data)
        check(count > 0, "the output is empty")
        step = (size - 1) / (count - 1) if aligns and count > 1 else size / count
        centres = (np.arange(count, dtype=np.float32) + 0.5 * halves) * np.float32(step)
        if not blends:
            nearest = rounded(centres) if aligns else centres
            image = image.take(nearest.astype(int), axis, mode="clip")
            continue
        places = np.maximum(centres - 0.5 * halves, 0)
        share = (places - np.floor(places)).reshape(-1, *[1] * (3 - axis))
        low, high = (image.take(places.astype(int) + up, axis, mode="clip") for up in (0, 1))
        image = low * (1 - share) + high * share
    return rounded(image) if is_quantized(y) else image


KERNELS.update(
    RESIZE_BILINEAR=partial(_resize, True), RESIZE_NEAREST_NEIGHBOR=partial(_resize, False)
)

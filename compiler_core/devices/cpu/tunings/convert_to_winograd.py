from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from compiler_core import ops
from compiler_core.devices.cpu.choosing import cost_in_large_file, is_negligible, sketch
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.ir import Array, Builder, Node, Value
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.boxes import sliced
from compiler_core.passes.analysis.infinities import refusal_to_convolve
from compiler_core.passes.analysis.matching import float_weights, refusal_to_grow
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.passes.analysis.rounding import refusal_to_overflow, refusal_to_round
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@dataclass(frozen=True)
class _Algorithm:
    """F(pixels, 3). The matrices have a row for each point: 0, ±p for p in `points`, and ∞."""

    pixels: int
    points: tuple[int, ...]
    of_input: tuple[tuple[float, ...], ...]
    of_kernel: tuple[tuple[float, ...], ...]


_ALGORITHMS = (
    _Algorithm(
        pixels=2,
        points=(1,),
        of_input=((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)),
        of_kernel=((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
    ),
    _Algorithm(
        pixels=4,
        points=(1, 2),
        of_input=(
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        of_kernel=(
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
    ),
)


@rule(ops.Conv2D, phase=Phase.FINISH, default=False)
def convert_to_winograd(node: Node, edit: Rewriter) -> Declined | None:
    """Run a wide 3×3 convolution by Winograd's algorithm along one axis. Four neighbouring pixels
    then take six products in place of twelve, and the layer has twice the weights. Where the image
    is small, two pixels take four, with a third more weights. Where that pays too, the other axis
    follows. `"objective": "speed"` turns it on.

        conv3×3(x)  →  sums of conv1×3(depthwise6×1(x, stride 4)), for each of six points
    """
    op, (x, kernel, *_), result = node.op, node.inputs, node.output
    assert isinstance(op, ops.Conv2D)
    windows = zip((1, 2), kernel.shape[1:3], op.stride, op.dilation, strict=True)
    axes = [axis for axis, *window in windows if window == [3, 1, 1]]
    if not axes or kernel.shape[3] != x.shape[3] or is_negligible(node):
        return None
    if isinstance(constants := float_weights(node), Declined):
        return constants
    axis = next((axis for axis in axes if isinstance(x.shape[axis], int)), None)
    if axis is None or reshape_target(result.shape) is None:
        return Declined("that axis, or more than one dimension, is open")
    if refusal := refusal_to_grow(edit) or refusal_to_round(result):
        return refusal
    if refusal := refusal_to_convolve(x, trusts_inputs=True):
        return refusal
    weights, bias = constants
    by_tap = np.moveaxis(weights, axis, 0)

    def cost(algorithm: _Algorithm) -> float:
        stand_ins = [by_tap[0]] * len(algorithm.of_kernel)
        form = partial(_convolved, algorithm, op, axis, stand_ins, bias)
        return cost_in_large_file(sketch(form, x))

    algorithm = min(_ALGORITHMS, key=cost)
    before, after = cost_in_large_file([node]), cost(algorithm)
    if after >= before * (1 - COSTS.least_saving_for_speed):
        return Declined(
            f"the device gains too little: it would cost {after:,.0f} for {before:,.0f}"
        )
    if refusal := refusal_to_overflow(weights):
        return refusal

    first, middle, last = by_tap.astype(np.float64)
    kernels = [
        (a * first + b * middle + c * last).astype(np.float32) for a, b, c in algorithm.of_kernel
    ]
    edit.replace(result, _convolved(algorithm, op, axis, kernels, bias, edit, x))
    return None


def _convolved(
    algorithm: _Algorithm,
    op: ops.Conv2D,
    axis: int,
    kernels: list[Array],
    bias: Array,
    build: Builder,
    x: Value,
) -> Value:
    across = replace(op, activation=ops.Activation.NONE)
    products = []
    for point, (taps, kernel) in enumerate(zip(algorithm.of_input, kernels, strict=True)):
        mixed = _mixed(build, x, axis, taps, kernel.shape[-1])
        # Every pixel has the product at the point 1 once.
        own_bias = bias if point == 1 else np.zeros_like(bias)
        products.append(build(across, mixed, np.expand_dims(kernel, axis), own_bias))
    tiles = build(ops.Concat(axis + 1), *_pixels(build, algorithm, products, op.activation))

    size, shape = x.shape[axis], list(products[0].shape)
    assert isinstance(size, int)
    spare = -size % algorithm.pixels
    shape[axis] = size + spare
    # SAME padding has put half of the spare pixels first.
    border = 0 if op.padding is ops.Padding.SAME else 1
    kept = range(spare // 2 + border, spare // 2 + size - border)
    return sliced(build, reshaped(build, tiles, tuple(shape)), {axis: kept})


def _mixed(build: Builder, x: Value, axis: int, taps: tuple[float, ...], channels: int) -> Value:
    """One sum of the pixels of each tile. Tiles overlap by two."""
    step = len(taps) - 2
    # A smaller kernel is faster.
    taps = taps if taps[0] or taps[-1] else taps[1:-1]
    window, stride = ((-1, 1), (step, 1)) if axis == 1 else ((1, -1), (1, step))
    factors = np.array(taps, np.float32).repeat(channels).reshape(1, *window, channels)
    op = ops.DepthwiseConv2D(padding=ops.Padding.SAME, stride=stride)
    return build(op, x, factors, np.zeros(channels, np.float32))


def _pixels(
    build: Builder, algorithm: _Algorithm, products: list[Value], activation: ops.Activation
) -> list[Value]:
    """Pixel j of a tile is the sum of the products, each times its point to the power j."""
    at_zero, *between, at_infinity = products
    pairs = list(zip(between[::2], between[1::2], strict=True))
    even, odd = ([build(op, *pair) for pair in pairs] for op in (ops.Add(), ops.Sub()))
    pixels = []
    for power in range(algorithm.pixels):
        factors = (point**power for point in algorithm.points)
        terms = [
            term if factor == 1 else build(ops.Mul(), term, factor)
            for term, factor in zip(odd if power % 2 else even, factors, strict=True)
        ]
        terms += {0: [at_zero], algorithm.pixels - 1: [at_infinity]}.get(power, [])
        *others, last = terms
        pixels.append(build(ops.Add(activation), reduce(partial(build, ops.Add()), others), last))
    return pixels

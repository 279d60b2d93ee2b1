"""Borders around a tensor."""

from collections.abc import Mapping

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.sizes import crop_axes, excess
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

# For each padded axis, how many elements go before and after it.
Margins = Mapping[int, tuple[Size, Size]]


def padded(build: Builder, x: Value, margins: Margins, fill: Value | None = None) -> Value:
    if all(pair == (0, 0) for pair in margins.values()):
        return x
    if fill is None or fill.known == 0:
        return build(ops.Pad(), x, paddings(build, x, margins))
    return build(ops.PadV2(), x, paddings(build, x, margins), fill)


def paddings(build: Builder, x: Value, margins: Margins) -> Value:
    flat = compose.vector(build, [n for axis in range(x.rank) for n in margins.get(axis, (0, 0))])
    if flat.known is not None:
        return build.constant(flat.known.reshape(-1, 2))
    return compose.reshape(build, flat, [x.rank, 2])


def fit_axis(build: Builder, x: Value, axis: int, length: int) -> Value:
    """Cut, or padded with zeros, at its end."""
    x = padded(build, x, {axis: (0, excess(build, length, compose.size_of(build, x, axis)))})
    return x if x.shape[axis] == length else crop_axes(build, x, {axis: (0, length)})

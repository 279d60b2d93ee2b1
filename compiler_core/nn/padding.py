"""Borders around a tensor."""

from collections.abc import Mapping
from typing import Literal

from compiler_core import ops
from compiler_core.ir import Builder, Dim, Value
from compiler_core.nn.sizes import crop_axes, excess
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

# For each padded axis, counted from the front, how many elements go before and after it.
Margins = Mapping[int, tuple[Size, Size]]
# As in `numpy.pad`.
PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]

_MIRRORS = {"reflect": ops.Mirror.REFLECT, "symmetric": ops.Mirror.SYMMETRIC}


def pad(
    build: Builder,
    x: Value,
    margins: Margins,
    mode: PadMode = "constant",
    fill: Value | None = None,
) -> Value:
    """A margin may be computed, larger than its axis, or negative, which takes elements away.

    `fill` is the scalar of the mode `constant`, and is 0 by default.
    """
    added = {
        axis: (_at_least_zero(build, before), _at_least_zero(build, after))
        for axis, (before, after) in margins.items()
    }
    if mode == "constant":
        return _cropped(build, padded(build, x, added, fill), margins)
    x = _cropped(build, x, margins)
    added = {axis: pair for axis, pair in added.items() if pair != (0, 0)}
    if mode in _MIRRORS and all(_fits(x.shape[axis], pair) for axis, pair in added.items()):
        return pad_by_table(build, x, _table(build, x, added), mode)
    for axis, (before, after) in added.items():
        indices = _source_indices(build, mode, compose.size_of(build, x, axis), before, after)
        x = build(ops.Gather(axis), x, indices)
    return x


def padded(build: Builder, x: Value, margins: Margins, fill: Value | None = None) -> Value:
    """With a constant, for margins that are never negative."""
    if all(pair == (0, 0) for pair in margins.values()):
        return x
    return pad_by_table(build, x, _table(build, x, margins), "constant", fill)


def pad_by_table(
    build: Builder,
    x: Value,
    table: Value,
    mode: PadMode = "constant",
    fill: Value | None = None,
) -> Value:
    """One operator, for a constant or one reflection. No margin in [rank, 2] is negative."""
    if not x.rank:
        return x
    table = compose.int32(build, table)
    if mode != "constant":
        return build(ops.MirrorPad(_MIRRORS[mode]), x, table)
    if fill is None or fill.known == 0:
        return build(ops.Pad(), x, table)
    return build(ops.PadV2(), x, table, fill)


def fit_axis(build: Builder, x: Value, axis: int, length: int) -> Value:
    """Cut, or padded with zeros, at its end."""
    x = padded(build, x, {axis: (0, excess(build, length, compose.size_of(build, x, axis)))})
    return x if x.shape[axis] == length else crop_axes(build, x, {axis: (0, length)})


def spread_out(build: Builder, x: Value, axis: int, step: int) -> Value:
    """With step - 1 zeros after each element along the axis."""
    if step == 1:
        return x
    sizes = compose.sizes_of(build, x)
    lead = compose.size_product(build, sizes[: axis + 1])
    tail = compose.size_product(build, sizes[axis + 1 :])
    rows = padded(build, compose.reshape(build, x, [lead, 1, tail]), {1: (0, step - 1)})
    sizes[axis] = compose.size_product(build, [sizes[axis], step])
    return compose.reshape(build, rows, sizes)


def _table(build: Builder, x: Value, margins: Margins) -> Value:
    flat = compose.vector(build, [n for axis in range(x.rank) for n in margins.get(axis, (0, 0))])
    if flat.known is not None:
        return build.constant(flat.known.reshape(-1, 2))
    return compose.reshape(build, flat, [x.rank, 2])


def _at_least_zero(build: Builder, amount: Size) -> Size:
    return max(amount, 0) if isinstance(amount, int) else build(ops.Maximum(), amount, 0)


def _cropped(build: Builder, x: Value, margins: Margins) -> Value:
    """Without what the negative margins take away."""
    cuts: dict[int, slice] = {}
    for axis, (before, after) in margins.items():
        negated = -before if isinstance(before, int) else build(ops.Neg(), before)
        start = _at_least_zero(build, negated)
        if isinstance(after, int):
            cuts[axis] = slice(start, after if after < 0 else None)
        else:
            stop = build(ops.Add(), build(ops.Minimum(), after, 0), compose.size_of(build, x, axis))
            cuts[axis] = slice(start, stop)
    return compose.slice_axes(build, x, cuts)


def _fits(size: Dim, margin: tuple[Size, Size]) -> bool:
    """MIRROR_PAD reflects once, and does not check that this is enough."""
    return isinstance(size, int) and all(isinstance(n, int) and n < size for n in margin)


def _source_indices(build: Builder, mode: PadMode, size: Size, before: Size, after: Size) -> Value:
    """For each element of the padded axis, the one that it copies."""
    length, first = compose.scalar(build, size), compose.scalar(build, before)
    total = build(ops.Add(), build(ops.Add(), length, first), after)
    at = build(ops.Sub(), build(ops.Range(), 0, total, 1), first)
    last = build(ops.Sub(), length, 1)
    if mode == "edge":
        return build(ops.Minimum(), build(ops.Maximum(), at, 0), last)
    if mode == "wrap":
        return build(ops.FloorMod(), at, length)
    if mode == "reflect":
        period = turn = build(ops.Maximum(), build(ops.Mul(), last, 2), 1)
    else:
        period = build(ops.Mul(), length, 2)
        turn = build(ops.Sub(), period, 1)
    phase = build(ops.FloorMod(), at, period)
    return build(ops.Minimum(), phase, build(ops.Sub(), turn, phase))

"""Splits an output into slices of like scale, so that large values cannot hide the loss of small
ones. A slice is a mask over the channels."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Value
from compiler_core.quantize.spec import selects

# Channels are of different kinds if a gap of this ratio of power (10 dB) lies between them.
_GAP = 10.0
_KINDS, _SMALLEST_KIND = 4, 0.01
# With fewer values than this, a channel's deviation is a guess.
_FEWEST_VALUES = 8
# A few channels beside many are the tail of those, and may be near 0 by chance.
_FEW_CHANNELS, _MANY_CHANNELS = 8, 32
# A deviation below this share of a channel's size is float32's own noise.
_CONSTANT = 1e-4


@dataclass(frozen=True)
class Channels:
    axis: int | None
    means: Array
    deviations: Array
    # Channels that gaps in power set apart, as boxes are from scores.
    kinds: list[Array]
    # Channels whose deviations are within a factor of 2 of each other, the loudest first.
    octaves: list[Array]

    @staticmethod
    def of(value: Value, arrays: list[Array]) -> "Channels":
        axis = _channel_axis(value, arrays)
        count, total, power, zeros, improbable = np.zeros((5, 1))
        for array in arrays:
            rows = by_channel(array, axis)
            finite = np.isfinite(rows)
            known = np.where(finite, rows, 0)
            count = count + finite.sum(0)
            total = total + known.sum(0, float)
            power = power + np.square(known, dtype=float).sum(0)
            zeros = zeros + (rows == 0).sum(0)
            improbable = improbable + ((rows < 0) | (rows > 1)).sum(0)
        means, mean_squares = total / np.maximum(count, 1), power / np.maximum(count, 1)
        deviations = np.sqrt(np.maximum(mean_squares - means**2, 0))
        varies = (count >= _FEWEST_VALUES) & (deviations > _CONSTANT * np.sqrt(mean_squares))
        # A rare class or a feature that seldom fires is quiet, but has the unit of the others.
        is_rare = (zeros > count / 2) | (_holds_probabilities(value) & (improbable == 0))
        return Channels(
            axis, means, deviations, _kinds(power), _octaves(deviations, varies & ~is_rare)
        )

    def spell(self, mask: Array) -> str | None:
        """None for the whole output."""
        if mask.all():
            return None
        indices = np.flatnonzero(mask)
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        return (
            f"indices {', '.join(parts[:6])}{', …' if len(parts) > 6 else ''} of axis {self.axis}"
        )


def by_channel(array: Array, axis: int | None) -> Array:
    """[values, channels]"""
    if axis is None:
        return array.reshape(-1, 1)
    return np.moveaxis(array, axis, -1).reshape(-1 if array.size else 0, array.shape[axis])


def _kinds(power: Array) -> list[Array]:
    levels = np.sort(power[power > 0])[::-1]
    kinds, ceiling = list[Array](), np.inf
    for at in np.flatnonzero(levels[:-1] > _GAP * levels[1:]):
        # Among very many channels, a few are quiet by chance.
        if len(kinds) < _KINDS - 1 and len(levels) - 1 - at >= _SMALLEST_KIND * len(levels):
            kinds.append((power < ceiling) & (power >= levels[at]))
            ceiling = levels[at]
    return [*kinds, power < ceiling]


def _octaves(deviations: Array, counted: Array) -> list[Array]:
    if not counted.any():
        return []
    largest = deviations[counted].max()
    octaves = np.log2(largest / np.where(counted, deviations, largest)).astype(int)
    sizes = Counter(octaves[counted].tolist())
    joined = octaves.copy()
    for octave, size in sizes.items():
        neighbour = max(octave - 1, octave + 1, key=lambda other: sizes[other])
        if size < _FEW_CHANNELS and sizes[neighbour] >= _MANY_CHANNELS:
            joined[octaves == octave] = neighbour
    return [counted & (joined == octave) for octave in np.unique(joined[counted])]


def _holds_probabilities(output: Value) -> bool:
    pending, seen = [output], {output}
    for value in pending:
        if isinstance(value.op, ops.Logistic | ops.Softmax):
            return True
        if value.producer and selects(value.op):
            pending += [earlier for earlier in value.producer.inputs if earlier not in seen]
            seen.update(value.producer.inputs)
    return False


def _channel_axis(value: Value, arrays: list[Array]) -> int | None:
    """The axis along which an output may hold different kinds of thing."""
    shape = arrays[0].shape
    if not shape or len(shape) != value.rank:
        return None
    if isinstance(value.op, ops.Concat) and value.op.axis and len(shape) != 3:
        axis = value.op.axis
    elif len(shape) == 3:  # Anchors or frames by fields, in either order.
        axis = 1 if 1 < shape[1] < shape[2] else 2
    elif isinstance(value.op, ops.Transpose):
        axis = value.op.perm.index(len(shape) - 1)
    else:
        axis = len(shape) - 1
    return axis if isinstance(value.shape[axis], int) else None

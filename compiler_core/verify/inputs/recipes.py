"""The kinds of numbers that generated inputs hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from compiler_core.ir import Array
from compiler_core.verify.cases import Claim

Draw: TypeAlias = Callable[[Generator, Sequence[int]], Array]

# An axis of at least this length may be space or time, along which real data is smooth.
_SMOOTH_FROM = 16


@dataclass(frozen=True)
class Recipe:
    label: str
    floats: Draw
    # For integers that are neither quantized, masks nor indices; both ends included.
    integers: tuple[int, int]
    # Every float is over 0, which a loop on floats may need in order to end.
    is_positive: bool = False
    # Floats are in standard deviations, for an input that the model normalizes.
    is_centred: bool = False
    claim: Claim = Claim.USUAL


def _uniform(low: float, high: float) -> Draw:
    return lambda random, shape: random.uniform(low, high, shape)


def _patches(random: Generator, shape: Sequence[int]) -> Array:
    """In [-1, 1], with structure at every scale. White noise averages out in a trained network's
    first layers, and leaves many later channels silent."""
    total, weight = random.uniform(-1, 1, shape).astype(np.float32), 1.0
    if len(shape) < 3 or max(shape) < _SMOOTH_FROM:
        return total
    for side, share in ((3, 1.0), (8, 1.5), (24, 2.0)):
        steps = [side if size >= _SMOOTH_FROM else 1 for size in shape]
        coarse = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
        layer = random.uniform(-share, share, coarse).astype(np.float32)
        for axis, step in enumerate(steps):
            layer = layer.take(np.arange(shape[axis]) // step, axis)
        total += layer
        weight += share
    return np.asarray(np.clip(total * (2.5 / weight), -1, 1))


def _fractions(random: Generator, shape: Sequence[int]) -> Array:
    return np.asarray(0.505 + 0.495 * _patches(random, shape))


def _pixels(random: Generator, shape: Sequence[int]) -> Array:
    """Whole numbers, with black and white areas: exact zeros, and ties."""
    return np.asarray(np.clip(np.rint(128 + 150 * _patches(random, shape)), 0, 255))


def _magnitudes(least: float, most: float) -> Draw:
    """Of both signs, and of a size that changes area by area."""

    def draw(random: Generator, shape: Sequence[int]) -> Array:
        signed, share = _patches(random, shape), (_patches(random, shape) + 1) / 2
        return np.asarray(signed * least * (most / least) ** share)

    return draw


def _round_numbers(lowest: int) -> Draw:
    def draw(random: Generator, shape: Sequence[int]) -> Array:
        step = random.choice([0.1, 0.5, 1], shape)
        numbers = random.integers(lowest, 8, shape) * step * (random.random(shape) < 0.8)
        for axis, size in enumerate(shape):
            if size > 2:  # Such as padding, silence, or a node without edges.
                np.moveaxis(numbers, axis, 0)[random.integers(size)] = 0
        return np.asarray(numbers + 0.0)

    return draw


def _timestamps(random: Generator, shape: Sequence[int]) -> Array:
    return np.asarray(1.7e9 + random.uniform(0, 100, shape))


def near(thresholds: Sequence[float]) -> Recipe:
    """On and around the numbers that the graph compares with."""

    def draw(random: Generator, shape: Sequence[int]) -> Array:
        centres = random.choice(thresholds, shape)
        offsets = random.choice([-1, -0.01, 0, 0.01, 1], shape)
        return np.asarray(centres + offsets * np.maximum(np.abs(centres), 1))

    bounds = int(min(thresholds)) - 1, int(max(thresholds)) + 1
    return Recipe("numbers at the graph's thresholds", draw, bounds)


CENTRED = Recipe("uniform in [-2, 2]", _uniform(-2, 2), (0, 9), is_centred=True)
FRACTIONS = Recipe("fractions", _fractions, (0, 1), is_positive=True)
LARGE = Recipe("both signs, from 0.3 to 100", _magnitudes(0.3, 100), (-9, 9), is_centred=True)
# In its place for a model with clamps: only a value that passes a bound tests it.
LARGER = Recipe("both signs, from 1 to 10,000", _magnitudes(1, 1e4), (-9, 9), is_centred=True)

# Every model gets these.
FIRST = (
    CENTRED,
    FRACTIONS,
    Recipe("pixel values", _pixels, (0, 255)),
    LARGE,
)
# And these as far as the effort allows, or while evidence is missing.
FURTHER = (
    Recipe("round numbers and zeros", _round_numbers(-8), (-3, 3)),
    Recipe("uniform in [-10, 10]", _uniform(-10, 10), (-1000, 1000), is_centred=True),
    Recipe("uniform in [0.5, 1]", _uniform(0.5, 1), (1, 3), is_positive=True),
    Recipe("uniform in [-0.1, 0.1]", _uniform(-0.1, 0.1), (0, 0)),
    Recipe("uniform in [-10, 0]", _uniform(-10, 0), (-9, -1)),
    Recipe("round numbers from 0 up", _round_numbers(0), (0, 3)),
    Recipe("uniform in [-1000, 1000]", _uniform(-1000, 1000), (-9, 9)),
    Recipe("zeros", _uniform(0, 0), (0, 0)),
    Recipe("uniform in [1, 30]", _uniform(1, 30), (1, 30), is_positive=True),
    Recipe("uniform in [0, 0.5]", _uniform(0.01, 0.5), (1, 1), is_positive=True),
)
# For 64-bit inputs only: seconds as floats, and milliseconds as integers.
TIMESTAMPS = Recipe(
    "timestamps", _timestamps, (1_700_000_000_000, 1_700_000_100_000), claim=Claim.NEEDS_64_BITS
)

"""Whether a fault matters: a wide search for an input on which it changes an output.

It shares no code with verification. It starts from inputs that are known to be valid, and compares
the faulty file with the right one, by the scoreboard's rule.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.random import Generator

Inputs = dict[str, np.ndarray]

TOLERANCE = 1e-3
_SCALES = (0.01, 0.1, 0.5, 1, 2, 4, 10, 50, 255, 1000)


def wide_inputs(
    valid: Callable[[int], Inputs], pictures: list[np.ndarray], count: int
) -> Iterator[Inputs]:
    """`valid(seed)` decides the sizes and the integers; the floats are varied here."""
    random = np.random.default_rng(count)
    for seed in range(count):
        inputs = valid(seed)
        yield {
            name: x
            if seed < 8 or x.dtype.kind != "f" or name == "mask"
            else np.asarray(_floats(x, pictures, random), x.dtype)
            for name, x in inputs.items()
        }


def _floats(x: np.ndarray, pictures: list[np.ndarray], random: Generator) -> np.ndarray:
    scale, noise = random.choice(_SCALES), random.normal(size=x.shape)
    if x.ndim == 4 and pictures and random.random() < 0.5:
        picture = _fitted(pictures[random.integers(len(pictures))], x.shape)
        return (picture, picture * 255, picture * 2 - 1, (picture - 0.45) / 0.22)[
            random.integers(4)
        ]
    options = (
        lambda: x * random.uniform(0.2, 3) + noise * x.std() * random.random(),
        lambda: noise * scale,
        lambda: random.uniform(0, scale, x.shape),
        lambda: noise * scale * (random.random(x.shape) < 0.2),
        lambda: (noise / 4 + random.normal()) * scale,
        lambda: np.rint(noise * 3),
    )
    return options[random.integers(len(options))]()


def _fitted(picture: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    channels_first = shape[1] < shape[3]
    height, width, depth = (*shape[2:], shape[1]) if channels_first else shape[1:]
    rows, columns = (np.arange(size) * len(picture) // size for size in (height, width))
    fitted = picture[rows][:, columns][..., np.arange(depth) % 3]
    return np.broadcast_to(fitted.transpose(2, 0, 1) if channels_first else fitted, shape)


class Search:
    def __init__(self, right: Path, inputs: list[Inputs]) -> None:
        self._inputs, self._right = inputs, _caller(right)
        self._expected: dict[int, Inputs] = {}

    def first_difference(self, faulty: Path) -> int | None:
        """The number of the first input that shows the fault. Raises if the file does not run."""
        call = _caller(faulty)
        for index, inputs in enumerate(self._inputs):
            if index not in self._expected:
                self._expected[index] = self._right(**inputs)
            actual = call(**inputs)
            if any(_differs(actual[name], y) for name, y in self._expected[index].items()):
                return index
        return None


def _caller(path: Path) -> Any:
    interpreter = Interpreter(str(path), num_threads=1)
    return interpreter.get_signature_runner(next(iter(interpreter.get_signature_list())))


def _differs(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return not np.array_equal(actual, expected)
    if not expected.size or not (np.abs(expected) < 1e30).all():
        return False  # Outside the model's domain.
    return not np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max() + 1e-7

"""Whether an output is a choice among classes. Only evidence makes it one, since a classifier is
spared the floor on its signal-to-noise ratio."""

import math
from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Value

# Scores that no softmax marks count as classes only if there are this many.
_MANY_CLASSES = 10
# If one class wins more often, a model that ignores its input would agree.
_MOST_WINS_OF_PROBABILITIES, _MOST_WINS_OF_SCORES = 0.7, 0.5
# The most by which the deviations of one classifier's scores differ.
_LIKE_SPREAD = 6
_FEW_SAMPLES = 16
# Each score must vary by a step of int8's, or the shared scale would flatten it.
_STEPS = 255
# How much further the best score must lie from the median one than the worst does.
_STANDS_OUT = 1.5
# A usual lead of the best score over the next, as a share of the scores' size, that rounding keeps.
_CLEAR_LEAD = 0.15


@dataclass(frozen=True)
class Evidence:
    # The choice is all that matters.
    is_classifier: bool = False
    # It may be a classifier or a regression, so the choice and the values must both be kept.
    may_choose: bool = False
    # Its entries can be compared with each other, so a choice is defined.
    is_comparable: bool = False


def weigh_evidence(value: Value, arrays: list[Array]) -> Evidence:
    """From the graph, and from the float model's results on typical samples."""
    shape = arrays[0].shape
    classes = math.prod(shape[1:])
    # [batch, n, 1] is a score for each anchor or frame, and no choice among them.
    is_vector = shape[-1:] == (classes,) or shape[1:] == (classes, 1, 1)
    if classes < 2 or not is_vector or any(a.shape[1:] != shape[1:] for a in arrays):
        return Evidence()
    rows = np.concatenate([array.reshape(-1, classes) for array in arrays]).astype(float)
    if not len(rows):
        return Evidence()
    most_wins = np.bincount(rows.argmax(1)).max() / len(rows)
    while value.producer and isinstance(value.op, ops.Reshaping | ops.Quantize | ops.Dequantize):
        value = value.producer.inputs[0]
    if isinstance(value.op, ops.Softmax | ops.LogSoftmax) or _are_probabilities(rows):
        return Evidence(bool(most_wins <= _MOST_WINS_OF_PROBABILITIES), True, True)
    rows = rows[:, np.isfinite(rows).all(0)]  # A class may be masked.
    if rows.shape[1] < 2:
        return Evidence()
    # A sigmoid's scores share one unit, however rare some of the classes are.
    are_labels = isinstance(value.op, ops.Logistic) and _winner_is_usually_off(rows)
    if not (are_labels or _are_alike(rows)):
        return Evidence()
    if classes < _MANY_CLASSES or most_wins > _MOST_WINS_OF_SCORES:
        return Evidence(is_comparable=True)
    # Amounts such as counts are skewed as logits are, but never negative.
    are_logits = bool((rows < 0).any()) and _winner_stands_out(rows)
    is_classifier = are_labels or are_logits
    return Evidence(is_classifier, is_classifier or _winner_leads(rows), True)


def _are_probabilities(rows: Array) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=1e-3))


def _are_alike(rows: Array) -> bool:
    spreads = np.sort(rows.std(0))
    # Among hundreds of classes, a few were never trained, such as a background.
    odd = len(spreads) // 100
    least, most = spreads[odd], spreads[-1 - odd]
    # A class that has won among few samples seems to vary far more than one that has not.
    like = _LIKE_SPREAD * (1 + _FEW_SAMPLES / len(rows))
    return bool(most <= like * least and np.ptp(rows) <= _STEPS * least)


def _winner_stands_out(rows: Array) -> bool:
    """Training pushes one score far above the rest, where a regression strays both ways."""
    worst, middle, best = np.quantile(rows, [0, 0.5, 1], axis=1)
    return bool(np.mean(best - middle) > _STANDS_OUT * np.mean(middle - worst))


def _winner_is_usually_off(rows: Array) -> bool:
    """Whether a winning score is mostly less than a quarter as high on the other samples."""
    usual = np.median(rows, 0)[rows.argmax(1)]
    return bool(np.median(rows.max(1) - 4 * usual) > 0)


def _winner_leads(rows: Array) -> bool:
    second, best = np.sort(rows, 1)[:, -2:].T
    return bool(np.median(best - second) > _CLEAR_LEAD * np.sqrt(np.square(rows).mean()))

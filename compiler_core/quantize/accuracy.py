"""How far an output is from the float model's, and whether that is within the budget."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Value
from compiler_core.quantize.settings import QuantizationSettings

DEFAULT_SNR_DB = 20.0
# The search aims this far above the SNR floor, and at this share of the allowed disagreement.
_AIM_DB, _AIM_DISAGREEMENT = 6.0, 0.2
# Channels are of different kinds if a gap of this ratio of power (10 dB) lies between them.
_GAP = 10.0
_BANDS, _SMALLEST_BAND = 4, 0.01
# Scores that no softmax marks count as classes only if there are this many.
_MANY_CLASSES = 10
_RUNNERS_UP = 4
_BEST_DB = 200.0


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return _BEST_DB
    ratio = signal / noise
    return float(np.clip(10 * math.log10(ratio), -_BEST_DB, _BEST_DB)) if ratio > 0 else -_BEST_DB


@dataclass(frozen=True)
class Score:
    """One output, on some samples. A figure that does not apply is None."""

    snr_db: float | None = None
    # The channels that fare worst, if some are much quieter than others.
    worst_slice: str | None = None
    worst_snr_db: float | None = None
    agreement: float | None = None
    # The agreement to expect on many samples: steadier than the count on a few.
    expected_agreement: float | None = None
    decisions: int = 0
    # A classifier's usual error, as a share of the signal. No one sample can dominate it.
    usual_error: float | None = None

    @property
    def noise(self) -> float:
        """As a share of the signal. It adds up over independent causes."""
        if self.usual_error is not None:
            return self.usual_error**2
        if self.worst_snr_db is not None:
            return float(10 ** (-self.worst_snr_db / 10))
        return 1 - (1.0 if self.agreement is None else self.agreement)


class Output:
    """One output's float results, and the floors that apply to it."""

    def __init__(
        self,
        signature: str,
        name: str,
        value: Value,
        expected: dict[int, Array],
        settings: QuantizationSettings,
        typical: bool,
    ) -> None:
        self.signature, self.name, self._expected = signature, name, expected
        arrays = list(expected.values())
        self._is_real = arrays[0].dtype.kind == "f"
        self._axis = _channel_axis(value, arrays)
        self._bands = self._find_bands(arrays) if self._is_real else []
        # On made-up inputs, the choice of a class says nothing.
        self.is_classifier = self._is_real and typical and _is_classifier(value, arrays)
        if self.is_classifier:
            self._bands = self._bands[:0]
        default = 0.0 if self.is_classifier else DEFAULT_SNR_DB
        snr = default if settings.min_snr_db is None else settings.min_snr_db
        self.min_snr_db = snr if self._is_real else 0.0
        chooses = self.is_classifier or not self._is_real
        self.min_agreement = settings.min_top1_agreement if chooses else 0.0

    def score(self, actual: dict[int, Array]) -> Score:
        pairs = [(self._expected[index], array) for index, array in actual.items()]
        if not self._is_real:
            same = [
                a.shape == b.shape and np.mean(a == b) if a.size else not b.size for a, b in pairs
            ]
            share = float(np.mean(same))
            return Score(agreement=share, expected_agreement=share, decisions=len(pairs))
        signal, noise = np.sum([self._powers(*pair) for pair in pairs], 0)
        whole = decibels(signal.sum(), noise.sum())
        slices = [
            (decibels(signal[band].sum(), noise[band].sum()), _spell(band, self._axis))
            for band in self._bands
            if signal[band].any()
        ]
        worst, label = min(slices) if len(self._bands) > 1 and slices else (whole, None)
        if not self.is_classifier:
            return Score(whole, label, min(worst, whole))
        want, got = (_rows(side) for side in zip(*pairs, strict=True))
        agreement = float(np.mean(want.argmax(1) == got.argmax(1)))
        with np.errstate(all="ignore"):
            errors = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
        usual, expected = float(np.fmin(errors, 1).mean()), _expected_agreement(want, got)
        return Score(whole, None, whole, agreement, expected, len(want), usual)

    def shortfall(self, score: Score) -> str | None:
        """Why the score is below the floor, if it is."""
        if self.min_snr_db and (snr := score.worst_snr_db or 0) < self.min_snr_db:
            where = f" in {score.worst_slice}" if score.worst_slice else ""
            return (
                f"the output {self.name!r} has a signal-to-noise ratio of {snr:.1f} dB{where}, "
                f"below the floor of {self.min_snr_db:g} dB"
            )
        floor = self.min_agreement
        if score.agreement is None or score.agreement >= floor:
            return None
        # One standard error is put down to chance, unless the margins say that it is none.
        allowance = math.sqrt(floor * (1 - floor) / score.decisions)
        if score.agreement >= floor - allowance and (score.expected_agreement or 0) >= floor:
            return None
        return (
            f"the output {self.name!r} agrees with the float model on {score.agreement:.3f} of "
            f"{score.decisions} samples, below the floor of {floor:g}"
        )

    def is_comfortable(self, score: Score) -> bool:
        """Whether the score is so far above the floor that lifting more is not worth its cost."""
        if self.min_snr_db and (score.worst_snr_db or 0) < self.min_snr_db + _AIM_DB:
            return False
        aim = 1 - (1 - self.min_agreement) * _AIM_DISAGREEMENT
        return not self.min_agreement or (score.expected_agreement or 0) >= aim

    def to_json(self, score: Score) -> dict[str, Any]:
        def rounded(number: float | None, digits: int) -> float | None:
            return None if number is None else round(number, digits)

        return {
            "signature": self.signature,
            "name": self.name,
            "snr_db": rounded(score.snr_db, 1),
            "worst_slice": score.worst_slice,
            "worst_slice_snr_db": rounded(score.worst_snr_db, 1),
            "top1_agreement": rounded(score.agreement, 4),
            "min_snr_db": self.min_snr_db or None,
            "min_top1_agreement": self.min_agreement or None,
            "within_budget": self.shortfall(score) is None,
        }

    def _powers(self, expected: Array, actual: Array) -> tuple[Array, Array]:
        """Of the signal and of the error, by channel. A result of the wrong shape is all error."""
        if expected.shape != actual.shape:
            lost = self._by_channel(expected)
            return lost, lost + self._by_channel(actual)
        known = np.isfinite(expected)
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.where(known, actual - expected, 0), nan=np.inf)
        return self._by_channel(expected), self._by_channel(errors, 1e38)

    def _by_channel(self, array: Array, infinity: float = 0) -> Array:
        squares = np.square(np.where(np.isfinite(array), array, infinity), dtype=float)
        others = tuple(axis for axis in range(array.ndim) if axis != self._axis)
        return np.atleast_1d(squares.sum(others))

    def _find_bands(self, arrays: list[Array]) -> list[Array]:
        """Channels of like level, so that loud ones cannot hide what happens to quiet ones."""
        power = np.sum([self._by_channel(array) for array in arrays], 0)
        levels = np.sort(power[power > 0])[::-1]
        bands, ceiling = list[Array](), np.inf
        for at in np.flatnonzero(levels[:-1] > _GAP * levels[1:]):
            # Among very many channels, a few are quiet by chance.
            if len(bands) < _BANDS - 1 and len(levels) - 1 - at >= _SMALLEST_BAND * len(levels):
                bands.append((power < ceiling) & (power >= levels[at]))
                ceiling = levels[at]
        return [*bands, power < ceiling]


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


def _is_classifier(value: Value, arrays: list[Array]) -> bool:
    """One vector of scores for each example, whose best entry depends on the example."""
    shape = arrays[0].shape
    classes = math.prod(shape[1:])
    # [batch, n, 1] is a score for each anchor or frame, and no choice among them.
    is_vector = shape[-1:] == (classes,) or shape[1:] == (classes, 1, 1)
    if classes < 2 or not is_vector or any(a.shape[1:] != shape[1:] for a in arrays):
        return False
    while value.producer and isinstance(value.op, ops.Reshaping | ops.Quantize | ops.Dequantize):
        value = value.producer.inputs[0]
    winners = Counter(_rows(arrays).argmax(1).tolist())
    if isinstance(value.op, ops.Softmax | ops.LogSoftmax):
        # If one class nearly always wins, a model that ignores its input would agree.
        return max(winners.values()) <= 0.7 * winners.total()
    return classes >= _MANY_CLASSES and max(winners.values()) <= 0.5 * winners.total()


def _rows(arrays: Any) -> Array:
    return np.concatenate([array.reshape(len(array), -1) for array in arrays])


def _expected_agreement(want: Array, got: Array) -> float:
    """Try the errors of the closest calls on the margins of every sample."""
    ranking = np.argsort(-want, 1)[:, : _RUNNERS_UP + 1]
    before, after = (np.take_along_axis(side, ranking, 1) for side in (want, got))
    margins = before[:, :1] - before[:, 1:]
    errors = after[:, :1] - after[:, 1:] - margins
    closest = errors[np.argsort(margins[:, 0])[: min(max(8, len(want) // 2), 64)]]
    kept = (margins[:, None] + closest > 0).all(2).mean()
    # A class from outside the float model's best few, which the margins above know nothing of.
    strays = np.mean((ranking != got.argmax(1)[:, None]).all(1))
    return float(kept * (1 - strays))


def _spell(band: Array, axis: int | None) -> str:
    indices = np.flatnonzero(band)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"indices {', '.join(parts[:6])}{', …' if len(parts) > 6 else ''} of axis {axis}"

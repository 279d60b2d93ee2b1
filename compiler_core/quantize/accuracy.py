"""How far an output is from the float model's, and whether that is within the budget."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler_core.ir import Array, Value
from compiler_core.quantize.channels import Channels, by_channel
from compiler_core.quantize.classifiers import Evidence, weigh_evidence
from compiler_core.reporting.quantization import OutputAccuracy
from compiler_core.settings.quantization import QuantizationSettings

DEFAULT_SNR_DB = 20.0
# A single int4 layer has about 22 dB, and the noise of layers adds up.
_INT4_SNR_DB = 12.0
# The search aims this far above the SNR floor, and at this share of the allowed disagreement.
_AIM_DB, _AIM_DISAGREEMENT = 6.0, 0.2
# Values are lost if their error is more than half of what they vary by, whatever their mean.
_LEAST_VARIATION_DB = 6.0
# Some of an output's values always fare worse than the whole, so their floor is this much lower.
_OCTAVE_MARGIN_DB = 5.0
# An output with more channels is an embedding or the like, whose quiet channels matter less.
_MOST_NAMED_VALUES = 64
_DEFAULT_AGREEMENT = QuantizationSettings().min_top1_agreement
_RUNNERS_UP = 4
_TENTH = 10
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
    # The worst of the finer slices, whose channels vary by like amounts.
    octave: str | None = None
    octave_snr_db: float | None = None
    # The same, with each channel's mean left out of the signal.
    flattest_octave: str | None = None
    variation_snr_db: float | None = None
    agreement: float | None = None
    # The agreement to expect on many samples: steadier than the count on a few.
    expected_agreement: float | None = None
    decisions: int = 0
    # A classifier's usual error, as a share of the signal. No one sample can dominate it.
    usual_error: float | None = None

    @property
    def least_snr_db(self) -> float:
        return min((s for s in (self.worst_snr_db, self.octave_snr_db) if s is not None), default=0)

    @property
    def noise(self) -> float:
        """As a share of the signal. It adds up over independent causes."""
        if self.usual_error is not None:
            return self.usual_error**2
        if self.worst_snr_db is not None:
            snr = self.worst_snr_db  # The others are shifted, so that the floors coincide.
            if self.octave_snr_db is not None:
                snr = min(snr, self.octave_snr_db + _OCTAVE_MARGIN_DB)
            if self.variation_snr_db is not None:
                snr = min(snr, self.variation_snr_db + DEFAULT_SNR_DB - _LEAST_VARIATION_DB)
            return float(10 ** (-snr / 10))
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
        self.signature, self.name, self.expected = signature, name, expected
        arrays = list(expected.values())
        self._is_real = arrays[0].dtype.kind == "f"
        # On made-up inputs, neither the choice of a class nor a small variation says anything.
        evidence = weigh_evidence(value, arrays) if self._is_real and typical else Evidence()
        self.is_classifier = evidence.is_classifier
        judges_slices = self._is_real and not self.is_classifier
        self.channels = Channels.of(value, arrays) if judges_slices else None
        usual = _INT4_SNR_DB if settings.mode == "int4" else DEFAULT_SNR_DB
        default = 0.0 if self.is_classifier else usual
        snr = default if settings.min_snr_db is None else settings.min_snr_db
        self.min_snr_db = snr if self._is_real else 0.0
        self._min_variation_db = min(self.min_snr_db, _LEAST_VARIATION_DB) if typical else 0
        is_narrow = self.channels is not None and len(self.channels.means) <= _MOST_NAMED_VALUES
        self._min_octave_db = max(0, self.min_snr_db - _OCTAVE_MARGIN_DB) if is_narrow else 0
        # Whoever raises the floor on agreement says that the model chooses.
        is_raised = settings.min_top1_agreement > _DEFAULT_AGREEMENT
        self._chooses = evidence.may_choose or (is_raised and evidence.is_comparable)
        has_floor = self._chooses or not self._is_real
        self.min_agreement = settings.min_top1_agreement if has_floor else 0.0

    def score(self, actual: dict[int, Array]) -> Score:
        pairs = [(self.expected[index], array) for index, array in actual.items()]
        if not self._is_real:
            share = _share_equal(pairs)
            return Score(agreement=share, expected_agreement=share, decisions=len(pairs))
        score = self._ratios(pairs)
        if not self._chooses:
            return score
        want, got = (_rows(side) for side in zip(*pairs, strict=True))
        agrees = (want.argmax(1) == got.argmax(1)) & (np.isnan(want) == np.isnan(got)).all(1)
        with np.errstate(all="ignore"):
            errors = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
        return replace(
            score,
            agreement=float(agrees.mean()),
            expected_agreement=_expected_agreement(want, got),
            decisions=len(want),
            usual_error=float(np.fmin(errors, 1).mean()) if self.is_classifier else None,
        )

    def uneven_shares(self) -> dict[int, float] | None:
        """Each sample's share of the signal, if a tenth of them hold most of it."""
        if not self._is_real or self.is_classifier or len(self.expected) < _TENTH:
            return None
        powers = {index: float(_power(x.ravel())) for index, x in self.expected.items()}
        total, loudest = sum(powers.values()), sorted(powers.values())[-len(powers) // _TENTH :]
        is_uneven = sum(loudest) > total / 2
        return {index: power / total for index, power in powers.items()} if is_uneven else None

    def shortfall(self, score: Score) -> str | None:
        """Why the score is below the floor, if it is."""
        for where, snr, floor in (
            (score.worst_slice, score.worst_snr_db, self.min_snr_db),
            (score.octave, score.octave_snr_db, self._min_octave_db),
        ):
            if floor and snr is not None and snr < floor:
                return (
                    f"the output {self.name!r} has a signal-to-noise ratio of {snr:.1f} dB"
                    f"{f' in {where}' if where else ''}, below the floor of {floor:g} dB"
                )
        if self._is_flattened(score):
            where = f" in {score.flattest_octave}" if score.flattest_octave else ""
            return (
                f"the output {self.name!r} varies by only {score.variation_snr_db:.1f} dB more "
                f"than its error{where}, below the floor of {self._min_variation_db:g} dB"
            )
        if score.agreement is not None and score.agreement < self.min_agreement:
            return (
                f"the output {self.name!r} agrees with the float model on {score.agreement:.3f} of "
                f"{score.decisions} samples, below the floor of {self.min_agreement:g}"
            )
        return None

    def is_comfortable(self, score: Score) -> bool:
        """Whether the score meets the aim."""
        if self.min_snr_db and score.least_snr_db < self.min_snr_db + _AIM_DB:
            return False
        if self._is_flattened(score, _AIM_DB):
            return False
        if self._is_real and not self.is_classifier:
            return True
        aim = 1 - (1 - self.min_agreement) * _AIM_DISAGREEMENT
        return not self.min_agreement or (score.expected_agreement or 0) >= aim

    def describe(self, score: Score) -> OutputAccuracy:
        def rounded(number: float | None, digits: int) -> float | None:
            return None if number is None else round(number, digits)

        return OutputAccuracy(
            signature=self.signature,
            name=self.name,
            snr_db=rounded(score.snr_db, 1),
            worst_slice=score.worst_slice,
            worst_slice_snr_db=rounded(score.worst_snr_db, 1),
            worst_octave_snr_db=rounded(score.octave_snr_db, 1),
            variation_snr_db=rounded(score.variation_snr_db, 1),
            top1_agreement=rounded(score.agreement, 4),
            min_snr_db=self.min_snr_db or None,
            min_top1_agreement=self.min_agreement or None,
            within_budget=self.shortfall(score) is None,
        )

    def _is_flattened(self, score: Score, margin_db: float = 0) -> bool:
        snr = score.variation_snr_db
        return snr is not None and snr < self._min_variation_db + margin_db

    def _ratios(self, pairs: list[tuple[Array, Array]]) -> Score:
        signal, variation, noise = np.sum([self._powers(*pair) for pair in pairs], 0)
        whole = decibels(signal.sum(), noise.sum())
        channels = self.channels
        if channels is None:
            return Score(whole, None, whole)

        def worst(power: Array, slices: list[Array]) -> tuple[str | None, float | None]:
            ratios = [
                (decibels(power[s].sum(), noise[s].sum()), s) for s in slices if power[s].any()
            ]
            if not ratios:
                return None, None
            ratio, mask = min(ratios, key=lambda pair: pair[0])
            return channels.spell(mask), ratio

        label, ratio = worst(signal, channels.kinds)
        if ratio is None or ratio > whole:
            label, ratio = None, whole
        varying = channels.octaves if self._min_variation_db else []
        octave = worst(signal, channels.octaves if self._min_octave_db else varying)
        return Score(whole, label, ratio, *octave, *worst(variation, varying))

    def _powers(self, expected: Array, actual: Array) -> tuple[Array, Array, Array]:
        """By channel: of the signal, of the signal about its mean, and of the error."""
        axis, means = (self.channels.axis, self.channels.means) if self.channels else (None, 0)
        want, got = by_channel(expected, axis), by_channel(actual, axis)
        signal, variation = _power(want), _power(want - means)
        if expected.shape != actual.shape:  # All of it is error.
            return signal, variation, signal + _power(got)
        with np.errstate(all="ignore"):
            errors = np.where(np.isfinite(want), got - want, 0)
        return signal, variation, _power(errors, infinity=1e38)


def _power(rows: Array, infinity: float = 0) -> Array:
    finite = np.where(np.isfinite(rows), rows, np.float32(infinity))
    return np.asarray(np.square(finite, dtype=float).sum(0))


def _share_equal(pairs: list[tuple[Array, Array]]) -> float:
    """Of all elements, so that short results do not outvote long ones."""
    equal = sum(int(np.sum(want == got)) for want, got in pairs if want.shape == got.shape)
    total = sum(max(want.size, got.size) for want, got in pairs)
    return equal / total if total else 1.0


def _rows(arrays: Any) -> Array:
    return np.concatenate([array.reshape(len(array), -1) for array in arrays])


def _expected_agreement(want: Array, got: Array) -> float:
    """Try the errors of the closest calls on the margins of every sample."""
    ranking = np.argsort(-want, 1)[:, : _RUNNERS_UP + 1]
    before, after = (np.take_along_axis(side, ranking, 1) for side in (want, got))
    before, after = (np.clip(side, -1e30, 1e30) for side in (before, after))  # Masked classes.
    margins = before[:, :1] - before[:, 1:]
    errors = after[:, :1] - after[:, 1:] - margins
    closest = errors[np.argsort(margins[:, 0])[: min(max(8, len(want) // 2), 64)]]
    kept = (margins[:, None] + closest > 0).all(2).mean()
    # A class from outside the float model's best few, which the margins above know nothing of.
    strays = np.mean((ranking != got.argmax(1)[:, None]).all(1))
    return float(kept * (1 - strays))

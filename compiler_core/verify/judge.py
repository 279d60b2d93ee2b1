"""Judges an artifact in one trial."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from compiler_core.ir import Array, Value
from compiler_core.verify.cases import Mismatch, Tensor, Trial, keys, name_of, read
from compiler_core.verify.compare import TOLERANCE, spread
from compiler_core.verify.domain import undefined_values, watched_values
from compiler_core.verify.pair import Differences, Pair
from compiler_core.verify.running import CannotRun, Run, Tensors

# Ranges of factors for the inputs. The last two push every tie to each of its sides.
_DOWN, _UP = 1 - 2.0**-22, 1 + 2.0**-22
_JITTERS = [*[(_DOWN, _UP)] * 3, (_DOWN, _DOWN), (_UP, _UP)]
# What one operator's rounding can explain, as a share of its result's peak.
_STEP_ERROR = 1e-4
_MAX_STEPS = 4000


class Excuse(StrEnum):
    """Why a difference proves nothing, either way."""

    UNDEFINED = "it leads to NaN, or out of range, inside the source"
    INFINITE = "it leads to an infinity, which LiteRT clamps"
    NOISY = "the source's own results swing with the last bit of its input"
    MAGNIFIED = "each step agrees, but the model magnifies their rounding"


@dataclass
class Agreement:
    # The largest error of each tensor that agreed, as a share of its peak.
    errors: dict[Tensor, float]
    excused: dict[Tensor, Excuse]
    had_ties: bool


def judge(pair: Pair, trial: Trial) -> Agreement:
    """Raises Mismatch, unless something explains each difference."""
    return _Inquiry(pair, trial).conclude()


class _Inquiry:
    """Looks for an innocent cause of each difference in one trial. Each stage explains what it
    can, and the next runs only while a difference is left."""

    def __init__(self, pair: Pair, trial: Trial) -> None:
        self.pair, self.trial, self.case, self.inner = (
            pair,
            trial,
            trial.case,
            pair.inner_for(trial),
        )
        self.expected, self.actual = pair.results(trial)
        self.differences = pair.differences(self.expected, self.actual, self.inner)
        # Our values that the source is handed, once ties have been cut.
        self.overrides: Tensors = {}
        self.excused: dict[Tensor, Excuse] = {}
        self.undefined: set[Value] = set()

    @property
    def faults(self) -> dict[Tensor, str]:
        return {t: fault for t, fault in _faults(self.differences).items() if t not in self.excused}

    def conclude(self) -> Agreement:
        stages = (
            self._leave_out_random_tensors,
            self._excuse_undefined_results,
            self._cut_at_ties,
            self._allow_the_sources_own_noise,
            self._excuse_magnified_rounding,
        )
        for stage in stages:
            if self.faults:
                stage()
        for tensor, fault in self.faults.items():
            raise Mismatch(self.pair.key, self.trial, name_of(tensor), fault, self.pair.context)
        errors = {t: d.error for t, d in self.differences.items() if t not in self.excused}
        return Agreement(errors, self.excused, had_ties=bool(self.overrides))

    def _leave_out_random_tensors(self) -> None:
        pair = self.pair
        again = pair.run_source(self.trial, self.inner)
        pair.random.update(_faults(pair.differences(self.expected, again, self.inner)))
        self.differences = pair.differences(self.expected, self.actual, self.inner)

    def _excuse_undefined_results(self) -> None:
        """Only what is computed from the undefined tensor is excused, and only for inputs that we
        made up."""
        pair, nodes = self.pair, self.pair.probes.nodes
        if not self.case.is_generated:
            return
        inputs = {value: name for name, value in pair.signature.input_values.items()}
        watched = watched_values(nodes)
        tapped = [value for value in watched if value.producer and value.source]
        try:
            runs = pair.run_source(self.trial, tapped) if watched else []
        except CannotRun:
            return
        for run, call in zip(runs, self.case.calls, strict=False):
            seen = {value: call[name] for value, name in inputs.items() if value.dtype.is_float}
            seen |= {value: read(run, value) for value in tapped}
            self.undefined |= undefined_values(nodes, seen)
        if self.undefined and len(self.case.calls) > 1:  # State carries it to any later result.
            self.undefined |= {y for node in nodes for y in node.outputs}
        for tensor in self.faults:
            if pair.value_of(tensor) in self.undefined:
                self.excused[tensor] = Excuse.UNDEFINED
            elif self._differs_only_at_infinities(tensor):
                self.excused[tensor] = Excuse.INFINITE

    def _differs_only_at_infinities(self, tensor: Tensor) -> bool:
        for wanted, got in zip(self.expected, self.actual, strict=True):
            theirs, ours = read(wanted, tensor), read(got, tensor)
            if theirs.dtype.kind != "f" or (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
                return False
            is_clamped = np.isinf(theirs) & (np.sign(theirs) == np.sign(ours))
            if self.pair.compare(tensor, theirs, np.where(is_clamped, theirs, ours)).fault:
                return False
        return True

    def _cut_at_ties(self) -> None:
        """A last bit may flip an argmax. Handed our values before each such operator, the source
        must agree from one to the next."""
        if not (cuts := [cut for cut in self.pair.probes.cuts if cut not in self.undefined]):
            return
        inner = list(dict.fromkeys([*cuts, *self.inner]))
        if runs := self._run_with_our_values(cuts, inner):
            self.expected, self.actual, self.overrides = runs
            self.inner = inner
            self.differences = self.pair.differences(self.expected, self.actual, inner)

    def _allow_the_sources_own_noise(self) -> None:
        """The source's results move when its inputs change in the last bits; ours may as well."""
        doubted = self.faults
        noise = []
        for runs in self._noise(self.inner, self.overrides):
            noise.append(runs)
            self.differences = self.pair.differences(self.expected, self.actual, self.inner, noise)
            if not self.faults:
                break
        for tensor in doubted.keys() - self.faults.keys():
            if self.differences[tensor].error > TOLERANCE:
                self.excused[tensor] = Excuse.NOISY

    def _excuse_magnified_rounding(self) -> None:
        """Handed our value after every operator, the source must agree closely on each."""
        probes = self.pair.probes
        results = (value for node in probes.nodes for value in node.outputs)
        cuts = [v for v in results if v.source and v.dtype.is_float and v in probes.varying]
        cuts = [v for v in cuts if v not in probes.exact and v not in self.undefined]
        if not 0 < len(cuts) <= _MAX_STEPS or not (runs := self._run_with_our_values(cuts, cuts)):
            return
        expected, actual, overrides = runs
        steps = self.pair.differences(expected, actual, cuts)
        doubted = {t for t, step in steps.items() if step.fault or step.error > _STEP_ERROR}
        doubted = {tensor for tensor in doubted if not self._is_beyond_judging(tensor, steps)}
        if doubted:
            # One operator can be ill-conditioned too, as a normalization of equal numbers is.
            noise = list(self._noise(cuts, overrides, jitters_overrides=True))
            doubted = {t for t in doubted if not _is_within_noise(t, expected, actual, noise)}
        if not doubted:
            self.excused |= dict.fromkeys(self.faults, Excuse.MAGNIFIED)

    def _is_beyond_judging(self, tensor: Tensor, steps: Differences) -> bool:
        value = self.pair.value_of(tensor)
        is_fine_tail = value in self.pair.probes.vanishing and steps[tensor].fault is None
        return is_fine_tail or value in self.undefined

    def _run_with_our_values(
        self, cuts: Sequence[Value], taps: Sequence[Value]
    ) -> tuple[list[Run], list[Run], Tensors] | None:
        """The source's runs, ours, and what the source was handed; None if that shows nothing."""
        pair = self.pair
        if len(self.case.calls) > 1:
            return None
        try:
            actual = pair.run_artifact(self.trial, taps)
            if _faults(pair.differences(self.actual, actual, [])):
                return None  # Reading more tensors changes the results.
            (theirs,) = pair.run_source(self.trial, taps)
            ours = actual[0].taps
            overrides = {key: _rounded_like(theirs.taps[key], ours[key]) for key in keys(cuts)}
            return pair.run_source(self.trial, taps, overrides), actual, overrides
        except (CannotRun, Mismatch):
            return None

    def _noise(
        self, taps: Sequence[Value], overrides: Tensors, jitters_overrides: bool = False
    ) -> Iterator[list[Run]]:
        """The source's runs on inputs that are changed in their last bits."""
        inputs = self.pair.signature.input_values
        exact = {name for name, value in inputs.items() if value in self.pair.probes.exact}
        random = np.random.default_rng(0)
        for span in _JITTERS:
            calls = [
                {
                    name: x if name in exact else _jittered(x, span, random)
                    for name, x in call.items()
                }
                for call in self.case.calls
            ]
            handed = overrides
            if jitters_overrides:
                handed = {key: _jittered(x, span, random) for key, x in overrides.items()}
            with suppress(CannotRun):
                yield self.pair.run_source(self.trial, taps, handed, calls)


def _is_within_noise(
    tensor: Tensor, expected: list[Run], actual: list[Run], jittered: list[list[Run]]
) -> bool:
    """Whether the source moves at least as far as we are off, when only last bits change."""
    theirs, ours = read(expected[0], tensor), read(actual[0], tensor)
    if (error := spread(theirs, ours)) is None or not np.isfinite(ours[np.isfinite(theirs)]).all():
        return False
    swings = [spread(theirs, read(runs[0], tensor)) for runs in jittered]
    return any(swing is not None and error.max() <= swing.max() for swing in swings)


def _jittered(array: Array, span: tuple[float, float], random: np.random.Generator) -> Array:
    if array.dtype not in (np.float32, np.float64):
        return array
    with np.errstate(over="ignore"):
        return np.asarray(array * random.uniform(*span, array.shape), array.dtype)


def _rounded_like(theirs: Array, ours: Array) -> Array:
    """Our values, but their infinities and NaNs: to differ on those is no matter of rounding."""
    return np.where(np.isfinite(theirs), ours, theirs) if theirs.shape == ours.shape else ours


def _faults(differences: Differences) -> dict[Tensor, str]:
    return {tensor: d.fault for tensor, d in differences.items() if d.fault is not None}

"""Finds the tensors that cost the most accuracy, and promotes as few of them as will do."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from compiler_core.ir.costs import macs
from compiler_core.progress import counted
from compiler_core.quantize.budget import Budget, Scores, shortfalls
from compiler_core.quantize.promotion import Cost, Deadline, Promotions
from compiler_core.quantize.scheme import Scheme, Unit
from compiler_core.reporting.passlog import PassLog
from compiler_core.verify.running import Kernels

_FIRST_SPANS = 10
# A span with less than this share of all noise is not worth taking apart.
_NEGLIGIBLE = 0.01
# The noisiest few are left out of that sum, or they would hide what remains once they are promoted.
_SURELY_PROMOTED = 3
# What may be spent to get well above the floor, and what to reach it at all.
_FOR_COMFORT = Cost(macs=0.15, weights=0.05, activations=0.5)
_FOR_THE_FLOOR = Cost(macs=0.5, weights=0.5, activations=1)
# What leaves the int4 kernel is still small, so any share may.
_FOR_THE_INT4_FLOOR = Cost(macs=1, weights=1, activations=1)
# Where rules have put MACs in float already, they and the aim may take this share together.
_MACS_WITH_RULES = 0.1


@dataclass(frozen=True)
class _Effort:
    """It is counted in trials and never in seconds, so that the result is repeatable."""

    trials: int
    # Of the calibration samples, and as many others: only those show a range that is too narrow.
    samples: int


_USUAL_EFFORT, _FOR_SMALL_MODELS = _Effort(trials=64, samples=4), _Effort(trials=128, samples=16)
_SMALL_MODEL_MACS = 300e6


@dataclass(frozen=True, eq=False)
class Span:
    """Neighbouring units, and the noise at the outputs when only they are rounded."""

    units: list[Unit]
    noise: float

    @property
    def is_narrow(self) -> bool:
        """If not, most of its units may be harmless, and only the floor justifies a guess."""
        return len(self.units) <= 3


@dataclass
class SearchResult:
    promoted: list[Unit]
    verdict: dict[Kernels, Scores]
    # The noisiest first. Empty if there was no need to look.
    ranking: list[Span] = field(default_factory=list)


def search(
    scheme: Scheme, budget: Budget, log: PassLog, deadline: Deadline | None = None
) -> SearchResult:
    if budget.is_comfortable(scheme.build([])):
        plain = SearchResult([], budget.judge(scheme.build([])))
        if not shortfalls(plain.verdict):
            return plain
    is_small = sum(map(macs, scheme.module.nodes())) <= _SMALL_MODEL_MACS
    ranking = _rank(scheme, budget, _FOR_SMALL_MODELS if is_small else _USUAL_EFFORT)
    for_the_aim = _reach_for_aim(scheme, budget, ranking, deadline)
    promoted, verdict = _reach_floor(scheme, budget, ranking, deadline, for_the_aim)
    log.summary("quantize", "search", spans=len(ranking), lifted_tensors=len(promoted))
    return SearchResult(promoted, verdict, ranking)


def _reach_for_aim(
    scheme: Scheme, budget: Budget, ranking: list[Span], deadline: Deadline | None
) -> list[Unit]:
    """The fewest that meet the aim, or else all that are worth their cost and fit in the time."""
    promotions = Promotions(scheme, _noises(span for span in ranking if span.is_narrow))
    audible = _NEGLIGIBLE / 4 * sum(span.noise for span in ranking)
    limit = _FOR_COMFORT
    if by_rule := promotions.cost([n for n, p in scheme.place([]).items() if p.is_by_rule]).macs:
        limit = replace(limit, macs=max(0, _MACS_WITH_RULES - by_rule))
    steps = promotions.steps([], limit, audible, deadline)
    return steps[_first(len(steps), lambda i: budget.is_comfortable(scheme.build(steps[i])))]


def _reach_floor(
    scheme: Scheme,
    budget: Budget,
    ranking: list[Span],
    deadline: Deadline | None,
    start: list[Unit],
) -> tuple[list[Unit], dict[Kernels, Scores]]:
    """As few more as the floor needs, whatever time they take, and the verdict with them."""
    is_int4 = budget.settings.mode in ("int4", "none")  # `none` searches only for own blocks.
    limit = _FOR_THE_INT4_FLOOR if is_int4 else _FOR_THE_FLOOR
    overtime = deadline and replace(deadline, is_binding=False)
    steps = Promotions(scheme, _noises(ranking)).steps(start, limit, 0, overtime)
    judged = cache(lambda index: budget.judge(scheme.build(steps[index])))
    chosen = 0
    if shortfalls(judged(0)):
        chosen = _first(len(steps), lambda i: not shortfalls(judged(i)))
    return steps[chosen], judged(chosen)


def _noises(spans: Iterable[Span]) -> dict[Unit, float]:
    return {unit: span.noise / len(span.units) for span in spans for unit in span.units}


def _first(count: int, suffices: Callable[[int], bool]) -> int:
    """The first index that suffices, or else the last."""
    return bisect_left(range(count - 1), True, key=suffices)


def _rank(scheme: Scheme, budget: Budget, effort: _Effort) -> list[Span]:
    """Damage is usually concentrated, so keep halving the noisiest span."""

    def measured(units: list[Unit], parts: int) -> list[Span]:
        size = max(1, math.ceil(len(units) / parts))
        pieces = [units[start : start + size] for start in range(0, len(units), size)]
        samples = effort.samples, effort.samples
        return [Span(p, budget.noise(scheme.isolate(p), *samples)) for p in pieces]

    spans = measured(scheme.units, _FIRST_SPANS)
    for _ in counted(range((effort.trials - len(spans)) // 2), "finding sensitive layers"):
        divisible = [span for span in spans if len(span.units) > 1]
        worst = max(divisible, key=lambda span: span.noise, default=None)
        if worst is None or worst.noise <= _NEGLIGIBLE * _left_after_worst(spans):
            break
        spans.remove(worst)
        spans += measured(worst.units, 2)
    return sorted(spans, key=lambda span: -span.noise)


def _left_after_worst(spans: list[Span]) -> float:
    return sum(sorted(span.noise for span in spans)[:-_SURELY_PROMOTED])

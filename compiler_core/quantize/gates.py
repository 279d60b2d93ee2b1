"""Which regions to equalize, where that adds operators to their activations."""

from itertools import accumulate
from typing import TypeVar

from compiler_core.quantize.budget import Budget
from compiler_core.quantize.integer import IntegerScheme
from compiler_core.quantize.regions import Region
from compiler_core.quantize.spec import key

T = TypeVar("T")

_SAMPLES = 8
# The gates that save the last of the noise cost the most for it.
_LEFT_UNSAVED = 0.1


def choices_of_regions(
    regions: list[Region], scheme: IntegerScheme, allowed_time: float, budget: Budget
) -> list[list[Region]]:
    """First the regions that the device has time for. If those are not all, then also the cheapest
    ones that save nearly as much noise as all would."""
    if (latency := scheme.latency) is None:
        return [regions]
    costs = {r: sum(latency.of_gate(gate.value) for gate in r.gates) for r in regions if r.gates}
    time_left = allowed_time - latency.total(scheme.in_float())
    if sum(costs.values()) <= max(time_left, 0):
        return [regions]
    saved = {region: region.saving * _noise(region, scheme, budget) for region in costs}
    by_worth = sorted(costs, key=lambda region: -saved[region] / costs[region])

    in_time = best_in_time(by_worth, saved, costs, time_left)
    thorough = by_worth[: count_to_save_most([saved[region] for region in by_worth])]
    return [
        [region for region in regions if not region.gates or region in gated]
        for gated in (in_time, in_time + thorough)
    ]


def best_in_time(
    by_worth: list[T], saved: dict[T, float], costs: dict[T, float], time: float
) -> list[T]:
    """Cheap ones could leave no time for one that saves more than all of them, so the one that
    saves the most is also tried first."""

    def as_many_as_fit(order: list[T]) -> list[T]:
        taken, left = [], time
        for each in order:
            if costs[each] <= left:
                taken.append(each)
                left -= costs[each]
        return taken

    largest = max(by_worth, key=lambda each: (costs[each] <= time, saved[each]))
    orders = by_worth, [largest, *(each for each in by_worth if each != largest)]
    return max(map(as_many_as_fit, orders), key=lambda taken: sum(saved[each] for each in taken))


def count_to_save_most(savings: list[float]) -> int:
    """How many of the first savings leave little unsaved. The largest is no measure for that:
    beside it, all the others would seem small."""
    *others, largest = sorted(savings)
    enough = largest + (1 - _LEFT_UNSAVED) * sum(others)
    return sum(before < enough for before in accumulate(savings[:-1], initial=0.0))


def _noise(region: Region, scheme: IntegerScheme, budget: Budget) -> float:
    """At the outputs, when only this region is rounded."""
    keys = set(map(key, region.tensors))
    return budget.noise(scheme.isolate([u for u in scheme.units if u.keys & keys]), _SAMPLES)

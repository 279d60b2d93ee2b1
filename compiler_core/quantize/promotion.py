"""The order in which to promote units: the most noise removed for its cost first."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from compiler_core.ir import Node
from compiler_core.ir.costs import byte_size, macs
from compiler_core.quantize.latency import Latency
from compiler_core.quantize.scheme import Scheme, Unit

# Promoting even the smallest tensor adds conversions.
_LEAST_COST = 0.005
# Where time is limited, it is this much scarcer than the rest.
_WEIGHT_OF_TIME = 2.5
# Floats amid int8 take longer than the cost table says, as they push other tensors from the cache.
_TIME_MARGIN = 2


@dataclass(frozen=True)
class Cost:
    """Shares of the whole model that leave the low precision."""

    macs: float
    weights: float
    activations: float

    @property
    def _shares(self) -> tuple[float, float, float]:
        return self.macs, self.weights, self.activations

    def price(self, spent: "Cost", limit: "Cost") -> float:
        """Each share gets dearer as it runs out, or one alone would end the promotions."""
        shares = zip(self._shares, spent._shares, limit._shares, strict=True)
        return sum(own * most / max(most - used, 1e-9) for own, used, most in shares)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(sum, zip(self._shares, other._shares, strict=True)))

    def within(self, limit: "Cost") -> bool:
        return all(mine <= most for mine, most in zip(self._shares, limit._shares, strict=True))


@dataclass(frozen=True)
class Deadline:
    """The time that the device may take for the model, and the nodes that are in float anyway."""

    latency: Latency
    allowed: float
    in_float: Collection[Node]
    # If not, time only counts in the order of the promotions.
    is_binding: bool = True


class Promotions:
    """A unit is no longer rounded once all its nodes are promoted. So one that lies between two
    promoted ones comes free, and one beside a promoted one at half the price."""

    def __init__(self, scheme: Scheme, noises: Mapping[Unit, float]) -> None:
        self._noises = {unit: noise for unit, noise in noises.items() if unit.can_promote}
        self._units_at = defaultdict[Node, list[Unit]](list)
        for unit in self._noises:
            for node in unit.nodes:
                self._units_at[node].append(unit)
        self._amounts = {node: _amounts(node) for node in scheme.module.nodes()}
        self._totals = [max(1, sum(row[at] for row in self._amounts.values())) for at in range(3)]

    def cost(self, nodes: Collection[Node]) -> Cost:
        rows = [self._amounts[node] for node in nodes]
        return Cost(*(sum(r[at] for r in rows) / total for at, total in enumerate(self._totals)))

    def steps(
        self, start: list[Unit], limit: Cost, least_noise: float, deadline: Deadline | None = None
    ) -> list[list[Unit]]:
        """Ever larger sets to promote, passing over what does not fit or saves too little."""
        steps, promoted = [start], {node for unit in start for node in unit.nodes}
        in_float = promoted | set(deadline.in_float if deadline else ())
        time_left = math.inf
        if deadline and deadline.is_binding:
            time_left = deadline.allowed - deadline.latency.total(in_float)
        spent = self.cost(promoted)

        def offer(unit: Unit) -> _Offer:
            nodes = [node for node in unit.nodes if node not in promoted]
            freed = (u for u in self._around(nodes) if promoted.issuperset({*u.nodes} - {*nodes}))
            noise, cost = sum(self._noises[each] for each in freed), self.cost(nodes)
            added = deadline.latency.added(in_float, nodes) if deadline else 0.0
            return _Offer(nodes, noise, cost, _TIME_MARGIN * max(added, 0))

        def worth(offer: _Offer) -> float:
            time_share = offer.time / deadline.allowed if deadline else 0
            price = _LEAST_COST + offer.cost.price(spent, limit) + _WEIGHT_OF_TIME * time_share
            return offer.noise / price

        def fits(offer: _Offer) -> bool:
            in_time = offer.time <= max(time_left, 0)
            helps = bool(offer.nodes) and offer.noise >= least_noise
            return helps and in_time and (spent + offer.cost).within(limit)

        offers = {unit: offer(unit) for unit in self._noises}
        while True:
            by_worth = sorted(offers, key=lambda unit: -worth(offers[unit]))
            if (best := next((unit for unit in by_worth if fits(offers[unit])), None)) is None:
                return steps
            taken = offers[best]
            steps.append([*steps[-1], best])
            promoted.update(taken.nodes)
            in_float.update(taken.nodes)
            spent, time_left = spent + taken.cost, time_left - taken.time
            nearby = [node for unit in self._around(taken.nodes) for node in unit.nodes]
            offers |= {unit: offer(unit) for unit in self._around(nearby)}

    def _around(self, nodes: Collection[Node]) -> list[Unit]:
        return list(dict.fromkeys(unit for node in nodes for unit in self._units_at[node]))


@dataclass(frozen=True)
class _Offer:
    """What promoting one more unit would change."""

    nodes: list[Node]
    noise: float
    cost: Cost
    time: float


def _amounts(node: Node) -> tuple[int, int, int]:
    weights = sum(byte_size(value) for value in node.inputs if value.data is not None)
    return macs(node), weights, sum(map(byte_size, node.outputs))

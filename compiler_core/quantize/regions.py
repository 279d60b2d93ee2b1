"""The tensors that must be equalized together, and the factors that give them the least noise.

Noise is counted in roundings: 1 is what the next layer's outputs would get from their own, if each
channel had a scale to itself.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.channel_flow import FOREIGN, ChannelFlow, End
from compiler_core.quantize.encoding import along
from compiler_core.quantize.groups import connected
from compiler_core.quantize.spec import constant_weights, keeps_scale, key, passes_range_through
from compiler_core.quantize.statistics import WELL_OBSERVED, Spread
from compiler_core.quantize.visibility import clamp_of

# Room for inputs that drive a channel further than any sample did.
_HEADROOM = 1.25
# A tensor with this many times fewer rows than another was pooled, and says little about ranges.
_POOLED = 16
# How much of the unevenness moves into the next weights, which have only 8 bits themselves.
_STRENGTHS = (1, 0.75, 0.5, 0.25)
# The quantiles of a tensor's channels by which it is compared with the others of its region.
_USUAL_CHANNELS = (1, 0.9, 0.5)
# Error-aware rounding leaves about this share of the weights' noise.
_UNCOMPENSATED = 0.5
# The noise that an added operator must save. A gate rounds once more; a float product does not.
_WORTH_A_GATE, _WORTH_A_PRODUCT = 16, 2


@dataclass(eq=False)
class Region:
    """Its ends count channels from 0, and `factors` has one for each."""

    tensors: list[Value]
    sources: list[End] = field(default_factory=list)
    sinks: list[End] = field(default_factory=list)
    entries: list[End] = field(default_factory=list)
    exits: list[End] = field(default_factory=list)
    gates: list[End] = field(default_factory=list)
    gated_images: list[End] = field(default_factory=list)
    gated_results: list[End] = field(default_factory=list)
    factors: Array = field(default_factory=lambda: np.ones(0, np.float32))
    # The share of its noise that the factors remove.
    saving: float = 0.0

    @property
    def ends(self) -> list[End]:
        return [*self.sources, *self.gated_results, *self.sinks]


def find_regions(
    flow: ChannelFlow, calibration: Calibration, in_float: Collection[Node]
) -> list[Region]:
    """Those that gain from their factors."""
    links = defaultdict[Value, list[int]](list)
    pairs = [(query.value, keys.value) for query, keys in flow.pairs]
    for index, joined in enumerate([*flow.links, *pairs]):
        for value in joined:
            links[value].append(index)
    tensors = list(dict.fromkeys([*flow.numbers, *(entry.value for entry in flow.entries)]))
    found = (
        _Solver(group, flow, calibration, in_float).solve()
        for group in connected(tensors, links.__getitem__)
    )
    return [region for region in found if region]


@dataclass
class _Range:
    """The extremes of each channel, in tensors that share one scale."""

    low: Array
    high: Array
    rows: int

    def width(self, factors: Array) -> float:
        return float((self.high / factors).max() - (self.low / factors).min())

    def needs(self) -> Array:
        """The range that each channel needs, with zero placed where that is least."""
        above = np.linspace(0.02, 0.98, 25)[:, None]
        needs = np.maximum(self.high / above, -self.low / (1 - above))
        return np.asarray(needs[np.log(needs + 1e-30).sum(1).argmin()])


class _Solver:
    def __init__(
        self,
        tensors: list[Value],
        flow: ChannelFlow,
        calibration: Calibration,
        in_float: Collection[Node],
    ) -> None:
        self._flow, self._spreads, self._in_float = flow, calibration.spreads, in_float
        members = set(tensors)
        entered = {end.value: end.numbers for end in flow.entries if end.value in members}
        vectors = {value: flow.along_last_axis(value) for value in tensors} | entered
        numbers = {value: vector for value, vector in vectors.items() if vector is not None}
        self._channels = np.unique(flow.channel[np.concatenate([[FOREIGN], *numbers.values()])])
        self._vectors = {value: self._local(vector) for value, vector in numbers.items()}

        def own(ends: list[End]) -> list[End]:
            return [
                End(e.node, e.value, self._local(e.numbers)) for e in ends if e.value in members
            ]

        self._region = Region(
            tensors,
            sources=own(flow.sources),
            sinks=own(flow.sinks),
            entries=own(flow.entries),
            exits=own(flow.exits),
            gates=own(flow.gates),
            gated_images=own(flow.gated_images),
            gated_results=own(flow.gated_results),
        )
        self._queries, self._keys = (own([pair[side] for pair in flow.pairs]) for side in (0, 1))
        self._is_free = ~flow.is_pinned[self._channels]

    def solve(self) -> Region | None:
        region = self._region
        watched = [*self._vectors, *(sink.node.output for sink in region.sinks)]
        is_known = all(self._spread(value).is_by_channel for value in watched)
        if not self._is_free.any() or not is_known:
            return None
        if not (ranges := self._ranges(lambda spread: (spread.low, spread.high))):
            return None
        expected = self._ranges(lambda spread: spread.expected_extremes)
        balance = self._balance(ranges)
        candidates = [
            self._factors(expected, shares, strength, balance)
            for shares in self._shares(expected)
            for strength in _STRENGTHS
        ]
        noises = [self._noise(ranges, factors) for factors in candidates]
        before, after = self._noise(ranges, np.ones(len(balance))), min(noises)
        ends = *region.entries, *region.exits, *region.gated_images, *region.gated_results
        products = {end.value for end in ends}
        price = _WORTH_A_GATE * len(region.gates) + _WORTH_A_PRODUCT * len(products)
        helps = after < 0.8 * before and before - after > price
        if not helps and (balance == 1).all():
            return None
        region.factors = candidates[noises.index(after)].astype(np.float32)
        region.saving = max(0, 1 - after / before) if before else 0
        return region

    def _local(self, numbers: Array) -> Array:
        return np.searchsorted(self._channels, self._flow.channel[numbers])

    def _spread(self, value: Value) -> Spread:
        return self._spreads[key(value)]

    def _ranges(self, extremes_of: Callable[[Spread], tuple[Array, Array]]) -> list[_Range]:
        def neighbours(value: Value) -> list[Node]:
            return [n for n in (value.producer, *value.users) if n and n not in self._in_float]

        def sharing(value: Value) -> list[Node]:
            return [n for n in neighbours(value) if keeps_scale(n.op) or passes_range_through(n.op)]

        ranges = []
        for group in connected(list(filter(neighbours, self._region.tensors)), sharing):
            if known := [value for value in group if value in self._vectors]:
                low, high = np.zeros((2, len(self._channels)))
                for value in known:
                    own_low, own_high = extremes_of(self._spread(value))
                    np.minimum.at(low, self._vectors[value], own_low)
                    np.maximum.at(high, self._vectors[value], own_high)
                ranges.append(_Range(low, high, max(self._spread(v).rows for v in known)))
        most_rows = max((each.rows for each in ranges), default=0)
        return [each for each in ranges if each.rows * _POOLED >= most_rows]

    def _balance(self, ranges: list[_Range]) -> Array:
        """Factors that give a query's channel and its key's the same reach, and cancel in their
        product. These channels are then no longer free."""
        balance = np.ones(len(self._channels))
        if not self._queries:
            return balance
        sides = [np.concatenate([e.numbers for e in ends]) for ends in (self._queries, self._keys)]
        queries, keys = np.unique(sides, axis=1)
        is_one_to_one = len(np.unique([queries, keys])) == 2 * len(queries)
        reach = np.max([np.maximum(each.high, -each.low) for each in ranges], 0)
        if is_one_to_one and not self._is_bounded():
            usable = np.all(
                [self._is_free[side] & (reach[side] > 0) for side in (queries, keys)], 0
            )
            ratios = np.sqrt(reach[queries[usable]] / reach[keys[usable]])
            balance[queries[usable]], balance[keys[usable]] = ratios, 1 / ratios
        self._is_free[queries] = self._is_free[keys] = False
        return balance

    def _is_bounded(self) -> bool:
        """Whether no factor may exceed 1."""
        return bool(self._region.gates) or any(map(_clamp_bounds, self._region.tensors))

    def _shares(self, ranges: list[_Range]) -> Iterator[Array]:
        """Of its range, what each channel needs in the tensor where it needs the most.

        Beside one tensor's outlier, its other channels seem to need little, and then stay coarse
        there. So each tensor is also measured by a more usual channel.
        """
        needs, is_free = [each.needs() for each in ranges], self._is_free
        if not is_free.any():
            yield np.ones(len(is_free))
            return
        for quantile in _USUAL_CHANNELS if len(ranges) > 1 else (1,):
            usual = [max(np.quantile(need[is_free], quantile), 1e-30) for need in needs]
            shares = np.max([need / level for need, level in zip(needs, usual, strict=True)], 0)
            yield shares / shares[is_free].max(initial=1e-30)

    def _factors(
        self, ranges: list[_Range], shares: Array, strength: float, balance: Array
    ) -> Array:
        is_free, needs = self._is_free, [each.needs() for each in ranges]
        if max(each.rows for each in ranges) < WELL_OBSERVED:
            strength /= 2
        shares = np.minimum(_HEADROOM * shares, 1) ** strength
        factors = np.clip(np.ceil(shares * 255), 2, 255) / 255  # Exact in int8.
        for value, channels in self._vectors.items():
            for bound in _clamp_bounds(value):  # It must stay where it is, or out of reach.
                low, high = self._spread(value).expected_extremes
                reach = high if bound > 0 else low
                np.maximum.at(factors, channels, np.minimum(_HEADROOM * reach / bound, 1))
        if not self._is_bounded():  # The free channels fill the range that the others set.
            levels = [
                (
                    (need / factors)[is_free].max(initial=0),
                    (need / balance)[~is_free].max(initial=0),
                )
                for need in needs
            ]
            factors *= max((free / held for free, held in levels if free and held), default=1)
        return np.where(is_free, factors, balance)

    def _noise(self, ranges: list[_Range], factors: Array) -> float:
        steps = sum(each.width(factors) ** 2 for each in ranges)
        noise = 0.0
        for end in (*self._region.exits, *self._region.gated_images):
            noise += steps * self._spread(end.value).weight_of_noise @ factors[end.numbers] ** 2
        for sink in self._region.sinks:
            noise += self._noise_of_layer(sink, steps, factors[sink.numbers])
        return float(noise)

    def _noise_of_layer(self, sink: End, steps: float, factors: Array) -> float:
        """From rounding its input, whose range has the square `steps`, and its weights."""
        op, weights = sink.node.op, constant_weights(sink.node)
        assert weights is not None and isinstance(op, ops.Linear)
        weights = weights * factors.astype(np.float32)
        shows = self._spread(sink.node.output).weight_of_noise.astype(np.float32)
        noise = steps * np.sum(np.square(weights) * along(shows, op.channel_axis, weights.ndim))
        if isinstance(op, ops.DepthwiseConv2D):  # Each channel's weights have their own scale.
            return float(noise)
        widths = 2 * np.abs(weights).reshape(len(weights), -1).max(1)
        taps = weights[0].size // len(factors)
        signal = taps * np.sum(self._spread(sink.value).variances / factors**2)
        return float(noise + _UNCOMPENSATED * signal * (shows @ widths**2))


def _clamp_bounds(value: Value) -> list[float]:
    return [bound for bound in clamp_of(value) if 0 < abs(bound) < np.inf]

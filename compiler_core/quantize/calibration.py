"""Runs the float model on the calibration samples, and watches every tensor."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compiler_core.ir import Array, Graph, Module, Node
from compiler_core.quantize.debias import Debiaser
from compiler_core.quantize.encoding import Encoding
from compiler_core.quantize.loops import run_rounds
from compiler_core.quantize.sensitivity import channel_sensitivities
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.quantize.statistics import Moments, Spread, channel_sums
from compiler_core.quantize.trials import Bench
from compiler_core.quantize.visibility import visible_bounds
from compiler_core.verify.cases import keys
from compiler_core.verify.running import Tensors

_SHIFT_SAMPLES, _LOOP_SAMPLES = 8, 100


@dataclass
class Calibration:
    module: Module
    bench: Bench
    # By the key of a tensor, and by the key of a layer's output.
    spreads: dict[str, Spread] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)

    @cached_property
    def debiaser(self) -> Debiaser:
        return Debiaser(self.module, self.bench)

    @cached_property
    def sensitivities(self) -> dict[str, Array]:
        by_graph = (channel_sensitivities(graph, self.spreads) for graph in self.module.graphs)
        return {name: weights for found in by_graph for name, weights in found.items()}

    def rounding_shifts(self, forms: dict[str, Encoding]) -> dict[str, Array]:
        """How far rounding moves the mean of each channel, where consumers can see it."""
        sums: dict[str, Array] = {}
        with self.bench.loaded(self.module.clone()) as model:
            for signature in self.module.signatures:
                bounds = {
                    key(value): seen
                    for value, seen in visible_bounds(signature.graph).items()
                    if key(value) in forms
                    and value.rank
                    and isinstance(value.shape[-1], int)
                    and signature.graph.sink not in value.users
                }
                data = self.bench.data[signature.key]
                inputs = data.read(data.calibrating[-_SHIFT_SAMPLES:])
                for run in model.stream(signature.key, inputs, taps=list(bounds)):
                    for name, x in run.taps.items():
                        if x.size:
                            x = np.clip(x, *bounds[name], dtype=np.float32)
                            errors = channel_sums(forms[name].rounded(x) - x)
                            sums[name] = sums.get(name, 0) + errors
        return {name: (total[:-1] / total[-1]).astype(np.float32) for name, total in sums.items()}


def calibrate(module: Module, bench: Bench, loops: Collection[Node] = ()) -> Calibration:
    """Of the loops, only the bodies of `loops` are watched."""
    observer = _Observer(Calibration(module, bench), loops)
    with bench.loaded(module.clone()) as model:
        for signature in module.signatures:
            inputs, taps = bench.data[signature.key].calibration(), observer.taps(signature.graph)
            runs = model.stream(signature.key, inputs, taps=taps)
            observer.watch(signature.graph, (run.taps for run in runs))
    return observer.found


class _Observer:
    def __init__(self, found: Calibration, loops: Collection[Node]) -> None:
        self.found, self._loops, self._random = found, loops, np.random.default_rng(0)

    def taps(self, graph: Graph) -> list[str]:
        starts = (x for node in graph if node in self._loops for x in node.inputs if x.data is None)
        return keys([*visible_bounds(graph), *starts])

    def watch(self, graph: Graph, runs: Iterable[Tensors]) -> None:
        """`runs` has the graph's `taps`, for one call after another."""
        found, visible = self.found, visible_bounds(graph)
        spreads = {
            key(value): found.spreads.setdefault(key(value), Spread(value, bounds))
            for value, bounds in visible.items()
        }
        layers = [
            (key(node.inputs[0]), found.moments.setdefault(key(node.output), Moments(node)))
            for node in graph.ordered()
            if constant_weights(node) is not None
            and Moments.suit(node)
            and node.inputs[0] in visible
        ]
        starts = {node: list[list[Array]]() for node in graph.ordered() if node in self._loops}
        for taps in runs:
            with np.errstate(all="ignore"):
                for name, spread in spreads.items():
                    spread.add(taps[name], self._random)
                for name, moments in layers:
                    moments.add(taps[name], self._random)
            for loop, firsts in starts.items():
                if len(firsts) < _LOOP_SAMPLES:
                    firsts.append([taps[key(x)] if x.data is None else x.data for x in loop.inputs])
        for loop, firsts in starts.items():
            self._watch_loop(loop, firsts)

    def _watch_loop(self, loop: Node, starts: list[list[Array]]) -> None:
        body = loop.op.subgraphs[1]
        self.watch(body, run_rounds(loop, starts, self.taps(body), self.found.bench))
        # A variable's first values must fit the encoding of its later ones.
        for slot, result in enumerate(body.outputs):
            if spread := self.found.spreads.get(result.tap or ""):
                for values in starts:
                    spread.include(values[slot])

"""Runs the float model on the calibration samples, and watches every tensor."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compiler_core.ir import Array, Module
from compiler_core.quantize.debias import Debiaser
from compiler_core.quantize.encoding import Encoding
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.quantize.statistics import Moments, Spread, channel_sums
from compiler_core.quantize.trials import Bench
from compiler_core.quantize.visibility import visible_bounds

_SHIFT_SAMPLES = 8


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


def calibrate(module: Module, bench: Bench) -> Calibration:
    found, random = Calibration(module, bench), np.random.default_rng(0)
    with bench.loaded(module.clone()) as model:
        for signature in module.signatures:
            visible = visible_bounds(signature.graph)
            spreads = {
                key(value): found.spreads.setdefault(key(value), Spread(value, bounds))
                for value, bounds in visible.items()
            }
            layers = [
                (key(node.inputs[0]), found.moments.setdefault(key(node.output), Moments(node)))
                for node in signature.graph.ordered()
                if constant_weights(node) is not None
                and Moments.suit(node)
                and node.inputs[0] in visible
            ]
            inputs = bench.data[signature.key].calibration()
            for run in model.stream(signature.key, inputs, taps=list(spreads)):
                with np.errstate(all="ignore"):
                    for name, spread in spreads.items():
                        spread.add(run.taps[name], random)
                    for name, moments in layers:
                        moments.add(run.taps[name], random)
    return found

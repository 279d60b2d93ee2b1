"""Runs the float model on the calibration samples, and watches every tensor."""

from dataclasses import dataclass, field

import numpy as np

from compiler_core.ir import Module
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.quantize.statistics import Moments, Spread
from compiler_core.quantize.trials import Bench
from compiler_core.quantize.visibility import visible_bounds


@dataclass
class Calibration:
    # By the key of a tensor, and by the key of a layer's output.
    spreads: dict[str, Spread] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)


def calibrate(module: Module, bench: Bench) -> Calibration:
    found, random = Calibration(), np.random.default_rng(0)
    with bench.loaded(module.clone()) as model:
        for signature in module.signatures:
            visible = visible_bounds(signature.graph)
            spreads = {
                key(value): found.spreads.setdefault(key(value), Spread(value, bounds))
                for value, bounds in visible.items()
            }
            layers = [
                (key(node.inputs[0]), found.moments.setdefault(key(node.output), Moments(node)))
                for node in signature.graph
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

"""One scale for a dense layer's weights, on a target where a scale for each row costs memory."""

from bisect import bisect_left
from dataclasses import replace
from functools import cache

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.quantize.budget import Budget, shortfalls
from compiler_core.quantize.integer import IntegerScheme
from compiler_core.quantize.journal import PHASE
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.reporting.passlog import PassLog

_SAMPLES = 32
# Where the model is close to its floor anyway, its noise may grow by this factor: 1 dB.
_HARMLESS = 1.26


def share_dense_scales(
    scheme: IntegerScheme, constraints: Constraints, budget: Budget, log: PassLog
) -> IntegerScheme:
    """Gives one scale to as many layers as the budget allows, those with even rows first."""
    dense = (node for node in scheme.module.nodes() if isinstance(node.op, ops.FullyConnected))
    layers = sorted((n for n in dense if constant_weights(n) is not None), key=_unevenness)
    if not layers or constraints.trained_scales:
        return scheme
    noise = budget.noise(scheme.build([]), _SAMPLES)

    @cache
    def sharing(count: int) -> IntegerScheme:
        chosen = frozenset(key(layer.output) for layer in layers[:count])
        limited = replace(constraints, with_one_scale=chosen)
        return IntegerScheme(scheme.calibration, limited, scheme.techniques)

    def costs_too_much(count: int) -> bool:
        candidate = sharing(count)
        is_harmless = budget.noise(candidate.build([]), _SAMPLES) <= _HARMLESS * noise
        if not (is_harmless or budget.is_comfortable(candidate.build([]))):
            return True
        return bool(shortfalls(budget.judge(candidate.build([]))))

    count = len(layers)
    if costs_too_much(count):
        count = bisect_left(range(1, count), True, key=costs_too_much)
    log.summary(PHASE, "share_dense_scales", layers=count, of=len(layers))
    return sharing(count) if count else scheme


def _unevenness(layer: Node) -> float:
    """How many times more rounding noise the weights get from one scale."""
    weights = constant_weights(layer)
    assert weights is not None
    squares = np.square(np.abs(weights).max(1), dtype=float)
    return float(squares.max() / squares.mean()) if squares.any() else 1.0

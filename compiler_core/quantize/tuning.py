"""Applies the accuracy techniques, and keeps each only if the real model is better for it."""

from dataclasses import fields, replace

from compiler_core.ir import Module
from compiler_core.quantize.accuracy import decibels
from compiler_core.quantize.budget import Budget
from compiler_core.quantize.calibration import Calibration, calibrate
from compiler_core.quantize.equalize import equalize
from compiler_core.quantize.integer import IntegerScheme, Techniques
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.reporting.passlog import PassLog

_SAMPLES = 32


def tune(
    calibration: Calibration, rules: Constraints, budget: Budget, log: PassLog
) -> tuple[IntegerScheme, dict[str, dict[str, float | bool]]]:
    """The best scheme, and for each technique that was tried, what it gains."""
    module, best = calibration.module, IntegerScheme(calibration, rules, Techniques())
    least = budget.noise(best.build([]), _SAMPLES)
    findings: dict[str, dict[str, float | bool]] = {}

    def compare(name: str, other: IntegerScheme, other_has_it: bool) -> None:
        nonlocal best, least
        noise = budget.noise(other.build([]), _SAMPLES)
        gain = decibels(least, noise) if least != noise else 0.0
        gain = round(gain if other_has_it else -gain, 2)
        if (gain > 0) == other_has_it:
            best, least = other, noise
        findings[name] = {"kept": gain > 0, "gain_db": gain}
        log.summary("quantize", name, **findings[name])

    equalized = module.clone()
    if equalize(equalized, calibration, _frozen(module, rules)):
        recalibrated = calibrate(equalized, budget.bench)
        compare("equalization", IntegerScheme(recalibrated, rules, Techniques()), True)
    for field in fields(Techniques):
        flipped = replace(best.techniques, **{field.name: not field.default})
        compare(field.name, IntegerScheme(best.calibration, rules, flipped), not field.default)
    return best, findings


def _frozen(module: Module, rules: Constraints) -> set[str]:
    """Layers whose weights must not be rescaled."""
    layers = [node for node in module.nodes() if constant_weights(node) is not None]
    return rules.sharing_weights | {
        key(node.output)
        for node in layers
        if rules.trained_scales or rules.excludes(node) or not rules.per_channel(node)
    }

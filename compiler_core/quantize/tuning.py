"""Applies the accuracy techniques, and keeps each only if the real model is better for it."""

from dataclasses import fields, replace

from compiler_core.ir import Module
from compiler_core.quantize.accuracy import decibels
from compiler_core.quantize.budget import Budget
from compiler_core.quantize.calibration import Calibration, calibrate
from compiler_core.quantize.equalize import equalize
from compiler_core.quantize.integer import IntegerScheme
from compiler_core.quantize.journal import PHASE, Journal
from compiler_core.quantize.parameters import Techniques
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.quantization import TechniqueGain

_SAMPLES = 32


def tune(
    calibration: Calibration, constraints: Constraints, budget: Budget, log: PassLog
) -> tuple[IntegerScheme, dict[str, TechniqueGain]]:
    """The best scheme, and for each technique that was tried, what it gains."""
    module, best = calibration.module, IntegerScheme(calibration, constraints, Techniques())
    least = budget.noise(best.build([]), _SAMPLES)
    findings: dict[str, TechniqueGain] = {}

    def compare(name: str, other: IntegerScheme, other_has_it: bool) -> None:
        nonlocal best, least
        noise = budget.noise(other.build([]), _SAMPLES)
        gain = decibels(least, noise) if least != noise else 0.0
        gain = round(gain if other_has_it else -gain, 2)
        helps = gain > 0
        if helps == other_has_it:
            best, least = other, noise
        findings[name] = TechniqueGain(kept=helps, gain_db=gain)
        log.summary(PHASE, name, kept=helps, gain_db=gain)

    equalized, journal = module.clone(), Journal()
    if equalize(equalized, calibration, _frozen(module, constraints), journal):
        recalibrated = calibrate(equalized, budget.bench, constraints.loops(equalized))
        compare("equalization", IntegerScheme(recalibrated, constraints, Techniques()), True)
        if findings["equalization"].kept:
            journal.write_to(log)
    for field in fields(Techniques):
        flipped = replace(best.techniques, **{field.name: not field.default})
        compare(
            field.name, IntegerScheme(best.calibration, constraints, flipped), not field.default
        )
    return best, findings


def _frozen(module: Module, constraints: Constraints) -> set[str]:
    """Layers whose weights must not be rescaled."""
    layers = [node for node in module.nodes() if constant_weights(node) is not None]
    return constraints.sharing_weights | {
        key(node.output)
        for node in layers
        if constraints.trained_scales
        or constraints.excludes(node)
        or not constraints.per_channel(node)
    }

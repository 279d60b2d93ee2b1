"""Applies the accuracy techniques, and keeps each only if the real model is better for it."""

from dataclasses import dataclass, fields, replace

from compiler_core import ops
from compiler_core.ir import Module
from compiler_core.progress import counted
from compiler_core.quantize.accuracy import decibels
from compiler_core.quantize.budget import Budget
from compiler_core.quantize.calibration import Calibration, calibrate
from compiler_core.quantize.centering import centred, off_centre_layers
from compiler_core.quantize.equalize import equalized, uneven_regions
from compiler_core.quantize.gates import choices_of_regions
from compiler_core.quantize.integer import IntegerScheme
from compiler_core.quantize.journal import PHASE, Journal
from compiler_core.quantize.parameters import Techniques
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.regions import Region
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.quantization import TechniqueGain

# Of the calibration samples, and of others: only those show a range that is too narrow.
_SAMPLES = 24, 24
# A smaller gain may be chance, and is not worth a risk.
_CLEAR_GAIN_DB = 1.0
# A smaller loss may be chance too, so a technique that usually helps stays.
_CLEAR_LOSS_DB = 0.25


def tune(
    calibration: Calibration, constraints: Constraints, budget: Budget, log: PassLog
) -> tuple[IntegerScheme, dict[str, TechniqueGain]]:
    """The best scheme, and for each technique that was tried, what it gains."""
    tuning = _Tuning(
        IntegerScheme(calibration, constraints, Techniques()), constraints, budget, log
    )
    tuning.try_equalization()
    for field in counted(fields(Techniques), "trying techniques"):
        tuning.try_flipping(field.name)
    return tuning.best, tuning.findings


@dataclass(frozen=True)
class _Equalized:
    regions: list[Region]
    scheme: IntegerScheme
    journal: Journal


class _Tuning:
    def __init__(
        self, first: IntegerScheme, constraints: Constraints, budget: Budget, log: PassLog
    ) -> None:
        self._constraints, self._budget, self._log = constraints, budget, log
        self.best, self._least_noise = first, self._noise(first)
        self.findings: dict[str, TechniqueGain] = {}

    def try_flipping(self, name: str) -> None:
        techniques, calibration = self.best.techniques, self.best.calibration
        if name == "depthwise_bias_correction" and not _has_depthwise_layers(self.best.module):
            return
        wanted = not getattr(techniques, name)
        flipped = replace(techniques, **{name: wanted})
        self._compare(name, IntegerScheme(calibration, self._constraints, flipped), wanted)

    def try_equalization(self) -> None:
        uneven, centering = self.best, Journal()
        frozen = _frozen(uneven.module, self._constraints)
        if moves := off_centre_layers(uneven.calibration, frozen):
            uneven = self._scheme_for(centred(uneven.module, moves, centering))
        regions = uneven_regions(uneven.calibration, frozen, uneven.in_float())
        even = self._within_time(uneven, [r for r in regions if not r.gated_results])
        # After a gate, a channel that was shut on all the samples may open wide on other inputs.
        if after_gates := [region for region in regions if region.gated_results]:
            bolder = self._equalized(uneven, even.regions + after_gates)
            if decibels(self._noise(even.scheme), self._noise(bolder.scheme)) > _CLEAR_GAIN_DB:
                even = bolder
        if regions:
            counts = {"uneven": len(regions), "equalized": len(even.regions)}
            self._log.summary(PHASE, "choose_regions", **counts)
        if even.scheme is not self.best and self._compare("equalization", even.scheme, True):
            centering.write_to(self._log)
            even.journal.write_to(self._log)

    def _within_time(self, uneven: IntegerScheme, regions: list[Region]) -> _Equalized:
        """Those that there is time for, or more if the floor needs them."""
        constraints, budget = self._constraints, self._budget
        choices = [regions]
        if not constraints.settings.integer_only:  # That is for accelerators, with other costs.
            choices = choices_of_regions(regions, uneven, constraints.allowed_time, budget)
        for chosen in choices:
            even = self._equalized(uneven, chosen)
            if chosen == choices[-1] or budget.meets_floor(even.scheme.build([])):
                break
        return even

    def _equalized(self, uneven: IntegerScheme, regions: list[Region]) -> _Equalized:
        if not regions:
            return _Equalized([], uneven, Journal())
        journal = Journal()
        module = equalized(uneven.module, regions, journal)
        return _Equalized(regions, self._scheme_for(module), journal)

    def _scheme_for(self, module: Module) -> IntegerScheme:
        calibration = calibrate(module, self._budget.bench, self._constraints.loops(module))
        return IntegerScheme(calibration, self._constraints, self.best.techniques)

    def _noise(self, scheme: IntegerScheme) -> float:
        return self._budget.noise(scheme.build([]), *_SAMPLES)

    def _compare(self, name: str, other: IntegerScheme, other_has_it: bool) -> bool:
        """Keeps the better scheme, and returns whether the technique helps."""
        noise = self._noise(other)
        gain = decibels(self._least_noise, noise) if self._least_noise != noise else 0.0
        gain = round(gain if other_has_it else -gain, 2)
        helps = gain > (0 if other_has_it else -_CLEAR_LOSS_DB)
        if helps == other_has_it:
            self.best, self._least_noise = other, noise
        self.findings[name] = TechniqueGain(kept=helps, gain_db=gain)
        self._log.summary(PHASE, name, kept=helps, gain_db=gain)
        return helps


def _has_depthwise_layers(module: Module) -> bool:
    return any(isinstance(node.op, ops.DepthwiseConv2D) for node in module.nodes())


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

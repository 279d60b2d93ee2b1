"""prepare → calibrate → tune → search → judge."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compiler_core.backends.capabilities import UNRESTRICTED, Capabilities, Feature
from compiler_core.backends.tflite.legalize import legalize
from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.ir import Module, Node
from compiler_core.quantize import reporting
from compiler_core.quantize.budget import Budget, shortfalls
from compiler_core.quantize.calibration import Calibration, calibrate
from compiler_core.quantize.dense_scales import share_dense_scales
from compiler_core.quantize.dynamic_sources import Likeness, rounds_dynamically, without_rounding
from compiler_core.quantize.first_layers import unfold_normalizations
from compiler_core.quantize.inputs import data_for
from compiler_core.quantize.int4 import Int4Scheme
from compiler_core.quantize.integer import IntegerScheme
from compiler_core.quantize.integer_forms import write_as_products
from compiler_core.quantize.io_types import check_io_names
from compiler_core.quantize.joined_outputs import protect_outputs
from compiler_core.quantize.journal import PHASE, Journal
from compiler_core.quantize.last_layers import standardize_outputs
from compiler_core.quantize.latency import allowed_time, saved_by_tunings
from compiler_core.quantize.own_blocks import OwnBlocksScheme, has_own_blocks
from compiler_core.quantize.parameters import Techniques
from compiler_core.quantize.placement import Placer
from compiler_core.quantize.prepare import (
    Constraints,
    is_quantization_aware,
    prepare,
    refuse_if_quantized,
    with_keys,
)
from compiler_core.quantize.promotion import Deadline
from compiler_core.quantize.scheme import Scheme
from compiler_core.quantize.search import SearchResult, search
from compiler_core.quantize.trials import Bench
from compiler_core.quantize.tuning import tune
from compiler_core.quantize.weight_only import WeightScheme, layers_with_offset
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.quantization import QuantizationSection
from compiler_core.reporting.section import StageFailed
from compiler_core.rewrite import Phase, Rule, run_rules
from compiler_core.rewrite.device import DeviceModel
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.verify.running import CannotRun, Runner
from compiler_core.verify.samples import Samples


def check_request(module: Module, settings: QuantizationSettings, samples: Samples | None) -> None:
    """The refusals that need only the imported model, so that they come before any long work."""
    if settings.mode != "none":
        refuse_if_quantized(module)
    check_io_names(module, settings)
    settings.require_samples(samples is not None)
    missing = [s.key for s in module.signatures if s.inputs and not (samples and samples.covers(s))]
    if missing and settings.is_calibrated:
        raise CompileError(
            ErrorCode.INVALID_SAMPLES,
            f"Calibration needs samples for the signatures {listed(missing)} too. Add their "
            "inputs, or leave them out with `signatures`.",
        )


def has_own_rounding(imported: Module) -> bool:
    return is_quantization_aware(imported) or rounds_dynamically(imported)


def is_wanted(
    module: Module, settings: QuantizationSettings, imported: Module | None = None
) -> bool:
    if settings.mode != "none" or is_quantization_aware(module) or has_own_blocks(module):
        return True
    return imported is not None and rounds_dynamically(imported)


def quantize(
    module: Module,
    settings: QuantizationSettings,
    samples: Samples | None,
    log: PassLog,
    scratch: Path,
    passes: Sequence[Rule] = (),
    target: Capabilities = UNRESTRICTED,
    imported: Module | None = None,
    runner: Runner | None = None,
    optimized: Module | None = None,
    device: DeviceModel | None = None,
) -> tuple[Module, QuantizationSection]:
    """The quantized form of a verified float module, which is left as it is, and its account.

    `imported` is the module before the passes, which still shows how it normalizes its inputs.
    `runner` runs `module`, and so tells which generated inputs are valid.
    `optimized` is the module before it was legalized, which turned weights in blocks into floats.
    `device` is given if its costs are the times that the quantized file will take.
    With the mode `none`, a quantization-aware module that cannot be converted faithfully comes
    back as it is. A failure is a StageFailed, with the account as far as it got.
    """
    sources = {s.key: s for s in (imported or module).signatures}
    data = {s.key: data_for(s, sources[s.key], samples, runner) for s in module.signatures}
    typical = bool(samples and all(samples.covers(s) for s in module.signatures if s.inputs))
    run = _Quantization(Bench(module, data, scratch), settings, typical, log, device)
    try:
        if optimized and has_own_blocks(optimized):
            return run.keep_blocks(optimized, target), run.section
        if imported and rounds_dynamically(imported):
            return run.replace_dynamic_layers(imported, passes, target), run.section
        return run.quantize(passes, target), run.section
    except CompileError as error:
        raise StageFailed(error.code, error.message, quantization=run.section) from error


class _Quantization:
    def __init__(
        self,
        bench: Bench,
        settings: QuantizationSettings,
        typical: bool,
        log: PassLog,
        device: DeviceModel | None,
    ) -> None:
        """`typical` says that every signature runs on the user's samples."""
        self.bench, self.settings, self.typical, self.log = bench, settings, typical, log
        self.device = device if settings.mode == "int8" else None
        self.dynamic_layers = frozenset[str]()
        self.section = QuantizationSection(
            mode=settings.mode,
            status="failed",
            warnings=reporting.sample_warnings(bench, settings, typical),
            layers=[],
            samples=reporting.describe_samples(bench, settings, typical),
        )

    def quantize(self, passes: Sequence[Rule], target: Capabilities) -> Module:
        # The model's own scales then leave nothing to choose, and float is an acceptable result.
        has_own_scales = self.settings.mode == "none"
        try:
            prepared, constraints = prepare(self.bench, self.settings, passes, target, self.log)
            constraints.tunings = [rule for rule in passes if rule.phase is Phase.QUANTIZED]
            constraints.dynamic_layers = self.dynamic_layers
            constraints.shrinks_no_others = self.section.mode == "none"
            budget = Budget(self.bench, self.settings, self.typical)
            if has_own_scales:
                uncalibrated = Calibration(prepared, self.bench)
                scheme: Scheme = IntegerScheme(uncalibrated, constraints, Techniques())
                result = SearchResult([], budget.judge(scheme.build([])))
            else:
                scheme = self._scheme(prepared, constraints, budget)
                scheme, result = self._search(scheme, constraints, budget)
            self._describe(scheme, result)
        except CannotRun as error:
            if has_own_scales:
                return self._left_in_float(f"LiteRT cannot run the integer model ({error})")
            raise CompileError(
                ErrorCode.UNVERIFIED,
                f"The accuracy of the quantized model cannot be measured ({error}). Check that the "
                "model runs on all `samples`, or `exclude` the node that LiteRT names.",
            ) from error
        if missed := shortfalls(result.verdict):
            if has_own_scales:
                return self._left_in_float(f"in integers, {missed[0]}")
            raise reporting.budget_error(result, self.settings, self.typical)
        if has_own_scales and not self.section.int8_mac_share:
            return self._left_in_float("no layer has scales for both input and output")
        if not scheme.units:
            self.section.warnings.append("Nothing could be quantized; `layers` gives the reasons.")
        elif self.settings.mode == "int4":
            self.section.warnings += reporting.int4_warnings(self.section.mac_shares)
        elif self.settings.mode == "int8":
            self.section.warnings += reporting.int8_warnings(self.section.mac_shares)
        return scheme.build(result.promoted, self.log)

    def replace_dynamic_layers(
        self, imported: Module, passes: Sequence[Rule], target: Capabilities
    ) -> Module:
        """Quantizes the model without its own rounding, and then compares that with the source."""
        journal, source, asked = Journal(), self.bench, self.settings
        unrounded, names = without_rounding(imported, journal)
        journal.write_to(self.log)
        run_rules(unrounded, passes, self.log, PHASE)
        legalize(unrounded, self.log)
        self.bench, self.dynamic_layers = replace(source, original=unrounded), frozenset(names)
        if asked.mode == "none":
            self.settings = asked.model_copy(update={"mode": "dynamic"})
        try:
            module = self.quantize(passes, target)
            budget = Budget(source, asked, self.typical)
            likeness = Likeness.of(module.clone(), unrounded, budget)
            reporting.describe_likeness(self.section, likeness)
        except CompileError as error:
            if asked.mode != "none":
                raise
            self.bench = source
            return self._skipped(
                f"Its dynamically quantized layers are spelled out in float. {error.message}"
            )
        return module

    def keep_blocks(self, optimized: Module, target: Capabilities) -> Module:
        scheme = OwnBlocksScheme(*with_keys(optimized, self.settings, target))
        try:
            result = search(scheme, Budget(self.bench, self.settings, self.typical), self.log)
            self._describe(scheme, result)
        except CannotRun as error:
            return self._skipped(
                f"The weights are floats, as LiteRT fails on their blocks: {error}"
            )
        if missed := shortfalls(result.verdict):
            return self._skipped(f"The weights are floats, since with their blocks {missed[0]}.")
        return scheme.build(result.promoted, self.log)

    def _scheme(self, module: Module, constraints: Constraints, budget: Budget) -> Scheme:
        with_offset = set() if self.typical else layers_with_offset(module, constraints)
        journal = Journal()
        unfold_normalizations(module, constraints, self.bench, self.typical, journal)
        if not self.settings.is_calibrated:
            journal.write_to(self.log)
            if self.settings.mode == "int4":
                samples = self.bench if self.typical else None
                return Int4Scheme(module, constraints, with_offset, samples)
            return WeightScheme(module, constraints, with_offset)
        if self.settings.integer_only:
            for graph in module.graphs:
                write_as_products(graph, journal)
        standardize_outputs(module, constraints, budget.outputs, journal)
        journal.write_to(self.log)
        if self.settings.mode == "int8":
            constraints.for_outputs = protect_outputs(module, budget.outputs, constraints)
        if self.device:
            constraints.device = self.device
            constraints.savings = saved_by_tunings(module, self.device, constraints.tunings)
            constraints.allowed_time = allowed_time(module, self.device, constraints.savings)
        calibration = calibrate(module, self.bench, constraints.loops(module))
        placer = Placer(calibration, constraints)
        if self.settings.integer_only:
            _refuse_float_nodes(placer.obstacles)
        reporting.refuse_if_little_changes(placer.place([]), self.settings)
        scheme, self.section.techniques = tune(calibration, constraints, budget, self.log)
        if Feature.PER_CHANNEL_DENSE in constraints.target.costly_features:
            return share_dense_scales(scheme, constraints, budget, self.log)
        return scheme

    def _search(
        self, scheme: Scheme, constraints: Constraints, budget: Budget
    ) -> tuple[Scheme, SearchResult]:
        result = search(scheme, budget, self.log, _deadline(scheme, constraints))
        if not shortfalls(result.verdict) or not isinstance(scheme, IntegerScheme):
            return scheme, result
        # The corrections are estimates. Their error may be what remains once the worst is in float.
        if uncorrected := scheme.without_bias_correction():
            second = search(uncorrected, budget, self.log, _deadline(uncorrected, constraints))
            if not shortfalls(second.verdict):
                for name, finding in self.section.techniques.items():
                    finding.kept &= not name.endswith("bias_correction")
                self.log.summary(PHASE, "bias_correction", kept=False, reason="it misses the floor")
                return uncorrected, second
        return scheme, result

    def _describe(self, scheme: Scheme, result: SearchResult) -> None:
        section, placed = self.section, scheme.place(result.promoted)
        section.layers = reporting.describe_layers(scheme, result.promoted, self.bench)
        section.status = "failed" if shortfalls(result.verdict) else "passed"
        section.kernels = list(result.verdict)
        section.outputs = reporting.describe_outputs(result.verdict)
        section.mac_shares = reporting.mac_shares(scheme.module, placed)
        section.int8_mac_share = section.mac_shares.get("int8", 0.0)
        section.lifted = [unit.name for unit in result.promoted]
        section.sensitive = reporting.describe_sensitive(result.ranking)
        for node, placement in placed.items():
            if placement.reason:
                self.log.declined(PHASE, self.settings.mode, node, placement.reason)
        self.log.summary(PHASE, "budget", status=section.status, **section.mac_shares)

    def _left_in_float(self, reason: str) -> Module:
        return self._skipped(
            f"The model is quantization-aware, but its layers stay in float: {reason}. "
            "Try the mode 'int8' with `samples`."
        )

    def _skipped(self, warning: str) -> Module:
        section = self.section
        section.status, section.layers = "skipped", []
        section.int8_mac_share, section.mac_shares = 0.0, {"float32": 1.0}
        section.warnings.append(warning)
        self.log.summary(PHASE, "discard_changes", reason=warning)
        return self.bench.original


def _deadline(scheme: Scheme, constraints: Constraints) -> Deadline | None:
    """The costs say nothing of int16, to which `integer_only` promotes."""
    if (
        isinstance(scheme, IntegerScheme)
        and scheme.latency
        and not constraints.settings.integer_only
    ):
        return Deadline(scheme.latency, constraints.allowed_time, scheme.in_float())
    return None


def _refuse_float_nodes(obstacles: dict[Node, str]) -> None:
    if obstacles:
        shown = "; ".join(f"{node}: {reason}" for node, reason in list(obstacles.items())[:5])
        raise CompileError(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"`integer_only` cannot be met, because {len(obstacles)} nodes need floats. {shown}. "
            "Set `integer_only` to false, or end the graph before them with `outputs`.",
        )

"""import → optimize → fit to the device → verify → quantize → write → report."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from compiler_core.backends.registry import report_model
from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.compilation import PROGRAM, Compilation, Program
from compiler_core.devices.checking import check_on_device
from compiler_core.devices.cpu.latency import measure_latency
from compiler_core.devices.interface import DeviceFile, Observations
from compiler_core.devices.old_runtimes.quantized_forms import refuse_late_mode
from compiler_core.errors import NodeError, as_compile_error
from compiler_core.importers.huggingface.loader import LanguageModel
from compiler_core.importers.remedies import advise_cut
from compiler_core.importers.source import RefusedNodes, Source
from compiler_core.importers.tflite.metadata import DESCRIPTION, drop_metadata
from compiler_core.ir import Module
from compiler_core.language_pipeline import compile_language_model
from compiler_core.pictures.samples import read_samples
from compiler_core.quantize import stage as quantization
from compiler_core.quantize.own_blocks import expand_unwanted_blocks
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.quantization import QuantizationSection
from compiler_core.reporting.report import write_report
from compiler_core.reporting.section import StageFailed
from compiler_core.rewrite import Phase, Rewrite, Rule, protect_shared_weights, run_rules
from compiler_core.settings import Settings, parse_settings
from compiler_core.settings.gates import check_gates
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.uploads.limits import Limits
from compiler_core.verify.cases import Case
from compiler_core.verify.proof import prove
from compiler_core.verify.running import Runner
from compiler_core.verify.samples import Samples, as_samples


def compile_model(
    model: Path,
    out: Path,
    settings: Settings | None = None,
    samples: Path | None = None,
    limits: Limits | None = None,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> dict[str, Any]:
    """Compile a model file or folder into the folder `out`, and return the report.

    On failure it raises CompileError, having written the log and the report but no model.
    """
    settings = settings or parse_settings({})
    out.mkdir(parents=True, exist_ok=True)
    report = report_model().start(settings.in_force())
    limits = (limits or Limits()).for_upload(model, samples)
    with (
        tempfile.TemporaryDirectory(prefix="graphkiln-") as scratch,
        PassLog.writing_to(out) as log,
    ):
        job = Compilation(settings, limits, Path(scratch), out, log, report, on_stage)
        try:
            _run(job, model, samples)
            report.status = "succeeded"
        except Exception as error:
            failure = as_compile_error(error)
            report.mark_failed(failure)
            log.summary("report", "job", error=failure.code.value, message=failure.message)
            if failure is error:
                raise
            raise failure from error
        finally:
            report.nodes = job.fates
            report.record_framework_versions()
            write_report(report.to_json(), out)
    return report.to_json()


def _run(job: Compilation, model: Path, samples: Path | None) -> None:
    with job.stage("import"):
        source = job.import_model(model)
    if isinstance(source, LanguageModel):
        compile_language_model(job, source, samples)
    else:
        try:
            _GraphStages(job).run(source, samples)
        except NodeError as refusal:
            flow = source.dataflow(refusal.nodes) if source.dataflow else None
            advise_cut(refusal, flow, job.settings, partial(_try_cut, job, model))
            raise
    job.report.sha256 = {each.path.name: each.hand_over(job.out) for each in job.outputs}


def _try_cut(failed: Compilation, model: Path, cut: Settings) -> None:
    """Writes the artifacts in float, unchecked: that shows whether any node is still refused."""
    settings = cut.model_copy(update={"quantization": QuantizationSettings()})
    report = report_model().start(settings.in_force())
    with tempfile.TemporaryDirectory(dir=failed.scratch) as folder:
        scratch = Path(folder)
        job = Compilation(settings, failed.limits, scratch, scratch, PassLog(), report)
        source = job.import_model(model)
        module, _ = _GraphStages(job).optimize(source, job.log)
        try:
            job.write_outputs(module, job.fit(module))
        except NodeError as error:
            refusal = RefusedNodes(error.code, error.message, error.nodes)
            refusal.dataflow = source.dataflow(error.nodes) if source.dataflow else None
            raise refusal from None


@dataclass
class _GraphStages:
    job: Compilation
    # By signature, the cases that proved the float model.
    cases: dict[str, list[Case]] = field(default_factory=dict)
    observed: Observations = field(default_factory=Observations)

    def run(self, source: Source, samples_file: Path | None) -> None:
        job = self.job
        with job.stage("import"):
            samples = None
            if samples_file:
                samples, notes = read_samples(
                    samples_file, source.module, job.settings.images, job.limits, job.scratch
                )
                job.report.notes += notes
            example = None
            if source.example:
                example = as_samples(source.example, source.module, job.limits, job.scratch)
            mode = job.settings.quantization.mode
            refuse_late_mode(job.settings.min_runtime, mode)
            quantization.check_request(source.module, job.settings.quantization, samples)
            notes = expand_unwanted_blocks(source.module, mode, job.capabilities, job.log)
            job.report.notes += notes
        with job.stage("optimize"):
            module, history = self.optimize(source, job.log)
            job.record_rewrites(history)
        quantizes = quantization.is_wanted(module, job.settings.quantization, source.module)
        with job.stage("emit"):
            program = job.fit(module, is_final=not quantizes)
            if not quantizes:
                job.write_outputs(module, program)
        with job.stage("verify"):
            reference = self._verify(source, program, samples, example, history)
            if not quantizes:
                self._check_on_device(program, reference, samples or example)
            job.check_outputs(reference, samples or example)
        if quantizes:
            with job.stage("quantize"):
                program = self._quantize(source, module, program, samples)
        with job.stage("report"):
            self._describe_deployment(source, program, samples)

    def _passes_for(self, source: Source) -> list[Rule]:
        has_own_scales = quantization.has_own_rounding(source.module)
        return self.job.settings.passes_for_integers if has_own_scales else self.job.settings.passes

    def optimize(
        self, source: Source, log: PassLog, stop_after: int | None = None
    ) -> tuple[Module, list[Rewrite]]:
        module = source.module.clone()
        passes = self._passes_for(source)
        protect_shared_weights(module, passes)
        return module, run_rules(module, passes, log, stop_after=stop_after)

    def _verify(
        self,
        source: Source,
        program: Program,
        samples: Samples | None,
        example: Samples | None,
        history: list[Rewrite],
    ) -> Runner:
        """Returns the reference that judged."""
        job = self.job

        def replay(count: int) -> tuple[Module, Runner]:
            earlier, _ = self.optimize(source, PassLog(), stop_after=count)
            shutil.rmtree(folder := job.scratch / "replay", ignore_errors=True)
            folder.mkdir()
            return earlier, emit_tflite(earlier, folder / PROGRAM, PassLog())

        size = program.figures.bytes
        proof = prove(
            source, program.module, program.runner, size, samples, history, replay, example
        )
        job.report.verification = proof.verification
        job.log.summary("verify", "litert", status=proof.verification.status)
        self.cases = proof.cases
        return proof.reference

    def _check_on_device(
        self,
        program: Program,
        reference: Runner,
        samples: Samples | None,
        unquantized: Runner | None = None,
    ) -> None:
        job = self.job
        file = DeviceFile(program.module, program.path, program.runner, program.memory)
        file = replace(file, cases=self.cases, unquantized=unquantized)
        so_far = job.report.verification
        job.report.verification, self.observed = check_on_device(
            job.device, file, reference, samples, so_far, job.log
        )

    def _quantize(
        self, source: Source, optimized: Module, verified: Program, samples: Samples | None
    ) -> Program:
        job = self.job
        settings = job.settings
        is_timed = job.device.times_int8 and all(b.uses_device_kernels for b in settings.backends)
        try:
            module, section = quantization.quantize(
                verified.module,
                settings.quantization_in_force,
                samples,
                job.log,
                job.scratch,
                self._passes_for(source),
                job.capabilities,
                source.module,
                verified.runner,
                optimized,
                job.device if is_timed else None,
            )
        except StageFailed as failure:
            unfinished = failure.sections["quantization"]
            assert isinstance(unfinished, QuantizationSection)
            unfinished.float_bytes = verified.figures.bytes
            raise
        section.float_bytes = verified.figures.bytes
        job.report.quantization = section
        tunings = {rule.name for rule in settings.passes if rule.phase is Phase.QUANTIZED}
        job.report.rewrites |= {name: n for name, n in job.log.rewrites.items() if name in tunings}
        keeps_interface = not settings.quantization.has_integer_io
        if not keeps_interface:
            why = "it describes the inputs and outputs from before `io_type` made them integers"
            job.report.notes += drop_metadata(module, DESCRIPTION, why)
        program = job.fit(module)
        if program.figures.bytes > verified.figures.bytes:
            section.warnings.append(
                f"The quantized file has {program.figures.bytes:,} bytes, more than the "
                f"{verified.figures.bytes:,} of the float file: scales take room, and sparse "
                "weights are expanded. If size is the aim, leave `quantization` out."
            )
        job.write_outputs(module, program)
        # Their reference is the file that met the budget.
        fitting = samples if keeps_interface else None
        self._check_on_device(program, program.runner, fitting, verified.runner)
        job.check_outputs(program.runner, fitting)
        return program

    def _describe_deployment(
        self, source: Source, program: Program, samples: Samples | None
    ) -> None:
        job = self.job
        deployment = job.describe_deployment(program)
        if self.observed.delegation:
            deployment.delegates[job.device.name] = self.observed.delegation
        if job.settings.measure_latency:
            deployment.latency = measure_latency(
                source.module, source.format == "tflite", program.module, program.path, samples
            )
        job.report.gates = check_gates(job.settings.gates, program.figures, deployment)

"""What a job holds, and the steps that every kind of model takes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from compiler_core.backends.capabilities import Capabilities
from compiler_core.backends.chat import Chat
from compiler_core.backends.interface import Order
from compiler_core.backends.outputs import Output
from compiler_core.backends.tflite.emit import write_legalized
from compiler_core.backends.tflite.runner import LiteRtRunner
from compiler_core.decompositions.composites import with_cells_spelled_out
from compiler_core.devices.facts import describe_deployment
from compiler_core.devices.interface import Device, MemoryRequest
from compiler_core.devices.old_runtimes.quantized_forms import capabilities_of
from compiler_core.devices.old_runtimes.runtime import fit_runtime, refuse_if_too_large
from compiler_core.devices.registry import DEVICES
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.fates.tracing import Tracer
from compiler_core.importers.loading import load_source
from compiler_core.importers.source import Source
from compiler_core.ir import Module
from compiler_core.pictures.folding import fold_scaling
from compiler_core.pictures.labels import attach_labels, check_labels
from compiler_core.reporting.deployment import Deployment, Memory
from compiler_core.reporting.fates import NodeFate
from compiler_core.reporting.model import Figures, describe_interface, measure
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.report import Report, write_report
from compiler_core.rewrite import Rewrite
from compiler_core.settings import Settings
from compiler_core.uploads.files import total_size
from compiler_core.uploads.limits import Limits
from compiler_core.verify.running import Runner
from compiler_core.verify.samples import Samples

# Whatever the targets, this file proves the passes, and traces a fault to one of them.
PROGRAM, _QUANTIZED = "program.tflite", "quantized.tflite"


@dataclass
class Program:
    """A module as it was fitted to the device and written."""

    module: Module
    path: Path
    runner: LiteRtRunner
    figures: Figures
    memory: Memory | None


@dataclass
class Compilation:
    settings: Settings
    limits: Limits
    scratch: Path
    out: Path
    log: PassLog
    report: Report
    on_stage: Callable[[str], None] = lambda stage: None
    imported: Module = field(init=False)
    tracer: Tracer = field(init=False)
    # They join the report only when it is written for the last time, as they are its largest part.
    fates: list[NodeFate] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)

    @property
    def device(self) -> Device:
        return DEVICES[self.settings.device]

    @property
    def capabilities(self) -> Capabilities:
        """The quantized forms that the runtime, the device and every target compute."""
        common = capabilities_of(self.settings.min_runtime) & self.device.capabilities
        for backend in self.settings.backends:
            common &= backend.capabilities
        return common

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A stage that is entered again goes on."""
        if name not in self.report.seconds:
            self.on_stage(name)
        started = time.perf_counter()
        try:
            yield
        finally:
            seconds = self.report.seconds.get(name, 0) + time.perf_counter() - started
            self.report.seconds[name] = round(seconds, 3)
            self._record_sections()
        write_report(self.report.to_json(), self.out)

    def _record_sections(self) -> None:
        for output in self.outputs:
            if output.backend.section_type:
                setattr(self.report, output.backend.name, output.artifact.section)

    def import_model(self, model: Path) -> Source:
        source = load_source(model, self.settings, self.limits, self.scratch)
        source = fold_scaling(source, self.settings.images)
        check_labels(source.module, self.settings)
        self.imported, self.tracer = source.module, Tracer(source.nodes, source.module)
        report = self.report
        report.format, report.importer = source.format, source.importer
        report.interface = describe_interface(source.module)
        report.dropped_signatures = source.dropped_signatures
        report.notes += source.notes
        spelled_out = with_cells_spelled_out(source.module, self.settings.passes)
        report.before = measure(spelled_out, total_size(source.files))
        report.seconds["framework"] = round(source.framework_seconds, 3)
        self.log.summary("import", source.format, operators=report.before.operators)
        for note in source.notes:
            self.log.summary("import", source.format, note=note)
        for key, reason in source.dropped_signatures.items():
            self.log.summary("import", source.format, dropped_signature=key, reason=reason)
        return source

    def record_rewrites(self, history: list[Rewrite]) -> None:
        self.report.versions[f"{self.device.name}_costs"] = str(self.device.cost_version)
        self.report.rewrites = dict(Counter(rewrite.rule for rewrite in history))

    def fit(self, module: Module, is_final: bool = True) -> Program:
        """`module` is left as it is, for the backends."""
        fitted, path = module.clone(), self.scratch / PROGRAM
        if path.exists():
            path = self.scratch / _QUANTIZED
        runtime = self.device if is_final else self.device.before_quantizing()
        fit_runtime(fitted, self.settings.min_runtime, self.log, runtime)
        memory = None
        if is_final:
            request = MemoryRequest(self.settings.gates.max_arena_bytes, self.settings.plan_arena)
            arranged = self.device.fit_memory(fitted, request, self.scratch, self.log)
            fitted, memory = arranged.module, arranged.memory
            self.report.notes += arranged.notes
            self.report.notes += attach_labels(fitted, self.imported, self.settings)
        runner = write_legalized(fitted, path)
        passes = {rule.name for rule in self.settings.passes}
        self.fates = self.tracer.fates(fitted, runner.tables, self.log.ledger, passes)
        self.report.after = measure(fitted, path.stat().st_size)
        self.report.interface = describe_interface(fitted)
        return Program(fitted, path, runner, self.report.after, memory)

    def write_outputs(self, module: Module, program: Program, chat: Chat | None = None) -> None:
        for backend in self.settings.backends:
            own_settings = getattr(self.settings, backend.name) if backend.settings_type else None
            path = self.scratch / backend.file_name
            order = Order(module, program.path, own_settings, self.log, program.memory, chat)
            artifact = backend.write(order, path)
            self.outputs.append(Output(backend, artifact, path))
            self.report.notes += artifact.notes

    def check_outputs(self, reference: Runner, samples: Samples | None) -> None:
        """Then the job has its proof, or has leave to go without."""
        verdict = self.report.verification
        for output in self.outputs:
            verdict = output.check(verdict, reference, samples, self.log)
        self.report.verification = verdict
        if verdict.status != "unverified":
            return
        if not self.settings.allow_unverified:
            raise CompileError(
                ErrorCode.UNVERIFIED,
                f"The result cannot be verified. {verdict.reason} To accept it unverified, set "
                "`allow_unverified`.",
            )
        verdict.status = "skipped"

    def describe_deployment(self, program: Program, is_language_model: bool = False) -> Deployment:
        refuse_if_too_large(program.path, self.settings.min_runtime)
        deployment = describe_deployment(
            program.module, program.path, self.device, is_language_model
        )
        deployment.memory, self.report.deployment = program.memory, deployment
        return deployment

"""import → optimize → emit → verify → quantize → report."""

import hashlib
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from compiler_core.backends.capabilities import NNAPI_CAPABILITIES
from compiler_core.backends.nnapi.backend import NNAPI, NnapiTarget
from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.backends.tflite.runner import LiteRtRunner
from compiler_core.devices.cpu.latency import measure_latency
from compiler_core.devices.facts import describe_deployment
from compiler_core.devices.old_runtimes.quantized_forms import capabilities_of
from compiler_core.devices.old_runtimes.runtime import fit_runtime, refuse_if_too_large
from compiler_core.errors import CompileError, ErrorCode, as_compile_error, listed
from compiler_core.importers.loading import load_source
from compiler_core.importers.source import Source
from compiler_core.importers.tflite.metadata import DESCRIPTION, drop_metadata
from compiler_core.ir import Module
from compiler_core.ir.costs import measure
from compiler_core.ir.tracing import trace_transposes
from compiler_core.passes import enabled_passes
from compiler_core.quantize import stage as quantization
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.report import (
    Report,
    describe_interface,
    framework_versions,
    mark_failed,
    new_report,
    write_report,
)
from compiler_core.rewrite import Rewrite, protect_shared_weights, run_rules
from compiler_core.settings import Settings
from compiler_core.settings.gates import check_gates
from compiler_core.uploads.limits import Limits
from compiler_core.verify.proof import prove
from compiler_core.verify.running import Runner
from compiler_core.verify.samples import Samples

TFLITE = "model.tflite"


def compile_model(
    model: Path,
    out: Path,
    settings: Settings | None = None,
    samples: Path | None = None,
    limits: Limits | None = None,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Compile a model file or folder into the folder `out`, and return the report.

    On failure it raises CompileError, having written the log and the report but no model.
    """
    settings = settings or Settings()
    out.mkdir(parents=True, exist_ok=True)
    report = new_report(settings)
    with (
        tempfile.TemporaryDirectory(prefix="graphkiln-") as scratch,
        PassLog.writing_to(out) as log,
    ):
        job = _Compilation(settings, limits or Limits(), Path(scratch), out, log, report, on_stage)
        try:
            job.run(model, samples)
            report["status"] = "succeeded"
        except Exception as error:
            failure = as_compile_error(error)
            mark_failed(report, failure.code, failure.message)
            log.summary("report", "job", error=failure.code.value, message=failure.message)
            if failure is error:
                raise
            raise failure from error
        finally:
            report["versions"] |= framework_versions()
            write_report(report, out)
    return report


def _check_signatures(settings: Settings, source: Source) -> None:
    keys = [signature.key for signature in source.module.signatures]
    if settings.signatures and set(settings.signatures) != set(keys):
        raise CompileError(
            ErrorCode.INVALID_SETTINGS,
            f"`signatures` chooses among a SavedModel's signatures only. This model keeps "
            f"{listed(keys)}; leave the setting out.",
        )


@dataclass
class _Compilation:
    settings: Settings
    limits: Limits
    scratch: Path
    out: Path
    log: PassLog
    report: Report
    on_stage: Callable[[str], None]

    def run(self, model: Path, samples_file: Path | None) -> None:
        with self._stage("import"):
            source = self._import(model)
            samples = None
            if samples_file:
                samples = Samples(samples_file, source.module, self.limits, self.scratch)
            quantization.check_request(source.module, self.settings.quantization, samples)
        with self._stage("optimize"):
            module, history = self._optimize(source, self.log)
            self.report["rewrites"] = dict(Counter(rewrite.rule for rewrite in history))
        with self._stage("emit"):
            quantizes = quantization.is_wanted(module, self.settings.quantization)
            nnapi = None if quantizes else self._emit_nnapi(module)
            # For either target, this file proves the passes, and traces a fault to one of them.
            artifact = self._emit(module)
        with self._stage("verify"):
            self._verify(source, module, artifact, samples, history, nnapi)
        if quantizes:
            with self._stage("quantize"):
                module = self._quantize(source, module, samples)
        with self._stage("report"):
            self._describe_deployment(source, module, samples)
        check_gates(self.settings.gates, self.report)
        # They tie the models to this report, wherever the files are copied.
        checksums = self.report["sha256"] = {}
        for target, name in (("tflite", TFLITE), ("nnapi", NNAPI)):
            if target in self.settings.targets:
                shutil.move(self.scratch / name, self.out / name)
                with (self.out / name).open("rb") as file:
                    checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        self.on_stage(name)
        started = time.perf_counter()
        try:
            yield
        finally:
            self.report["seconds"][name] = round(time.perf_counter() - started, 3)
        write_report(self.report, self.out)

    def _import(self, model: Path) -> Source:
        source = load_source(model, self.settings, self.limits, self.scratch)
        _check_signatures(self.settings, source)
        trace_transposes(source.module)
        size = sum(path.stat().st_size for path in [model, *model.rglob("*")] if path.is_file())
        self.report["seconds"]["framework"] = round(source.framework_seconds, 3)
        before = measure(source.module)
        self.report.update(
            format=source.format,
            importer=source.importer,
            interface=describe_interface(source.module),
            dropped_signatures=source.dropped_signatures,
            notes=source.notes,
            before={"bytes": size, **before},
        )
        self.log.summary("import", source.format, operators=before["operators"])
        for note in source.notes:
            self.log.summary("import", source.format, note=note)
        for key, reason in source.dropped_signatures.items():
            self.log.summary("import", source.format, dropped_signature=key, reason=reason)
        return source

    def _optimize(
        self, source: Source, log: PassLog, stop_after: int | None = None
    ) -> tuple[Module, list[Rewrite]]:
        module = source.module.clone()
        passes = enabled_passes(self.settings.knobs, self.settings.preset)
        protect_shared_weights(module, passes)
        return module, run_rules(module, passes, log, stop_after=stop_after)

    def _emit(self, module: Module) -> LiteRtRunner:
        fit_runtime(module, self.settings.min_runtime, self.log)
        artifact = emit_tflite(module, self.scratch / TFLITE, self.log)
        size = (self.scratch / TFLITE).stat().st_size
        self.report.update(
            after={"bytes": size, **measure(module)}, interface=describe_interface(module)
        )
        return artifact

    def _emit_nnapi(self, module: Module) -> NnapiTarget | None:
        if "nnapi" not in self.settings.targets:
            return None
        nnapi = NnapiTarget(module, self.settings.nnapi, self.log)
        self.report["nnapi"] = nnapi.report
        nnapi.write(self.scratch / NNAPI)
        self.report["notes"] = [*self.report["notes"], *nnapi.notes]
        return nnapi

    def _quantize(self, source: Source, module: Module, samples: Samples | None) -> Module:
        """Replace the verified float artifact by a quantized one."""
        settings = self.settings
        section = self.report["quantization"] = {"float_bytes": self.report["after"]["bytes"]}
        passes = enabled_passes(settings.knobs, settings.preset)
        target = capabilities_of(settings.min_runtime)
        if "nnapi" in settings.targets:
            target &= NNAPI_CAPABILITIES
        module = quantization.quantize(
            module,
            settings.quantization,
            samples,
            self.log,
            self.scratch,
            section,
            passes,
            target,
            source.module,
        )
        if settings.quantization.io_type != "float32":
            why = "it describes the inputs and outputs from before `io_type` made them integers"
            self.report["notes"] = [*self.report["notes"], *drop_metadata(module, DESCRIPTION, why)]
        nnapi = self._emit_nnapi(module)
        (self.scratch / TFLITE).unlink()  # Not overwritten: the float file may still be mapped.
        artifact = self._emit(module)
        if (size := self.report["after"]["bytes"]) > section["float_bytes"]:
            section["warnings"].append(
                f"The quantized file has {size:,} bytes, more than the {section['float_bytes']:,} "
                "of the float file: scales take room, and sparse weights are expanded. If size is "
                "the aim, leave `quantization` out."
            )
        if nnapi:  # Its reference is the file that met the budget.
            fitting = samples if settings.quantization.io_type == "float32" else None
            nnapi.verify(artifact, fitting, self.scratch, self.report["verification"])
            self._require_proof()
        return module

    def _describe_deployment(self, source: Source, module: Module, samples: Samples | None) -> None:
        path = self.scratch / TFLITE
        refuse_if_too_large(path, self.settings.min_runtime)
        facts = self.report["deployment"] = describe_deployment(module, path)
        if self.settings.measure_latency:
            facts["latency"] = measure_latency(source, module, path, samples)

    def _verify(
        self,
        source: Source,
        module: Module,
        artifact: LiteRtRunner,
        samples: Samples | None,
        history: list[Rewrite],
        nnapi: NnapiTarget | None,
    ) -> None:
        def replay(count: int) -> tuple[Module, Runner]:
            earlier, _ = self._optimize(source, PassLog(), stop_after=count)
            shutil.rmtree(folder := self.scratch / "replay", ignore_errors=True)
            folder.mkdir()
            return earlier, emit_tflite(earlier, folder / TFLITE, PassLog())

        verdict, size = self.report["verification"], self.report["after"]["bytes"]
        prove(source, module, artifact, size, samples, history, replay, verdict)
        if nnapi:
            outranked = "first_reference" in verdict and source.second_opinion
            nnapi.verify(outranked or source.reference, samples, self.scratch, verdict)
        self._require_proof()

    def _require_proof(self) -> None:
        verdict = self.report["verification"]
        if verdict["status"] == "unverified" and self.settings.allow_unverified:
            verdict["status"] = "skipped"
        self.log.summary("verify", "litert", status=verdict["status"])
        if verdict["status"] == "unverified":
            raise CompileError(
                ErrorCode.UNVERIFIED,
                f"The result cannot be verified. {verdict['reason']} To accept it unverified, set "
                "`allow_unverified`.",
            )

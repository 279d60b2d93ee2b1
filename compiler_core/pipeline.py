"""import → optimize → emit → verify → report."""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.costs import measure
from compiler_core.errors import CompileError, ErrorCode, as_compile_error
from compiler_core.importers.loading import load_source
from compiler_core.importers.source import Source
from compiler_core.ir import Module
from compiler_core.limits import Limits
from compiler_core.passes import enabled_passes
from compiler_core.passlog import PassLog
from compiler_core.report import (
    Report,
    describe_interface,
    framework_versions,
    mark_failed,
    new_report,
    write_report,
)
from compiler_core.rewrite import Rewrite, run_rules
from compiler_core.running import Kernels, Runner
from compiler_core.samples import Samples
from compiler_core.settings import Settings
from compiler_core.verify.blame import blame
from compiler_core.verify.compare import TOLERANCE
from compiler_core.verify.judge import Mismatch
from compiler_core.verify.verifier import verify

TFLITE = "model.tflite"

_LARGE_BYTES = 2**28


def compile_model(
    model: Path,
    out: Path,
    settings: Settings | None = None,
    samples: Path | None = None,
    limits: Limits | None = None,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Compile a model file or folder into the folder `out`, and return the report.

    On failure it raises CompileError, and leaves the log and the report but no model.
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
        with self._stage("optimize"):
            module, history = self._optimize(source, self.log)
            self.report["rewrites"] = dict(Counter(rewrite.rule for rewrite in history))
        with self._stage("emit"):
            artifact = emit_tflite(module, self.scratch / TFLITE, self.log)
            size = (self.scratch / TFLITE).stat().st_size
            self.report.update(
                after={"bytes": size, **measure(module)}, interface=describe_interface(module)
            )
        with self._stage("verify"):
            try:
                self._verify(source, module, artifact, samples)
            except Mismatch as mismatch:
                raise self._blame(mismatch, source, history) from None
        shutil.move(self.scratch / TFLITE, self.out / TFLITE)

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
        size = sum(path.stat().st_size for path in [model, *model.rglob("*")] if path.is_file())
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
        for key, reason in source.dropped_signatures.items():
            self.log.summary("import", source.format, dropped_signature=key, reason=reason)
        return source

    def _optimize(
        self, source: Source, log: PassLog, stop_after: int | None = None
    ) -> tuple[Module, list[Rewrite]]:
        module, passes = source.module.clone(), enabled_passes(self.settings.knobs)
        return module, run_rules(module, passes, log, stop_after=stop_after)

    def _verify(
        self, source: Source, module: Module, artifact: Runner, samples: Samples | None
    ) -> None:
        verification = self.report["verification"]
        verification.update(
            reference=source.reference.name,
            runtime=artifact.name,
            kernels=list(Kernels),
            tolerance=TOLERANCE,
        )
        # Each thread holds its own repacked copy of the weights.
        threads = 2 if self.report["after"]["bytes"] < _LARGE_BYTES else 0
        findings = verify(module, source.reference, artifact, samples, threads=threads)
        obstacles = " ".join(f"{f.signature!r}: {f.obstacle}" for f in findings if f.obstacle)
        worst = max((error for f in findings for error in f.errors.values()), default=None)
        status = "skipped" if self.settings.allow_unverified else "unverified"
        verification.update(
            status=status if obstacles else "passed",
            reason=obstacles or None,
            max_error=worst,
            signatures=[finding.to_json() for finding in findings],
        )
        self.log.summary(
            "verify",
            "litert",
            status=verification["status"],
            cases=sum(len(f.cases) for f in findings),
        )
        if verification["status"] == "unverified":
            raise CompileError(
                ErrorCode.UNVERIFIED,
                f"The result cannot be verified. {obstacles} To accept it unverified, set "
                "`allow_unverified`.",
            )

    def _blame(self, mismatch: Mismatch, source: Source, history: list[Rewrite]) -> CompileError:
        def replay(count: int) -> tuple[Module, Runner]:
            module, _ = self._optimize(source, PassLog(), stop_after=count)
            shutil.rmtree(folder := self.scratch / "replay", ignore_errors=True)
            folder.mkdir()
            return module, emit_tflite(module, folder / TFLITE, PassLog())

        self.report["verification"]["status"] = "failed"
        found = blame(mismatch, history, replay, source.reference)
        self.report["verification"].update({"pass": found.rule, "tensor": found.tensor})
        return found.error

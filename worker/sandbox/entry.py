"""What runs inside the sandbox."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compiler_core.errors import CompileError
from compiler_core.importers.loading import import_frameworks
from compiler_core.inspection import inspect_model
from compiler_core.limits import Limits
from compiler_core.nnapi_target import NNAPI
from compiler_core.pipeline import TFLITE, compile_model
from compiler_core.report import Report, write_report
from compiler_core.settings import parse_settings


def preload() -> None:
    import_frameworks()


def compile_job(
    send: Callable[..., None],
    model: str,
    out: str,
    settings: dict[str, Any],
    limits: dict[str, int],
    samples: str | None = None,
) -> None:
    try:
        report = compile_model(
            Path(model),
            Path(out),
            parse_settings(settings),
            Path(samples) if samples else None,
            Limits(**limits),
            on_stage=lambda stage: send(stage=stage),
        )
    except CompileError as error:
        send(done=True, code=error.code, message=error.message)
    else:
        _record_checksums(report, Path(out))
        send(done=True, dropped_signatures=report["dropped_signatures"], seconds=report["seconds"])


def _record_checksums(report: Report, out: Path) -> None:
    """They tie the models to this report, wherever the files are copied."""
    report["sha256"] = {}
    for path in filter(Path.exists, (out / TFLITE, out / NNAPI)):
        with path.open("rb") as file:
            report["sha256"][path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    write_report(report, out)


def inspect_job(
    send: Callable[..., None], model: str, out: str, limits: dict[str, int], **_: Any
) -> None:
    send(stage="inspect")
    try:
        inspect_model(Path(model), Path(out), Limits(**limits))
    except CompileError as error:
        send(done=True, code=error.code, message=error.message)
    else:
        send(done=True)


def do_nothing(send: Callable[..., None]) -> None:
    """Shows that the fork server is up, and that a process can be confined."""

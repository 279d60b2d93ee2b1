"""The JSON that the API returns. The server and the client share these."""

import json
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from graphkiln.display import Block, Displayed, Table

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
JobKind = Literal["compile", "inspect"]

_EXAMPLE_ID = "5f0c1d7e9b2a4c6d8e3f7a1b2c4d6e8f"
_EXAMPLE_JOB: dict[str, Any] = {
    "id": _EXAMPLE_ID,
    "kind": "compile",
    "status": "succeeded",
    "stage": None,
    "progress": None,
    "error": None,
    "model": {"name": "tiny_cnn.pbtxt", "size": 5120, "sha256": "9c1185a5" * 8},
    "samples": None,
    "settings": {"knobs": {"fuse_relu": False}},
    "labels": {"commit": "4f2a9c1"},
    "cached": False,
    "webhook": None,
    "sweep_id": None,
    "attempts": 1,
    "dropped_signatures": {},
    "created_at": "2027-01-04T09:30:00Z",
    "started_at": "2027-01-04T09:30:00Z",
    "finished_at": "2027-01-04T09:30:01Z",
    "artifacts": [
        {
            "name": "model.tflite",
            "size": 2048,
            "sha256": "4e074085" * 8,
            "url": f"/v1/jobs/{_EXAMPLE_ID}/artifacts/model.tflite",
        }
    ],
}


class Document(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class File(Document):
    name: str
    size: int
    sha256: str


class Artifact(File):
    url: str
    """The path to download it from, on this server."""


class Upload(File):
    id: str
    """Give it as a job's `model_id` or `samples_id`."""
    created_at: datetime


class UploadPage(Document):
    files: list[Upload]
    """Newest first."""
    next_cursor: str | None
    """Pass it as `cursor` for the next page. Null on the last."""


class Webhook(Document):
    url: str
    status: Literal["pending", "delivered", "failed"]
    attempts: int


class JobError(Document):
    code: str
    """Stable, for programs."""
    message: str
    """The cause and the remedy, for people."""


class Progress(Document):
    """How far a long stage has come with one of its steps."""

    what: str
    """Such as `rounding layers`. It is for people, and may change."""
    done: int
    total: int

    def __str__(self) -> str:
        return f"{self.what}: {self.done:,} of {self.total:,}"


class Job(Displayed, Document):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE_JOB]})

    id: str
    kind: JobKind
    status: JobStatus
    stage: str | None
    """The stage that is running, or that the job stopped in."""
    progress: Progress | None = None
    error: JobError | None
    model: File
    samples: File | None
    settings: dict[str, Any]
    """As submitted. `report.json` has them with the defaults filled in."""
    labels: dict[str, str]
    cached: bool
    """Whether the artifacts are those of an identical, earlier job."""
    webhook: Webhook | None
    sweep_id: str | None = None
    """The sweep that it is a variant of."""
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    artifacts: list[Artifact]
    """A failed job keeps its log and its report."""
    dropped_signatures: dict[str, str]
    """A SavedModel's signatures that did not convert, each with the reason."""

    @property
    def is_final(self) -> bool:
        return self.status not in ("queued", "running")

    def _headline(self) -> str:
        state = f"{self.status}, from the cache" if self.cached else self.status
        stage = f" in {self.stage}" if self.stage else ""
        progress = f" ({self.progress})" if self.progress else ""
        return f"Job {self.id} ({self.kind} {self.model.name!r}): {state}{stage}{progress}"

    def _blocks(self) -> list[Block]:
        cause = [f"{self.error.message} [{self.error.code}]"] if self.error else []
        return [self._headline(), *cause]


class JobPage(Document):
    jobs: list[Job]
    """Newest first."""
    next_cursor: str | None
    """Pass it as `cursor` for the next page. Null on the last."""


class JobEvent(Document):
    """A job's state after one change."""

    number: int
    """From 1, without gaps. It is also the server-sent event's id."""
    status: JobStatus
    stage: str | None
    progress: Progress | None = None
    """Left out unless the stage is counting."""
    attempts: int
    at: datetime


class Variant(Document):
    """One job of a sweep. A figure is null until it is measured, or if it does not apply."""

    job_id: str
    name: str
    settings: dict[str, Any]
    """Submit them as a job's to get this result again."""
    status: JobStatus
    stage: str | None
    progress: Progress | None
    error: JobError | None
    applies: bool
    """False if it failed only because its mode is not for this kind of model."""
    interrupted: bool
    """Whether a cancel, a limit or a lost worker stopped it. It might have been the best."""
    cached: bool
    bytes: int | None
    latency_ms: float | None
    """On one thread of a worker's CPU, and scaled so that the variants can be compared."""
    top1_agreement: float | None
    """With the float model, of the worst output. Null too for a file that is not quantized."""
    snr_db: float | None
    kl_divergence: float | None
    """For a language model."""
    same_as: str | None
    """The id of an earlier variant's job that wrote the very same files, and stands for both."""
    pareto: bool
    """Whether it succeeded, and no other beats it in size, latency and accuracy at once."""

    @property
    def outcome(self) -> str:
        if self.error:
            return self.error.code if self.applies else "does not apply"
        return self.status

    @property
    def accuracy(self) -> str:
        figures = {
            "agreement {:.3f}": self.top1_agreement,
            "{:.1f} dB": self.snr_db,
            "KL {:.3f}": self.kl_divergence,
        }
        known = [form.format(value) for form, value in figures.items() if value is not None]
        return ", ".join(known) or ("as the source" if self.status == "succeeded" else "")


class Comparison(Displayed, Document):
    status: JobStatus
    """It has `succeeded` once all variants have ended, one of them has succeeded, and none was lost
    to a fault of the server."""
    objective: Literal["balanced", "speed"]
    variants: list[Variant]
    best: str | None
    """Once it has succeeded, the id of the job with the smallest file that met the floors and the
    gates. Under the objective `speed`, of the fastest."""
    error: JobError | None
    """Why it has failed."""

    @property
    def is_final(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def best_variant(self) -> Variant | None:
        return next((each for each in self.variants if each.job_id == self.best), None)

    def _blocks(self) -> list[Block]:
        heading = ("variant", "bytes", "latency", "accuracy", "")
        lines: list[Block] = [Table([*map(self._row, self.variants)], "<>><<", heading)]
        names_by_message: dict[str, list[str]] = {}
        for each in self.variants:
            if each.error:
                names_by_message.setdefault(each.error.message, []).append(each.name)
        lines += [f"{'; '.join(names)}: {message}" for message, names in names_by_message.items()]
        if best := self.best_variant:
            lines += self._verdict(best)
        return lines

    def _verdict(self, best: Variant) -> list[str]:
        goes_by_time = self.objective == "speed" and best.latency_ms is not None
        merit = "fastest" if goes_by_time else "smallest"
        lines = [f"The {merit} that meets the floors and gates is {best.name}."]
        times = [each.latency_ms for each in self.variants if each.pareto and each.latency_ms]
        if goes_by_time and times and best.latency_ms != min(times):
            lines.append("It is the smallest of those whose times are too close to tell apart.")
        if interrupted := sum(each.interrupted for each in self.variants):
            lines.append(
                f"But {interrupted} of the {len(self.variants)} variants did not run to the end, "
                "so a better one may be missing."
            )
        return [*lines, f"Its settings: {json.dumps(best.settings)}"]

    def _row(self, variant: Variant) -> tuple[str, ...]:
        if variant.job_id == self.best:
            remark = "best"
        elif variant.same_as:
            first = next(each for each in self.variants if each.job_id == variant.same_as)
            remark = f"the same file as {first.name}"
        elif variant.status == "succeeded":
            remark = "Pareto front" if variant.pareto else ""
        else:
            remark = variant.outcome
        size = "" if variant.bytes is None else f"{variant.bytes:,}"
        latency = "" if variant.latency_ms is None else f"{variant.latency_ms:,.3f} ms"
        return variant.name, size, latency, variant.accuracy, remark


class Sweep(Comparison):
    id: str
    model: File
    samples: File | None
    labels: dict[str, str]
    webhook: Webhook | None
    created_at: datetime
    finished_at: datetime | None

    def _blocks(self) -> list[Block]:
        return [f"Sweep {self.id} of {self.model.name!r}: {self.status}", *super()._blocks()]


class SweepPage(Document):
    sweeps: list[Sweep]
    """Newest first."""
    next_cursor: str | None
    """Pass it as `cursor` for the next page. Null on the last."""


class Identity(Document):
    owner: str
    key_id: str | None
    """Null on a server without keys."""
    max_queued_jobs: int
    max_upload_bytes: int
    max_stored_bytes: int | None
    """The key's storage quota, if it has one."""
    stored_bytes: int


class Knob(Document):
    name: str
    default: bool
    summary: str
    description: str
    aliases: list[str]


class KnobList(Document):
    knobs: list[Knob]


class Health(Document):
    status: Literal["ok"] = "ok"


class Problem(Document):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """Stable, for programs."""
    detail: str
    """The cause and the remedy, for people."""

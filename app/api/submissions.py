"""POST /v1/jobs and /v1/inspections."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, Json, TypeAdapter, ValidationError

from app.api.dependencies import (
    PRIVATE,
    CallerDependency,
    IdempotencyKey,
    JobsDependency,
    WaitSeconds,
    WatcherDependency,
    drafting,
)
from app.api.problems import ApiError, documented
from app.api.spellings import MAX_LABELS, LabelName, LabelValue, Reference, WebhookUrl
from app.api.unique_keys import distinct
from app.api.uploads import Form, FormReader, form_body
from app.api.views import job_view
from compiler_core.settings import Settings, parse_settings
from graphkiln import models
from worker.db.tables import Job, Kind, Sweep
from worker.queue.intake import FileOrId, Submission
from worker.storage.folders import Draft

REFUSALS = documented(400, 404, 413, 415, 429, 507)

router = APIRouter(tags=["jobs"], responses=PRIVATE | REFUSALS)

_Labels = Annotated[dict[LabelName, LabelValue], Field(max_length=MAX_LABELS)]


def _blank_by_default(text_type: Any) -> dict[str, Any]:
    """Without a default, /docs fills a field with a made-up value, and sends that."""
    return TypeAdapter(text_type).json_schema() | {"default": ""}


_FILE = {"type": "string", "format": "binary"}
_REFERENCE = _blank_by_default(Reference)
_COMMON_FIELDS: dict[str, Any] = {
    "model": _FILE | {"description": "The model. A folder comes as zip or tar."},
    "model_id": _REFERENCE
    | {"description": "In place of `model`: the id of a file, a job or a sweep."},
    "labels": {
        "type": "object",
        "description": "Your own names and values, to find the job by.",
        "maxProperties": MAX_LABELS,
        "propertyNames": TypeAdapter(LabelName).json_schema(),
        "additionalProperties": TypeAdapter(LabelValue).json_schema(),
        "default": {},
    },
    "webhook": _blank_by_default(WebhookUrl)
    | {"description": "A URL that is told when the job ends."},
    "cache": {
        "type": "boolean",
        "default": True,
        "description": "`false` runs the job even if an identical one has succeeded.",
    },
}
FIELDS: dict[Kind, dict[str, Any]] = {
    Kind.INSPECT: _COMMON_FIELDS,
    Kind.COMPILE: _COMMON_FIELDS
    | {
        "settings": {"$ref": "#/components/schemas/Settings"},
        "samples": _FILE | {"description": "Inputs for verification and calibration."},
        "samples_id": _REFERENCE
        | {"description": "In place of `samples`: the id of a file, a job or a sweep."},
    },
}


class _Texts(BaseModel):
    model_id: Reference | None = None
    samples_id: Reference | None = None
    labels: Json[_Labels] = {}
    webhook: WebhookUrl | None = None
    cache: bool = True


@dataclass
class Exchange:
    request: Request
    response: Response
    jobs: JobsDependency
    caller: CallerDependency
    watcher: WatcherDependency
    wait_seconds: WaitSeconds
    idempotency_key: IdempotencyKey = None

    async def submit(self, kind: Kind) -> models.Job:
        async with self.receiving(Job, kind, FIELDS[kind]) as (form, draft):
            submission = read_submission(form, self.idempotency_key)
            settings = _settings(form.filled_texts().get("settings", "{}"))
            settings.quantization.require_samples(submission.samples is not None)
            submission = replace(submission, kind=kind, settings=settings)
            job, is_new = await run_in_threadpool(self.jobs.submit, self.caller, submission, draft)
        self.accept(f"/v1/jobs/{job.id}", is_new)
        return job_view(await self.watcher.until_final(job, self.wait_seconds))

    @asynccontextmanager
    async def receiving(
        self, table: type[Job] | type[Sweep], kind: Kind, fields: dict[str, Any]
    ) -> AsyncIterator[tuple[Form, Draft]]:
        """The form, whose files are erased afterwards unless a record has adopted them."""
        jobs = self.jobs
        files = tuple(name for name in fields if fields[name].get("format") == "binary")
        texts = tuple(name for name in fields if name not in files)
        quota = await run_in_threadpool(
            jobs.intake.check_room, self.caller, table, self.idempotency_key, kind
        )
        async with drafting(jobs) as draft:
            max_bytes = jobs.config.max_upload_bytes
            reader = FormReader(jobs.files, draft, files, texts, max_bytes, quota)
            yield await reader.read(self.request), draft

    def accept(self, location: str, is_new: bool) -> None:
        self.response.headers["Location"] = location
        if not is_new:
            self.response.headers["Idempotent-Replayed"] = "true"


@router.post("/v1/jobs", status_code=202, openapi_extra=form_body(FIELDS[Kind.COMPILE]))
async def submit_job(exchange: Annotated[Exchange, Depends()]) -> models.Job:
    """Compile a model. Follow the job at `Location` until its status is final."""
    return await exchange.submit(Kind.COMPILE)


@router.post("/v1/inspections", status_code=202, openapi_extra=form_body(FIELDS[Kind.INSPECT]))
async def submit_inspection(exchange: Annotated[Exchange, Depends()]) -> models.Job:
    """Start a job whose artifact, `inspection.json`, has a model's interface and operators."""
    return await exchange.submit(Kind.INSPECT)


def read_submission(form: Form, idempotency_key: str | None) -> Submission:
    """All but its kind and its settings."""
    filled = form.filled_texts()
    try:
        texts = _Texts.model_validate(filled)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    refuse_repeats(filled.get("labels", "{}"), "labels", "invalid_request")
    if (model := _source(form, "model", texts.model_id)) is None:
        raise ApiError(
            422,
            "invalid_request",
            "The field 'model' is missing. Send it with `-F model=@FILE`, or give a `model_id`.",
        )
    return Submission(
        model=model,
        samples=_source(form, "samples", texts.samples_id),
        labels=texts.labels,
        webhook=texts.webhook,
        may_use_cache=texts.cache,
        idempotency_key=idempotency_key,
    )


def _settings(text: str) -> Settings:
    settings = parse_settings(text)
    refuse_repeats(text, "settings", "invalid_settings")
    return settings


def refuse_repeats(text: str, field: str, code: str) -> None:
    try:
        json.loads(text, object_pairs_hook=distinct)
    except ValueError as error:
        raise ApiError(422, code, f"In the {field}, {error}. Keep one.") from None


def _source(form: Form, name: str, reference: str | None) -> FileOrId | None:
    if reference and name in form.files:
        raise ApiError(422, "invalid_request", f"Send `{name}` or `{name}_id`, not both.")
    return reference or form.files.get(name)

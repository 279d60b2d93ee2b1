"""/v1/jobs"""

import re
from pathlib import PurePath
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from app import models
from app.api.dependencies import JobsDependency
from app.api.problems import ApiError, documented
from app.api.uploads import FormReader
from compiler_core.errors import suggest
from compiler_core.settings import parse_settings
from worker.files import job_folder
from worker.jobs import Jobs
from worker.records import new_id
from worker.tables import Job, Status

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=documented(403, 422))

_MEDIA_TYPES = {
    ".json": "application/json",
    ".jsonl": "application/x-ndjson",
    ".log": "text/plain; charset=utf-8",
    ".zip": "application/zip",
}
_BINARY = "application/octet-stream"
_FILE = {"type": "string", "format": "binary"}
_SUBMISSION: dict[str, Any] = {
    "schema": {
        "type": "object",
        "required": ["model"],
        "additionalProperties": False,
        "properties": {
            "model": _FILE | {"description": "The model. A folder comes as zip or tar."},
            "settings": {"$ref": "#/components/schemas/Settings"},
            "samples": _FILE | {"description": "Inputs for verification, as an .npz file."},
        },
    },
    "encoding": {"settings": {"contentType": "application/json"}},
}


@router.post(
    "",
    status_code=202,
    responses=documented(400, 413, 415),
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": _SUBMISSION}}
    },
)
async def submit_job(request: Request, response: Response, jobs: JobsDependency) -> models.Job:
    """Upload a model to compile. Poll the job at `Location` until its status is final."""
    job_id, limit = new_id(), jobs.config.max_upload_bytes
    reader = FormReader(jobs.files, job_folder(job_id), ("model", "samples"), ("settings",), limit)
    try:
        form = await reader.read(request)
        if "model" not in form.files:
            raise ApiError(
                422,
                "invalid_request",
                "The field 'model' is missing. Send it with `-F model=@FILE`.",
            )
        text = form.texts.get("settings", bytearray()).decode("utf-8-sig", errors="replace")
        settings = parse_settings(text.strip() or {})
        jobs.config.deadline_seconds(settings)
    except BaseException:
        jobs.files.remove_folder(job_folder(job_id))
        raise
    job = await run_in_threadpool(
        jobs.submit, job_id, settings, form.files["model"], form.files.get("samples")
    )
    response.headers["Location"] = f"/v1/jobs/{job_id}"
    return _view(job)


@router.get("")
def list_jobs(
    jobs: JobsDependency,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None,
) -> models.JobPage:
    """List jobs, newest first."""
    found = jobs.records.newest(limit + 1, status, int(cursor) if cursor else None)
    next_cursor = str(found[limit - 1].number) if len(found) > limit else None
    return models.JobPage(jobs=[_view(job) for job in found[:limit]], next_cursor=next_cursor)


@router.get("/{job_id}", responses=documented(404))
def get_job(job_id: str, jobs: JobsDependency) -> models.Job:
    """A job's status, and its artifacts once it has ended."""
    return _view(_find(jobs, job_id))


@router.post("/{job_id}/cancel", responses=documented(404, 409))
def cancel_job(job_id: str, jobs: JobsDependency) -> models.Job:
    """Stop a queued or running job. Cancelling it again changes nothing."""
    job = jobs.records.cancel(_find(jobs, job_id).id) or _find(jobs, job_id)
    if job.status != Status.CANCELLED:
        raise ApiError(409, "job_finished", f"The job has already {job.status}. DELETE removes it.")
    return _view(job)


@router.delete("/{job_id}", status_code=204, responses=documented(404))
def delete_job(job_id: str, jobs: JobsDependency) -> None:
    """Erase a job, its upload and its artifacts. A running job is stopped."""
    jobs.delete(_find(jobs, job_id).id)


@router.get(
    "/{job_id}/artifacts/{name}",
    response_class=StreamingResponse,
    responses={200: {"content": {kind: {} for kind in (_BINARY, *_MEDIA_TYPES.values())}}}
    | documented(404),
)
def download_artifact(job_id: str, name: str, jobs: JobsDependency) -> StreamingResponse:
    """`model.tflite`, `report.json`, `passes.log` or `passes.jsonl`."""
    job = _find(jobs, job_id)
    artifacts = {file["name"]: file for file in job.artifacts}
    if name not in artifacts:
        detail = f"The job's status is {job.status}, and it has no artifact {name!r}."
        raise ApiError(404, "artifact_not_found", f"{detail} {suggest(name, artifacts)}")
    try:
        chunks = jobs.files.read(artifacts[name]["key"])
    except FileNotFoundError:
        raise ApiError(404, "artifact_not_found", "The file has been deleted.") from None
    headers = {
        "Content-Length": str(artifacts[name]["size"]),
        "Content-Disposition": f'attachment; filename="{name}"',
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(chunks, 200, headers, _MEDIA_TYPES.get(PurePath(name).suffix, _BINARY))


def _find(jobs: Jobs, job_id: str) -> Job:
    job = jobs.records.get(job_id) if re.fullmatch(r"[0-9a-f]{32}", job_id) else None
    if job is None:
        raise ApiError(
            404, "job_not_found", "There is no job with this id. GET /v1/jobs lists them."
        )
    return job


def _view(job: Job) -> models.Job:
    error = {"code": job.error_code, "message": job.error_message} if job.error_code else None
    artifacts = [{**f, "url": f"/v1/jobs/{job.id}/artifacts/{f['name']}"} for f in job.artifacts]
    stored = {name: getattr(job, name, None) for name in models.Job.model_fields}
    return models.Job.model_validate(stored | {"error": error, "artifacts": artifacts})

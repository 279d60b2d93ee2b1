"""/v1/files: models and sample sets that are uploaded once, for many jobs."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.dependencies import (
    KNOWN_FILTERS,
    PRIVATE,
    CallerDependency,
    IdempotencyKey,
    JobsDependency,
    drafting,
)
from app.api.problems import ApiError, documented
from app.api.uploads import FormReader, form_body
from app.api.views import Cursor, Limit, next_cursor, position, upload_view
from graphkiln import models
from worker.db.tables import Upload

router = APIRouter(prefix="/v1/files", tags=["files"], responses=PRIVATE)

_FILE = {"type": "string", "format": "binary", "description": "A model, or a set of samples."}


@router.post(
    "",
    status_code=201,
    responses=documented(400, 413, 415, 507),
    openapi_extra=form_body({"file": _FILE}, required=["file"]),
)
async def upload_file(
    request: Request,
    response: Response,
    jobs: JobsDependency,
    caller: CallerDependency,
    idempotency_key: IdempotencyKey = None,
) -> models.Upload:
    """Store a file. Jobs then name it as `model_id` or `samples_id`."""
    quota = await run_in_threadpool(jobs.intake.check_room, caller, Upload, idempotency_key, None)
    async with drafting(jobs) as draft:
        reader = FormReader(jobs.files, draft, ("file",), (), jobs.config.max_upload_bytes, quota)
        if not (file := (await reader.read(request)).files.get("file")):
            raise ApiError(
                422, "invalid_request", "The field 'file' is missing. Send it with `-F file=@FILE`."
            )
        upload, is_new = await run_in_threadpool(
            jobs.intake.keep, caller, file, idempotency_key, draft
        )
    response.headers["Location"] = f"/v1/files/{upload.id}"
    if not is_new:
        response.headers["Idempotent-Replayed"] = "true"
    return upload_view(upload)


@router.get("", dependencies=[KNOWN_FILTERS])
def list_files(
    jobs: JobsDependency, caller: CallerDependency, limit: Limit = 50, cursor: Cursor = None
) -> models.UploadPage:
    """List your files, newest first."""
    found = jobs.catalog.uploads(caller.owner, limit + 1, position(cursor))
    return models.UploadPage(
        files=[upload_view(each) for each in found[:limit]], next_cursor=next_cursor(found, limit)
    )


@router.get("/{file_id}", responses=documented(404))
def get_file(file_id: str, jobs: JobsDependency, caller: CallerDependency) -> models.Upload:
    """A file's name, size and checksum."""
    return upload_view(jobs.catalog.upload(caller.owner, file_id))


@router.delete("/{file_id}", status_code=204, responses=documented(404))
def delete_file(file_id: str, jobs: JobsDependency, caller: CallerDependency) -> None:
    """Forget a file. Its bytes are erased once no job uses them."""
    jobs.catalog.delete_upload(jobs.catalog.upload(caller.owner, file_id).id)

"""Finding, cancelling and deleting jobs."""

import logging
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import AwareDatetime

from app.api.dependencies import (
    KNOWN_FILTERS,
    PRIVATE,
    CallerDependency,
    JobsDependency,
    WaitSeconds,
    WatcherDependency,
)
from app.api.problems import ApiError, documented
from app.api.spellings import MAX_LABELS, LabelFilter, Sha256
from app.api.views import Cursor, Limit, job_view, next_cursor, position
from graphkiln import models
from worker.db.tables import Kind, Status
from worker.queue.catalog import JobFilter

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=PRIVATE)

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)

logger = logging.getLogger(__name__)


@router.get("", dependencies=[KNOWN_FILTERS])
def list_jobs(
    jobs: JobsDependency,
    caller: CallerDependency,
    label: Annotated[
        list[LabelFilter],
        Query(default_factory=list, max_length=MAX_LABELS, description="`NAME=VALUE`; all match."),
    ],
    status: Status | None = None,
    kind: Kind | None = None,
    model_sha256: Sha256 | None = None,
    created_after: AwareDatetime | None = None,
    created_before: AwareDatetime | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> models.JobPage:
    """List your jobs, newest first."""
    labels = [(name, value) for name, _, value in (each.partition("=") for each in label)]
    # The calendar's first and last day do not fit in UTC from every zone.
    after, before = (t and min(max(t, _EARLIEST), _LATEST) for t in (created_after, created_before))
    wanted = JobFilter(status, kind, model_sha256, labels, after, before)
    found = jobs.catalog.jobs(caller.owner, wanted, limit + 1, position(cursor))
    return models.JobPage(
        jobs=[job_view(job) for job in found[:limit]], next_cursor=next_cursor(found, limit)
    )


@router.get("/{job_id}", responses=documented(404))
async def get_job(
    job_id: str,
    jobs: JobsDependency,
    caller: CallerDependency,
    watcher: WatcherDependency,
    wait_seconds: WaitSeconds,
) -> models.Job:
    """A job's status, and its artifacts once it has ended."""
    job = await run_in_threadpool(jobs.catalog.job, caller.owner, job_id)
    return job_view(await watcher.until_final(job, wait_seconds))


@router.post("/{job_id}/cancel", responses=documented(404, 409))
def cancel_job(job_id: str, jobs: JobsDependency, caller: CallerDependency) -> models.Job:
    """Stop a queued or running job. Cancelling it again changes nothing."""
    jobs.records.cancel(jobs.catalog.job(caller.owner, job_id).id)
    job = jobs.catalog.job(caller.owner, job_id)
    if job.status != Status.CANCELLED:
        raise ApiError(409, "job_finished", f"The job has already {job.status}. DELETE removes it.")
    logger.info("cancelled", extra={"job_id": job_id, "owner": caller.owner})
    return job_view(job)


@router.delete("/{job_id}", status_code=204, responses=documented(404))
def delete_job(job_id: str, jobs: JobsDependency, caller: CallerDependency) -> None:
    """Erase a job, and those of its files that nothing else uses. A running job is stopped."""
    jobs.catalog.delete_job(jobs.catalog.job(caller.owner, job_id).id)
    logger.info("deleted", extra={"job_id": job_id, "owner": caller.owner})

"""A sweep's state. None of it is stored but its jobs, so no fault can leave the two at odds."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from sqlalchemy import ColumnElement, Exists, exists, select
from sqlalchemy.orm import Session

from compiler_core.errors import ErrorCode
from worker.db.tables import OPEN, Job, Status, Sweep
from worker.queue.ranking import Ranking, rank
from worker.sandbox.figures import Figures

# These come from the server's state at the time, so the same job may well succeed later.
SERVER_FAULTS = (ErrorCode.WORKER_LOST, ErrorCode.DISK_FULL, ErrorCode.QUOTA_EXCEEDED)


@dataclass(frozen=True)
class SweepState:
    record: Sweep
    # In the order of their variants. A sweep goes with its last job.
    jobs: Sequence[Job]

    @property
    def status(self) -> Status:
        statuses = {job.status for job in self.jobs}
        if statuses == {Status.QUEUED}:
            return Status.QUEUED
        if statuses.intersection(OPEN):
            return Status.RUNNING
        if self.record.is_cancelled or statuses == {Status.CANCELLED}:
            return Status.CANCELLED
        has_answer = Status.SUCCEEDED in statuses and not self._lost_jobs
        return Status.SUCCEEDED if has_answer else Status.FAILED

    @property
    def error(self) -> dict[str, str | None] | None:
        if self.status != Status.FAILED:
            return None
        if lost := self._lost_jobs:
            job = lost[0]
            message = (
                f"{len(lost)} of the {len(self.jobs)} variants could not run, so the best is not "
                f"known. {job.error_message} If you send the sweep again, the cache answers the "
                "variants that succeeded."
            )
        else:
            job = next(job for job in self.jobs if job.error)
            message = f"No variant succeeded. {job.variant}: {job.error_message}"
        return {"code": job.error_code, "message": message}

    @property
    def _lost_jobs(self) -> list[Job]:
        return [job for job in self.jobs if job.error_code in SERVER_FAULTS]

    @property
    def finished_at(self) -> datetime | None:
        if self.status in OPEN:
            return None
        return max(job.finished_at for job in self.jobs if job.finished_at)

    @cached_property
    def ranking(self) -> Ranking:
        figures = {job.id: figures_of(job) for job in self.jobs}
        succeeded = [job.id for job in self.jobs if job.status == Status.SUCCEEDED]
        return rank(figures, succeeded, self.record.objective)

    @property
    def best(self) -> str | None:
        """Only once every variant has had its chance."""
        return self.ranking.best if self.status == Status.SUCCEEDED else None


def figures_of(job: Job) -> Figures:
    return Figures.model_validate(job.figures or {})


def has_jobs(*which: ColumnElement[bool]) -> Exists:
    """A condition on `Sweep`."""
    return exists().where(Job.sweep_id == Sweep.id, *which)


def load_sweeps(session: Session, *which: ColumnElement[bool]) -> list[SweepState]:
    """Newest first, and as of one moment."""
    query = select(Sweep, Job).join(Job, Job.sweep_id == Sweep.id).where(*which)
    order = (Sweep.created_at.desc(), Sweep.id.desc(), Job.created_at)
    jobs: dict[Sweep, list[Job]] = {}
    for sweep, job in session.execute(query.order_by(*order)):
        jobs.setdefault(sweep, []).append(job)
    return [SweepState(sweep, its_jobs) for sweep, its_jobs in jobs.items()]

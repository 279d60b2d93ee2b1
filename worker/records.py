"""The job records, which are the truth. Each change of state is one conditional UPDATE.

queued ──claim──► running ──finish──► succeeded | failed
   ▲                 │
   └─release, expire─┘        cancel: queued | running ──► cancelled
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Engine, delete, select, update
from sqlalchemy.orm import sessionmaker

from compiler_core.errors import CompileError, ErrorCode
from worker.compilation import Outcome
from worker.config import Config
from worker.tables import Job, Status, StoredFile

_NO_LEASE = {"lease_token": None, "lease_expires_at": None}


def new_id() -> str:
    return uuid.uuid4().hex


def _now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Lease:
    job: Job
    token: str


class Records:
    def __init__(self, engine: Engine, config: Config) -> None:
        self._sessions = sessionmaker(engine, expire_on_commit=False)
        self._lease_time = timedelta(seconds=config.lease_seconds)
        self._max_attempts = config.max_attempts

    def create(
        self, job_id: str, settings: dict[str, Any], model: StoredFile, samples: StoredFile | None
    ) -> Job:
        job = Job(id=job_id, status=Status.QUEUED, settings=settings, model=model, samples=samples)
        job.created_at = job.published_at = _now()
        job.attempts, job.artifacts, job.dropped_signatures = 0, [], {}
        with self._sessions.begin() as session:
            session.add(job)
        return job

    def get(self, job_id: str) -> Job | None:
        with self._sessions() as session:
            return session.scalar(select(Job).where(Job.id == job_id))

    def newest(
        self, limit: int, status: Status | None = None, before: int | None = None
    ) -> list[Job]:
        query = select(Job).order_by(Job.number.desc()).limit(limit)
        if status is not None:
            query = query.where(Job.status == status)
        if before is not None:
            query = query.where(Job.number < before)
        with self._sessions() as session:
            return list(session.scalars(query))

    def cancel(self, job_id: str) -> Job | None:
        """The job as it is afterwards; one that had ended stays as it was."""
        is_open = Job.status.in_([Status.QUEUED, Status.RUNNING])
        self._update(
            Job.id == job_id, is_open, status=Status.CANCELLED, finished_at=_now(), **_NO_LEASE
        )
        return self.get(job_id)

    def delete(self, job_id: str) -> bool:
        with self._sessions.begin() as session:
            return bool(session.scalar(delete(Job).where(Job.id == job_id).returning(Job.id)))

    def claim(self, job_id: str) -> Lease | None:
        """None if the job is not queued: the message was late, or a double."""
        token = new_id()
        claimed = self._update(
            Job.id == job_id,
            Job.status == Status.QUEUED,
            status=Status.RUNNING,
            attempts=Job.attempts + 1,
            started_at=_now(),
            lease_token=token,
            lease_expires_at=_now() + self._lease_time,
        )
        return Lease(claimed[0], token) if claimed else None

    def renew(self, lease: Lease, stage: str | None) -> bool:
        """False if the job was cancelled, deleted or given to another worker."""
        expiry = _now() + self._lease_time
        return bool(self._update(*_held(lease), stage=stage, lease_expires_at=expiry))

    def finish(self, lease: Lease, outcome: Outcome, artifacts: Sequence[StoredFile]) -> bool:
        """False, with nothing written, if the lease is no longer held."""
        ending = {"status": Status.SUCCEEDED, "finished_at": _now(), "stage": None}
        if outcome.error:
            ending = _failure(outcome.error) | {"stage": outcome.stage}
        results = {"artifacts": artifacts, "dropped_signatures": outcome.dropped_signatures}
        return bool(self._update(*_held(lease), **ending, **results, **_NO_LEASE))

    def release(self, lease: Lease) -> bool:
        """Hand back a job that did nothing wrong, without counting the attempt."""
        return bool(self._requeue(*_held(lease), attempts=Job.attempts - 1))

    def abandon(self, lease: Lease) -> list[str]:
        """Give up an attempt at once. Returns the job's id if it is queued again."""
        return self._retry_or_fail(*_held(lease))

    def expire_leases(self) -> list[str]:
        """Take back the jobs of silent workers. Returns the ids that are queued again."""
        return self._retry_or_fail(Job.status == Status.RUNNING, Job.lease_expires_at < _now())

    def take_unpublished(self, older_than: timedelta, limit: int) -> list[str]:
        """The oldest queued jobs whose last message is that old, marked as published now."""
        is_stale = (Job.status == Status.QUEUED) & (Job.published_at < _now() - older_than)
        oldest = select(Job.number).where(is_stale).order_by(Job.number).limit(limit)
        return [
            job.id for job in self._update(Job.number.in_(oldest), is_stale, published_at=_now())
        ]

    def _retry_or_fail(self, *which: ColumnElement[bool]) -> list[str]:
        error = CompileError(
            ErrorCode.WORKER_LOST,
            f"The job was started {self._max_attempts} times, and each time its worker or process "
            "was lost. Check the workers' logs, memory and disk, then submit it again.",
        )
        self._update(*which, Job.attempts >= self._max_attempts, **_failure(error), **_NO_LEASE)
        return self._requeue(*which, Job.attempts < self._max_attempts)

    def _requeue(self, *which: ColumnElement[bool], **values: Any) -> list[str]:
        queued = {
            "status": Status.QUEUED,
            "stage": None,
            "started_at": None,
            "published_at": _now(),
        }
        return [job.id for job in self._update(*which, **queued, **_NO_LEASE, **values)]

    def _update(self, *which: ColumnElement[bool], **values: Any) -> list[Job]:
        with self._sessions.begin() as session:
            return list(session.scalars(update(Job).where(*which).values(values).returning(Job)))


def _held(lease: Lease) -> tuple[ColumnElement[bool], ...]:
    return Job.id == lease.job.id, Job.lease_token == lease.token


def _failure(error: CompileError) -> dict[str, Any]:
    return {
        "status": Status.FAILED,
        "finished_at": _now(),
        "error_code": error.code,
        "error_message": error.message,
    }

"""Accepts jobs and files. One transaction decides between replay, refusal, cache and queue."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from compiler_core.settings import Settings, parse_settings
from worker.config import Config
from worker.db.database import Database, lock_until_commit
from worker.db.keys import Caller
from worker.db.presence import live_workers
from worker.db.tables import Job, Kind, Label, Status, StoredFile, Upload, new_id, now
from worker.errors import Refusal
from worker.queue.cache import digest, find_cached, result_of
from worker.queue.records import record_event
from worker.queue.webhooks import check_destination
from worker.storage.folders import Draft, FilesGone, share

# A file in the draft, or the id of an upload or of a job that has the file.
FileOrId = StoredFile | str


@dataclass(frozen=True)
class Submission:
    model: FileOrId
    samples: FileOrId | None = None
    kind: Kind = Kind.COMPILE
    settings: Settings = field(default_factory=lambda: parse_settings({}))
    labels: Mapping[str, str] = field(default_factory=dict)
    webhook: str | None = None
    may_use_cache: bool = True
    idempotency_key: str | None = None

    @property
    def stated_settings(self) -> dict[str, object]:
        return self.settings.model_dump(mode="json", exclude_unset=True)

    @property
    def digest(self) -> str:
        files = [s["sha256"] if isinstance(s, dict) else s for s in (self.model, self.samples)]
        options = [dict(self.labels), self.webhook, self.may_use_cache]
        return digest([self.kind, files, self.stated_settings, options])


class Intake:
    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config

    def check_room(self, caller: Caller, idempotency_key: str | None) -> None:
        """Spares a caller with a full queue the upload. `submit` has the last word."""
        with self._database.reading() as session:
            if not _earlier_job(session, caller, idempotency_key):
                self._check_room(session, caller)

    def submit(self, caller: Caller, submission: Submission, draft: Draft) -> tuple[Job, bool]:
        """The job, and whether it is new."""
        self._config.deadline_seconds(submission.settings)
        while True:
            # If files went in between, the next round finds their holder gone too.
            with suppress(FilesGone), self._database.writing() as session:
                lock_until_commit(session, f"intake {caller.owner}")
                if earlier := _earlier_job(session, caller, submission.idempotency_key):
                    _check_same(earlier.request_digest == submission.digest)
                    return earlier, False
                return self._create(session, caller, submission, draft), True

    def keep(
        self, caller: Caller, file: StoredFile, idempotency_key: str | None, draft: Draft
    ) -> tuple[Upload, bool]:
        """The upload, and whether it is new."""
        same_key = (Upload.owner == caller.owner) & (Upload.idempotency_key == idempotency_key)
        with self._database.writing() as session:
            lock_until_commit(session, f"intake {caller.owner}")
            if idempotency_key and (earlier := session.scalar(select(Upload).where(same_key))):
                _check_same(earlier.file["sha256"] == file["sha256"])
                return earlier, False
            upload = Upload(id=new_id(), owner=caller.owner, file=file)
            upload.idempotency_key = idempotency_key
            upload.created_at = upload.used_at = now()
            draft.adopt(session, [file])
            session.add(upload)
        return upload, True

    def _create(self, session: Session, caller: Caller, asked: Submission, draft: Draft) -> Job:
        if asked.webhook:
            check_destination(asked.webhook, self._config)
        self._check_room(session, caller)
        model = _resolve(session, caller, asked.model, "model")
        job = Job(
            id=new_id(),
            kind=asked.kind,
            owner=caller.owner,
            key_id=caller.key_id,
            status=Status.QUEUED,
            turn=_next_turn(session, caller.owner),
            settings=asked.stated_settings,
            labels=dict(asked.labels),
            model=model,
            model_sha256=model["sha256"],
            samples=_resolve(session, caller, asked.samples, "samples") if asked.samples else None,
            artifacts=[],
            idempotency_key=asked.idempotency_key,
            request_digest=asked.digest,
            may_use_cache=asked.may_use_cache,
            webhook_url=asked.webhook,
        )
        job.created_at = job.published_at = now()
        _answer_from_cache(session, job)
        sent = [source for source in (asked.model, asked.samples) if isinstance(source, dict)]
        draft.adopt(session, sent)
        share(session, [file for file in job.files if file not in sent])
        session.add(job)
        session.flush()
        session.add_all(
            Label(job_id=job.id, name=name, value=value, owner=job.owner, created_at=job.created_at)
            for name, value in job.labels.items()
        )
        record_event(session, job)
        return job

    def _check_room(self, session: Session, caller: Caller) -> None:
        limit = caller.max_queued_jobs or self._config.max_queued_jobs
        waiting = select(func.count()).where(
            Job.owner == caller.owner, Job.status == Status.QUEUED, Job.key_id == caller.key_id
        )
        if session.scalars(waiting).one() >= limit:
            raise Refusal(
                "too_many_jobs",
                f"You have reached your limit of {limit:,} queued jobs. Send this one again when "
                "one of them has started, or cancel some.",
            )


def _earlier_job(session: Session, caller: Caller, idempotency_key: str | None) -> Job | None:
    query = select(Job).where(Job.owner == caller.owner, Job.idempotency_key == idempotency_key)
    return session.scalar(query) if idempotency_key else None


def _next_turn(session: Session, owner: str) -> int:
    """After the turn that is being served, and the owner's last: so owners alternate."""
    turns = select(Job.turn).where(Job.status == Status.QUEUED).limit(1)
    current = session.scalar(turns.where(Job.turn > 0).order_by(Job.turn))
    last = session.scalar(turns.where(Job.owner == owner).order_by(Job.created_at.desc()))
    return max(current or 0, last or 0) + 1


def _check_same(is_same: bool) -> None:
    if not is_same:
        raise Refusal(
            "idempotency_key_reused",
            "This Idempotency-Key came before with a different request. Use a new key.",
        )


def _resolve(session: Session, caller: Caller, source: FileOrId, role: str) -> StoredFile:
    if not isinstance(source, str):
        return source
    use = update(Upload).where(Upload.id == source, Upload.owner == caller.owner)
    upload = session.scalar(use.values(used_at=now()).returning(Upload.file))
    file: StoredFile | None = upload or session.scalar(
        select(getattr(Job, role)).where(Job.id == source, Job.owner == caller.owner)
    )
    if not file:
        raise Refusal(
            "file_not_found",
            f"`{role}_id` is neither a file of yours nor a job that has {role}. Upload it again.",
        )
    return file


def _answer_from_cache(session: Session, job: Job) -> None:
    """While the workers differ in version, or there is none, the one that gets the job looks."""
    compilers = {worker.compiler for worker in live_workers(session)}
    if len(compilers) == 1 and (earlier := find_cached(session, job, compilers.pop())):
        for name, value in result_of(earlier).items():
            setattr(job, name, value)
        job.finished_at = job.created_at

"""One attempt at one job: claim, fetch, run in the sandbox, store, finish."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from compiler_core.errors import CompileError
from compiler_core.settings import parse_settings
from worker.compilation import Compilation, Interrupted, Outcome
from worker.files import job_folder
from worker.jobs import Jobs
from worker.records import Lease
from worker.sandbox.host import ProcessLost, Sandbox

# Also how soon a cancelled job stops.
_HEARTBEAT_SECONDS = 0.5

logger = logging.getLogger(__name__)


def run_job(jobs: Jobs, sandbox: Sandbox, job_id: str, stopping: threading.Event) -> None:
    if stopping.is_set() or (lease := jobs.records.claim(job_id)) is None:
        return
    attempt = _Attempt(jobs, lease)
    try:
        with attempt.heartbeat():
            attempt.run(sandbox, stopping)
        return
    except Interrupted:
        requeued = jobs.records.release(lease)
    except ProcessLost as error:
        logger.warning("job %s: %s", job_id, error)
        requeued = (
            jobs.records.release(lease) if stopping.is_set() else bool(jobs.records.abandon(lease))
        )
    except Exception:
        logger.exception("job %s: the attempt failed", job_id)
        requeued = bool(jobs.records.abandon(lease))
    attempt.discard_files()
    if requeued:
        jobs.publish(job_id)


class _Attempt:
    def __init__(self, jobs: Jobs, lease: Lease) -> None:
        self._jobs, self._lease, self._job = jobs, lease, lease.job
        # Its own folder, so that a worker that outlived its lease overwrites nothing.
        self._folder = f"{job_folder(lease.job.id)}/{lease.token}"
        self._stage: str | None = None
        self._lost = threading.Event()

    def run(self, sandbox: Sandbox, stopping: threading.Event) -> None:
        job, files = self._job, self._jobs.files
        with sandbox.folder() as folder:
            try:
                compilation = Compilation(
                    model=files.fetch(job.model["key"], folder / "model"),
                    samples=files.fetch(job.samples["key"], folder / "samples")
                    if job.samples
                    else None,
                    settings=parse_settings(job.settings),
                    config=self._jobs.config,
                    folder=folder,
                )
            except CompileError as refusal:
                self._jobs.records.finish(self._lease, Outcome(refusal), [])
                return
            outcome = compilation.run(
                sandbox, self._enter, lambda: stopping.is_set() or self._lost.is_set()
            )
            artifacts = [
                files.put(f"{self._folder}/{name}", name, content)
                for name, content in compilation.artifacts(failed=outcome.error is not None)
            ]
        if self._jobs.records.finish(self._lease, outcome, artifacts):
            ending = f"failed: {outcome.error.code}" if outcome.error else "succeeded"
            logger.info("job %s %s", job.id, ending)
        else:
            self.discard_files()

    def discard_files(self) -> None:
        job = self._jobs.records.get(self._job.id)
        if job is None:
            self._jobs.files.remove_folder(job_folder(self._job.id))
        elif not any(file["key"].startswith(self._folder) for file in job.artifacts):
            self._jobs.files.remove_folder(self._folder)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        done = threading.Event()
        period = min(_HEARTBEAT_SECONDS, self._jobs.config.lease_seconds / 4)

        def beat() -> None:
            while not done.wait(period):
                self._renew()

        thread = threading.Thread(target=beat, name=f"heartbeat-{self._job.id}", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _enter(self, stage: str) -> None:
        self._stage = stage
        self._renew()

    def _renew(self) -> None:
        try:
            if not self._jobs.records.renew(self._lease, self._stage):
                self._lost.set()
        except SQLAlchemyError as error:  # The database may be back before the lease ends.
            logger.warning("job %s: no heartbeat: %s", self._job.id, error)

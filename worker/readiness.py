"""Tries each part that a job depends on."""

import logging
from collections.abc import Callable

from sqlalchemy import delete

from compiler_core.errors import excerpt
from worker.db.presence import live_workers
from worker.db.tables import Worker
from worker.errors import Unavailable
from worker.jobs import Jobs
from worker.queue.broker import check_broker

logger = logging.getLogger(__name__)


def failing_parts(jobs: Jobs, only_intake: bool) -> list[str]:
    def database() -> None:
        with jobs.database.writing() as session:  # Deletes nothing, but a replica refuses it.
            session.execute(delete(Worker).where(Worker.id == ""))

    def workers() -> None:
        with jobs.database.reading() as session:
            if not live_workers(session):
                raise Unavailable("no worker is alive")

    checks: dict[str, Callable[[], None]] = {"database": database, "storage": jobs.files.check}
    if not only_intake:
        checks |= {"broker": lambda: check_broker(jobs.celery), "workers": workers}
    failing = []
    for part, check in checks.items():
        try:
            check()
        except Exception as error:
            logger.warning("not ready: %s: %s", part, excerpt(error))
            failing.append(part)
    return failing

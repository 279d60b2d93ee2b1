"""Makes up for lost messages and lost workers."""

import logging
import threading
from collections.abc import Callable
from datetime import timedelta

from worker.jobs import Jobs

_PERIOD_SECONDS = 1.0
# A job that has waited this long while a worker has room has lost its message.
_PATIENCE = timedelta(seconds=3)

logger = logging.getLogger(__name__)


def sweep(jobs: Jobs, free_slots: int) -> None:
    """A busy worker republishes nothing, so a long queue does not fill up with doubles."""
    for job_id in jobs.records.expire_leases():
        logger.warning("job %s lost its worker, and is queued again", job_id)
        jobs.publish(job_id)
    for job_id in jobs.records.take_unpublished(_PATIENCE, free_slots) if free_slots else ():
        jobs.publish(job_id)


def sweep_until(stopping: threading.Event, jobs: Jobs, free_slots: Callable[[], int]) -> None:
    while not stopping.wait(_PERIOD_SECONDS):
        try:
            sweep(jobs, free_slots())
        except Exception:
            logger.exception("the sweep failed, and will be tried again")

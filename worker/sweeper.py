"""Makes up for lost messages and lost workers, and erases what nobody wants."""

import logging
from datetime import timedelta

from worker.jobs import Jobs
from worker.tables import now

# A job that has waited this long while a worker has room has lost its message.
_PATIENCE = timedelta(seconds=3)

logger = logging.getLogger(__name__)


def recover(jobs: Jobs, free_slots: int) -> None:
    """A busy worker republishes nothing, so a long queue does not fill up with doubles."""
    for job_id in jobs.records.expire_leases():
        logger.warning("its worker was lost, so it is queued again", extra={"job_id": job_id})
        jobs.publish(job_id)
    for job_id in jobs.records.take_unpublished(_PATIENCE, free_slots) if free_slots else ():
        jobs.publish(job_id)


def tidy(jobs: Jobs) -> None:
    if days := jobs.config.retention_days:
        jobs.catalog.delete_older_than(now() - timedelta(days=days))
    jobs.folders.erase_abandoned()

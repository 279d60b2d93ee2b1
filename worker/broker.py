"""The Celery app. A message holds only a job's id, so losing or doubling one is safe."""

import logging

from celery import Celery

from worker.config import Config
from worker.errors import StartupError

RUN_JOB = "graphkiln.run_job"

_POLL_SECONDS = 0.02

logger = logging.getLogger(__name__)


def make_celery(config: Config) -> Celery:
    celery = Celery("graphkiln", set_as_current=False)
    celery.conf.update(
        task_default_queue="graphkiln",
        task_ignore_result=True,
        accept_content=["json"],
        # Leases do what late acknowledgement would, and a worker outlives its broker this way.
        task_acks_late=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    if config.broker_url:
        celery.conf.update(
            broker_url=config.broker_url,
            broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 5},
            worker_disable_prefetch=True,
        )
        if "://" not in config.broker_url or not _understands_its_url(celery):
            raise StartupError(
                "GRAPHKILN_BROKER_URL must be like redis://:PASSWORD@HOST:6379/0, with any "
                "punctuation in the password percent-encoded."
            )
    else:
        messages = str(config.folder("messages"))
        celery.conf.update(
            broker_url="filesystem://localhost",
            broker_transport="worker.folder_transport:Transport",
            broker_transport_options={
                "data_folder_in": messages,
                "data_folder_out": messages,
                "control_folder": str(config.folder("exchanges")),
                "polling_interval": _POLL_SECONDS,
            },
            # This transport's loop would notice a free slot only every two seconds.
            worker_prefetch_multiplier=0,
        )
    return celery


def _understands_its_url(celery: Celery) -> bool:
    """Connects to nothing. The error is dropped, since it may quote the password."""
    try:
        with celery.connection_for_write() as connection:
            return bool(connection.transport)
    except (KeyError, ValueError, ImportError):
        return False


def publish(celery: Celery, job_id: str) -> None:
    """Never fails: the job is on record, and the sweeper publishes it again."""
    try:
        with celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            celery.send_task(RUN_JOB, [job_id], connection=connection)
    except Exception as error:  # Each transport has errors of its own.
        logger.warning("the broker is away: %s", error, extra={"job_id": job_id})


def check_broker(celery: Celery) -> None:
    """Raises if it does not answer."""
    with celery.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)

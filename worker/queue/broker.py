"""The Celery app. A message holds only a job's id, so losing or doubling one is safe."""

import logging
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from celery import Celery

from compiler_core.errors import excerpt
from worker.config import Config
from worker.errors import StartupError

# Messages in a broker outlast an upgrade, so this name must not change.
RUN_JOB = "graphkiln.run_job"

_POLL_SECONDS = 0.02
# Without these, Kombu checks nothing for Redis and no host name for AMQP. A URL's own `ssl_*`
# options replace them, and redis-py then checks both unless an option says otherwise.
_TLS_OPTIONS: dict[str, dict[str, Any]] = {
    "rediss": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True},
    "amqps": {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None},  # None: the URL's host.
}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")

logger = logging.getLogger(__name__)


def make_celery(config: Config) -> Celery:
    celery = Celery("graphkiln", set_as_current=False)
    url = config.broker_url or "filesystem://localhost"
    celery.conf.update(
        # CELERY_BROKER_URL, which may be set for another program, would outrank `broker_url`.
        broker_read_url=url,
        broker_write_url=url,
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
        _use_server(celery, config.broker_url)
    else:
        _use_folder(celery, config)
    return celery


def _use_server(celery: Celery, url: str) -> None:
    celery.conf.update(
        broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 5},
        worker_disable_prefetch=True,
    )
    for address in url.split(";"):  # Celery fails over from one to the next.
        scheme = address.partition("://")[0].strip().lower()
        if scheme in _TLS_OPTIONS:
            celery.conf.broker_use_ssl = dict(_TLS_OPTIONS[scheme])
    _check_url(celery, url)


def _use_folder(celery: Celery, config: Config) -> None:
    messages = str(config.folder("messages"))
    celery.conf.update(
        broker_transport="worker.queue.folder_transport:Transport",
        broker_transport_options={
            "data_folder_in": messages,
            "data_folder_out": messages,
            "control_folder": str(config.folder("exchanges")),
            "polling_interval": _POLL_SECONDS,
        },
        # This transport's loop would notice a free slot only every two seconds.
        worker_prefetch_multiplier=0,
    )


def _check_url(celery: Celery, url: str) -> None:
    if "://" not in url or not _understands_its_url(celery):
        raise StartupError(
            "GRAPHKILN_BROKER_URL must be like redis://:PASSWORD@HOST:6379/0, with any "
            "punctuation in the password percent-encoded, and any options spelled as in redis-py."
        )
    for address in url.split(";"):
        options = dict(parse_qsl(urlsplit(address).query))
        for name in _TLS_FILES:
            if name in options and not Path(options[name]).is_file():
                raise StartupError(
                    f"GRAPHKILN_BROKER_URL must name a file that exists in `{name}`."
                )


def _understands_its_url(celery: Celery) -> bool:
    """Connects to nothing. The error is dropped, since it may quote the password."""
    try:
        with celery.connection_for_write() as connection:
            return bool(connection.transport)
    except (KeyError, ValueError, ImportError):
        return False


def check_certificate(celery: Celery) -> None:
    """A broker that is away may come back, but one that is not trusted needs the operator."""
    with celery.connection_for_write() as connection:
        if not connection.ssl:
            return
    try:
        check_broker(celery)
    except Exception as error:  # Each transport has errors of its own.
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise StartupError(
                f"The broker's certificate is not trusted: {excerpt(error)} Use a host name that "
                "it lists. For a private CA, add `?ssl_ca_certs=/path/ca.pem` to a rediss:// "
                "GRAPHKILN_BROKER_URL, or set SSL_CERT_FILE."
            ) from None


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

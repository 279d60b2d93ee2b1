"""Tells a listed URL that a job or a sweep has ended, as Standard Webhooks describes."""

import base64
import hmac
import json
import logging
import re
import time
from datetime import timedelta
from typing import TypeVar

import httpx
from sqlalchemy import ColumnElement, select, update

from worker.config import Config, signing_key
from worker.db.database import Database
from worker.db.tables import OPEN, Job, Sweep, now
from worker.errors import Refusal
from worker.queue.sweeps import SweepState, has_jobs, load_sweeps

# The pauses between attempts, about a day in all.
RETRY_SECONDS = (1, 5, 30, 300, 1800, 7200, 18000, 57600)

_TIMEOUT_SECONDS = 10
# If a sender is killed, another takes over after this long.
_TAKEOVER = timedelta(seconds=60)
# What a receiver might read as a way out of the prefix.
_AMBIGUOUS_PATH = re.compile(r"\.\.|\\|%2e|%2f|%5c|%25", re.IGNORECASE)

_Record = TypeVar("_Record", Job, Sweep)

logger = logging.getLogger(__name__)


def check_destination(url: str, config: Config) -> None:
    prefixes = [httpx.URL(str(prefix)) for prefix in config.webhook_prefixes or ()]
    try:
        if any(_is_under(httpx.URL(url), prefix) for prefix in prefixes):
            return
    except (httpx.InvalidURL, ValueError):
        pass
    raise Refusal(
        "webhook_not_allowed",
        "The webhook's URL is not under a prefix that the operator has listed in "
        "GRAPHKILN_WEBHOOK_PREFIXES.",
    )


def _is_under(url: httpx.URL, prefix: httpx.URL) -> bool:
    def site(of: httpx.URL) -> tuple[object, ...]:
        return of.scheme, of.userinfo, of.raw_host, of.port

    path, start = (each.raw_path.decode().partition("?")[0] for each in (url, prefix))
    is_inside = f"{path}/".startswith(f"{start.rstrip('/')}/")
    return site(url) == site(prefix) and is_inside and not _AMBIGUOUS_PATH.search(path)


class Webhooks:
    """Any number of threads and workers may deliver at once."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config

    def deliver_due(self) -> None:
        while job := self._take(Job):
            self._deliver(job, _job_payload(job), {"job_id": job.id})
        # A sweep's is due from the start, and waits here for the last of its jobs.
        while sweep := self._take(Sweep, ~has_jobs(Job.status.in_(OPEN))):
            with self._database.reading() as session:
                found = load_sweeps(session, Sweep.id == sweep.id)
            for state in found:
                self._deliver(sweep, _sweep_payload(state), {"sweep_id": sweep.id})

    def _deliver(self, record: Job | Sweep, body: str, context: dict[str, str]) -> None:
        failure = self._send(record, body)
        if not failure:
            status, due = "delivered", None
        elif record.webhook_attempts > len(RETRY_SECONDS):
            status, due = "failed", None
        else:
            pause = timedelta(seconds=RETRY_SECONDS[record.webhook_attempts - 1])
            status, due = "pending", now() + pause
        if failure:
            logger.warning("webhook %s: %s", status, failure, extra=context)
        table = type(record)
        change = update(table).where(table.id == record.id, table.webhook_status == "pending")
        with self._database.writing() as session:
            session.execute(change.values(webhook_status=status, webhook_due_at=due))

    def _take(self, table: type[_Record], *which: ColumnElement[bool]) -> _Record | None:
        is_due = table.webhook_due_at <= now()
        with self._database.reading() as session:
            first = select(table.id).where(is_due, *which).order_by(table.webhook_due_at).limit(1)
            if not (row_id := session.scalar(first)):
                return None
        attempts = table.webhook_attempts + 1
        change = update(table).values(webhook_due_at=now() + _TAKEOVER, webhook_attempts=attempts)
        with self._database.writing() as session:
            return session.scalar(change.where(table.id == row_id, is_due).returning(table))

    def _send(self, record: Job | Sweep, body: str) -> str | None:
        """Why it failed, without the URL, which may hold a token."""
        url = record.webhook_url or ""
        message_id, timestamp = f"msg_{record.id}", str(int(time.time()))
        key = signing_key(self._config.webhook_secret or "")
        signature = hmac.digest(key, f"{message_id}.{timestamp}.{body}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            check_destination(url, self._config)  # The list may have changed since.
            with httpx.stream(
                "POST",
                url,
                content=body,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                follow_redirects=False,
            ) as response:
                return None if response.is_success else f"status {response.status_code}"
        except Refusal as refusal:
            return refusal.message
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return "its certificate is not trusted; SSL_CERT_FILE names a private CA"
            return type(error).__name__


def _job_payload(job: Job) -> str:
    data = {
        "id": job.id,
        "kind": job.kind,
        "owner": job.owner,
        "status": job.status,
        "labels": job.labels,
        "error": job.error,
        "artifacts": [
            {"name": file["name"], "size": file["size"], "sha256": file["sha256"]}
            for file in job.artifacts
        ],
    }
    timestamp = (job.finished_at or now()).isoformat()
    return json.dumps({"type": f"job.{job.status}", "timestamp": timestamp, "data": data})


def _sweep_payload(sweep: SweepState) -> str:
    data = {
        "id": sweep.record.id,
        "kind": "sweep",
        "owner": sweep.record.owner,
        "status": sweep.status,
        "labels": sweep.jobs[0].labels,
        "error": sweep.error,
        "best": sweep.best,
        "variants": [
            {"job_id": job.id, "name": job.variant, "status": job.status, "error": job.error}
            for job in sweep.jobs
        ],
    }
    timestamp = (sweep.finished_at or now()).isoformat()
    return json.dumps({"type": f"sweep.{sweep.status}", "timestamp": timestamp, "data": data})

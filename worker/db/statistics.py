"""The figures behind /metrics. They are in the database, so every API gives the same ones."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.db.database import Database, upsert
from worker.db.presence import live_workers
from worker.db.tables import OPEN, Job, Status, Tally, now

BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, math.inf)


@dataclass(frozen=True)
class Statistics:
    queued: int
    running: int
    oldest_queued_seconds: float
    workers: int
    slots: int
    # By metric, subject and detail: "ended", a status and an error code; "cached";
    # "seconds", a stage and a bucket or "sum".
    tallies: Mapping[str, Mapping[str, Mapping[str, float]]]


def tally_ending(session: Session, job: Job, seconds: Mapping[str, float]) -> None:
    steps = {("ended", job.status, job.error_code or ""): 1.0}
    if job.cached:
        steps["cached", "", ""] = 1
    if job.started_at:
        seconds = {**seconds, "queue": max(0, (job.started_at - job.created_at).total_seconds())}
    for stage, spent in seconds.items():
        bucket = next(bound for bound in BUCKETS if spent <= bound)
        steps["seconds", stage, str(bucket)] = 1
        steps["seconds", stage, "sum"] = spent
    insert = upsert(session, Tally)
    session.connection().execute(
        insert.on_conflict_do_update(
            index_elements=["metric", "subject", "detail"],
            set_={"value": Tally.value + insert.excluded.value},
        ),
        [  # Sorted, so that transactions lock them in one order.
            {"metric": metric, "subject": subject, "detail": detail, "value": step}
            for (metric, subject, detail), step in sorted(steps.items())
        ],
    )


def read_statistics(database: Database) -> Statistics:
    tallies: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    with database.reading() as session:
        query = select(Job.status, func.count()).where(Job.status.in_(OPEN)).group_by(Job.status)
        counts = dict(session.execute(query).all())
        oldest = session.scalar(select(func.min(Job.created_at)).where(Job.status == Status.QUEUED))
        workers = live_workers(session)
        for tally in session.scalars(select(Tally)):
            tallies[tally.metric][tally.subject][tally.detail] = tally.value
    return Statistics(
        queued=counts.get(Status.QUEUED, 0),
        running=counts.get(Status.RUNNING, 0),
        oldest_queued_seconds=(now() - oldest).total_seconds() if oldest else 0,
        workers=len(workers),
        slots=sum(worker.slots for worker in workers),
        tallies=tallies,
    )

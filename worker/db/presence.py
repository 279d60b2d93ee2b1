"""Which workers are alive, for readiness, the metrics and the cache."""

from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from worker.config import Config
from worker.db.database import Database
from worker.db.tables import Worker, new_id, now


def live_workers(session: Session) -> list[Worker]:
    return list(session.scalars(select(Worker).where(Worker.alive_until > now())))


class Presence:
    def __init__(self, database: Database, config: Config, compiler: str) -> None:
        self._database, self._config, self._compiler = database, config, compiler
        self._id = new_id()

    def announce(self) -> None:
        until = now() + timedelta(seconds=self._config.lease_seconds)
        slots = self._config.concurrency
        with self._database.writing() as session:
            session.merge(
                Worker(id=self._id, compiler=self._compiler, slots=slots, alive_until=until)
            )
        (self._config.data_dir / "worker-alive").touch()  # For a container's health check.

    def leave(self) -> None:
        is_long_dead = Worker.alive_until < now() - timedelta(days=1)
        with self._database.writing() as session:
            session.execute(delete(Worker).where((Worker.id == self._id) | is_long_dead))

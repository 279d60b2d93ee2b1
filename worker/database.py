"""Opens the database, and brings its schema up to date."""

import fcntl
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config as AlembicConfig
from sqlalchemy import URL, Engine, create_engine, event

from worker.config import Config

_SQLITE_WAIT_SECONDS = 30


def open_database(config: Config) -> Engine:
    folder = config.folder("records")
    engine = create_engine(
        config.database_url or URL.create("sqlite", database=str(folder / "graphkiln.db")),
        pool_pre_ping=True,
        hide_parameters=True,
    )
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _tune_sqlite)
    with (folder / "migration.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The API and its workers start together.
        _migrate(engine)
    return engine


def _tune_sqlite(connection: Any, _: Any) -> None:
    connection.execute(f"PRAGMA busy_timeout = {_SQLITE_WAIT_SECONDS * 1000}")
    connection.execute("PRAGMA journal_mode = WAL")  # Polls do not wait for writers.


def _migrate(engine: Engine) -> None:
    alembic = AlembicConfig()
    scripts = str(Path(__file__).with_name("migrations"))
    alembic.set_main_option("script_location", scripts.replace("%", "%%"))
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":  # Its driver would commit each DDL statement alone.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        alembic.attributes["connection"] = connection
        command.upgrade(alembic, "head")

"""Measures the service on servers that it starts itself, on loopback. Exits with 1 on a miss.

The cluster needs redis-server, initdb and weed on PATH. Every job has the cache turned off.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import httpx
import psutil
from sqlalchemy import insert, select, text

from graphkiln import Client
from tests.helpers.cluster import running_cluster
from tests.helpers.servers import is_alive, wait_for
from tests.helpers.service import (
    Service,
    job_processes,
    serving,
    write_heavy_model,
    write_quick_model,
)
from worker.config import Config
from worker.db.database import Database
from worker.db.tables import OPEN, Job, Label, new_id

CLIENTS = 50


@dataclass
class Setup:
    folder: Path
    apis: list[Service]
    workers: list[psutil.Process]
    key: str | None
    records: Config

    def __post_init__(self) -> None:
        self.model = write_quick_model(self.folder / "quick.tflite")

    def client(self, number: int = 0) -> Client:
        return Client(self.apis[number % len(self.apis)].url, self.key)


@contextmanager
def embedded(folder: Path) -> Iterator[Setup]:
    with serving(folder, "--workers=2") as api:
        wait_for(lambda: api.get("/readyz").is_success)
        yield Setup(folder, [api], [api.process], None, Config(data_dir=api.data_dir))


@contextmanager
def cluster(folder: Path) -> Iterator[Setup]:
    with running_cluster(folder) as parts:
        records = Config(data_dir=folder / "operator", database_url=parts.database_url)
        yield Setup(folder, parts.apis, [w.process for w in parts.workers], parts.key, records)


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def shown(what: str, figure: float, unit: str, limit: float) -> bool:
    print(f"  {what:58}{figure:9.3f} {unit:3} {'<' if figure < limit else 'MISSES'} {limit:g}")
    return figure < limit


def round_trip(setup: Setup) -> bool:
    def once() -> None:
        job = client.wait(client.submit(setup.model, cache=False))
        (artifact,) = (each for each in job.artifacts if each.name == "model.tflite")
        client.download(artifact, setup.folder / "out")

    with setup.client() as client:
        median = statistics.median(timed(once) for _ in range(21))
    return shown("upload to download, idle, median of 21", median, "s", 0.5)


def cancel(setup: Setup) -> bool:
    def once() -> float:
        job = api.until(api.submit(model), lambda now: now["stage"] == "verify")
        (process,) = (found for worker in setup.workers for found in job_processes(worker))
        path = f"/v1/jobs/{job['id']}/cancel"
        return timed(lambda: (api.post(path), wait_for(lambda: not is_alive(process))))

    api, model = setup.apis[0], write_heavy_model(setup.folder / "slow.tflite", 200)
    return shown("cancel to the process's end, worst of 3", max(once() for _ in range(3)), "s", 2)


def poll_until(done: Any, results: Any, url: str, key: str | None) -> None:
    """In a process of its own, so that the clients' threads do not delay it."""
    times = []
    with httpx.Client(headers={"authorization": f"Bearer {key}"}, timeout=60) as http:
        results.put("ready")
        while not done.wait(0.02):
            times.append(timed(lambda: http.get(url).raise_for_status()))
    results.put(times)


def load(setup: Setup, count: int) -> bool:
    def share_of(number: int) -> list[str]:
        jobs = range(number, count, CLIENTS)
        client = clients[number]
        return [client.wait(client.submit(setup.model, cache=False)).id for _ in jobs]

    def succeeded() -> float:
        return float(api.metrics()["graphkiln_jobs_ended_total", "", "succeeded"])

    api, clients = setup.apis[0], [setup.client(number) for number in range(CLIENTS)]
    polled = f"{api.url}/v1/jobs/{api.finished(api.submit(setup.model))['id']}"
    context = multiprocessing.get_context("spawn")
    done, results = context.Event(), context.Queue()
    poller = context.Process(
        target=poll_until, args=(done, results, polled, setup.key), daemon=True
    )
    poller.start()
    results.get()
    before, started = succeeded(), time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        ids = {job_id for share in pool.map(share_of, range(CLIENTS)) for job_id in share}
    seconds = time.perf_counter() - started
    done.set()
    polls = results.get()

    histories = [[event["status"] for event in api.history({"id": each})] for each in ids]
    endings = [[status for status in history if status not in OPEN] for history in histories]
    lost = count - sum("succeeded" in ending for ending in endings)
    twice = max(sum(len(ending) > 1 for ending in endings), succeeded() - before - count)
    rerun = sum(history.count("queued") > 1 for history in histories)
    print(
        f"  {count:,} jobs from {CLIENTS} clients in {seconds:.0f} s ({count / seconds:.1f} a "
        f"second): {lost} lost, {twice:g} finished twice, {rerun} started twice"
    )
    p99 = statistics.quantiles(polls, n=100)[98] * 1000
    return shown(f"status poll meanwhile, p99 of {len(polls):,}", p99, "ms", 100) and not (
        lost or twice
    )


def big_upload(setup: Setup) -> bool:
    def body() -> Iterator[bytes]:
        yield b'--b\r\ncontent-disposition: form-data; name="file"; filename="big"\r\n\r\n'
        yield from [os.urandom(2**20)] * 1024
        yield b"\r\n--b--\r\n"

    def watch() -> None:
        while not done.wait(0.005):
            resident.append(api.process.memory_info().rss)

    api, done = setup.apis[0], threading.Event()
    resident = [api.process.memory_info().rss]
    threading.Thread(target=watch, daemon=True).start()
    headers = {"content-type": "multipart/form-data; boundary=b"}
    file = api.post("/v1/files", content=body(), headers=headers).raise_for_status().json()
    done.set()
    api.delete(f"/v1/files/{file['id']}")
    rise = (max(resident) - resident[0]) / 1e6
    return shown(f"API memory's rise during an upload of {file['size']:,} bytes", rise, "MB", 100)


def listing(setup: Setup) -> bool:
    """The jobs are copies of a real one's record, written straight into the database."""

    def grow(numbers: range) -> None:
        jobs = [
            {
                **real,
                "id": new_id(),
                "idempotency_key": None,
                "created_at": real["created_at"] - timedelta(seconds=number + 1),
                # The rare values are the oldest when there are many, and so the hardest to find.
                "status": "failed" if numbers.stop - number <= 60 else "succeeded",
            }
            for number in numbers
        ]
        labels = [
            {"job_id": job["id"], "name": name, "value": value}
            | {"owner": job["owner"], "created_at": job["created_at"]}
            for job in jobs
            for name, value in (("team", "all"), ("nightly", job["status"]))
        ]
        with database.writing() as session:
            session.connection().execute(insert(Job), jobs)
            session.connection().execute(insert(Label), labels)
            if database.engine.name == "postgresql":  # As autovacuum would within a minute.
                session.execute(text("ANALYZE"))

    def measure() -> dict[str, float]:
        def median(query: dict[str, str]) -> float:
            return statistics.median(
                timed(lambda: api.get("/v1/jobs", params=query).raise_for_status())
                for _ in range(41)
            )

        deep = api.get("/v1/jobs", params={"status": "failed", "limit": 1}).json()["next_cursor"]
        return {
            "first page": median({}),
            "by cursor": median({"cursor": deep}),
            "by a rare status": median({"status": "failed"}),
            "by a common label": median({"label": "team=all"}),
            "by a rare label": median({"label": "nightly=failed"}),
        }

    api, database = setup.apis[0], Database(setup.records)
    with database.reading() as session:
        rows = session.connection().execute(select(Job).order_by(Job.created_at)).mappings().all()
    real, start = dict(rows[0]), max(len(rows), 940)
    grow(range(len(rows), start + 60))
    few = measure()
    grow(range(start + 60, 100_000))
    many = measure()
    database.engine.dispose()
    print(f"  listing with 100,000 jobs, over the time with {start + 60:,}:")
    verdicts = [
        shown(f"  {name} ({few[name] * 1e3:.1f} ms before)", many[name] / few[name], "x", 2)
        for name in few
    ]
    return all(verdicts)


def main() -> int:
    setups = {"embedded": embedded, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setup", choices=setups, action="append")
    parser.add_argument("--jobs", type=int, default=1000)
    options, verdicts = parser.parse_args(), []
    for name in options.setup or setups:
        print(name)
        with tempfile.TemporaryDirectory() as folder, setups[name](Path(folder)) as setup:
            verdicts += [round_trip(setup), cancel(setup), big_upload(setup)]
            verdicts += [load(setup, options.jobs), listing(setup)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

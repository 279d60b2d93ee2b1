"""The worker process: a Celery worker whose threads each mind one sandboxed job."""

import threading
from contextlib import closing

from celery.signals import setup_logging, worker_shutting_down

from worker.broker import RUN_JOB
from worker.config import Config
from worker.execution import run_job
from worker.jobs import Jobs
from worker.sandbox.host import Sandbox
from worker.sweeper import sweep_until

PRELOAD = "worker.sandbox.entry:preload"


def run_worker(config: Config) -> int:
    """Until SIGINT or SIGTERM, on which running jobs go back to the queue."""
    stopping = threading.Event()
    running: list[str] = []
    with closing(Jobs(config)) as jobs, closing(Sandbox(config.folder("work"), PRELOAD)) as sandbox:

        def task(job_id: str) -> None:
            running.append(job_id)
            try:
                run_job(jobs, sandbox, job_id, stopping)
            finally:
                running.remove(job_id)

        jobs.celery.task(name=RUN_JOB, shared=False)(task)
        setup_logging.connect(lambda **_: None, weak=False)  # Celery then leaves logging alone.
        worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
        sweeper = threading.Thread(
            target=sweep_until,
            args=(stopping, jobs, lambda: config.concurrency - len(running)),
            name="sweeper",
            daemon=True,
        )
        sweeper.start()
        worker = jobs.celery.Worker(
            pool="threads",
            concurrency=config.concurrency,
            quiet=True,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        try:
            worker.start()
        finally:
            stopping.set()
        return int(worker.exitcode or 0)

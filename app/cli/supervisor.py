"""Keeps the embedded worker running for as long as `graphkiln serve` does."""

import logging
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from graphkiln.installation import service_environment
from worker.config import Config

_CHECK_SECONDS, _RESTART_SECONDS, _STOP_SECONDS = 0.1, 1.0, 10.0

logger = logging.getLogger(__name__)


@contextmanager
def supervised_worker(config: Config) -> Iterator[None]:
    stopping = threading.Event()
    thread = threading.Thread(target=_supervise, args=(config, stopping), name="supervisor")
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _supervise(config: Config, stopping: threading.Event) -> None:
    command = [sys.executable, "-P", "-m", "app", "worker", "--stop-with-stdin"]
    command += [f"--data-dir={config.data_dir}", f"--concurrency={config.concurrency}"]
    while not stopping.is_set():
        # The pipe closes even if this process is killed, so the worker never outlives it.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, env=service_environment(), start_new_session=True
        ) as worker:
            while worker.poll() is None and not stopping.wait(_CHECK_SECONDS):
                pass
            try:
                worker.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                worker.kill()
        if not stopping.wait(_RESTART_SECONDS):
            logger.warning("the worker ended with status %s; starting another", worker.returncode)

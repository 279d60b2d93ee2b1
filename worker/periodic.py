"""Chores that run beside the main work, and outlast an outage."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import SQLAlchemyError

from compiler_core.errors import excerpt
from worker.errors import Unavailable

OUTAGES = (SQLAlchemyError, Unavailable, OSError)

_JOIN_SECONDS = 2

logger = logging.getLogger(__name__)


@contextmanager
def logging_failure(chore: str) -> Iterator[None]:
    """Logs an error and goes on: for work that something else will make up for."""
    try:
        yield
    except OUTAGES as error:
        logger.warning("%s failed: %s", chore, excerpt(error))
    except Exception:
        logger.exception("%s failed", chore)


@contextmanager
def every(seconds: float, chore: Callable[[], object], name: str) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        is_failing = False
        while not done.wait(seconds):
            # An outage is logged when it begins, and not at every try.
            already_logged = OUTAGES if is_failing else ()
            with logging_failure(name), suppress(*already_logged):
                is_failing = True
                chore()
                is_failing = False

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_JOIN_SECONDS)

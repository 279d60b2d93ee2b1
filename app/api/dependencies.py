"""What routes ask for."""

import re
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Annotated

from anyio import CancelScope
from fastapi import Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.problems import ApiError, documented
from app.api.spellings import RequestKey
from app.api.watching import Watcher
from compiler_core.errors import suggest
from worker.db.keys import Caller
from worker.jobs import Jobs
from worker.storage.folders import Draft

# What any route behind the guard may answer.
PRIVATE = documented(401, 403, 422, 503)

_MAX_WAIT_SECONDS = 300
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,9})', re.IGNORECASE)


async def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


async def _watcher(request: Request) -> Watcher:
    watcher: Watcher = request.app.state.watcher
    return watcher


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


async def _wait_seconds(
    response: Response,
    prefer: Annotated[
        str, Header(description="`wait=N`: answer when the job ends, or after N seconds (max 300).")
    ] = "",
) -> int:
    seconds = min(int(match[1]), _MAX_WAIT_SECONDS) if (match := _WAIT.search(prefer)) else 0
    if seconds:
        response.headers["Preference-Applied"] = f"wait={seconds}"
    return seconds


async def _refuse_unknown_filters(request: Request) -> None:
    """Ignoring one would list everything, perhaps to a script that deletes what it is given."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    if name := min(request.query_params.keys() - known, default=None):
        raise ApiError(422, "invalid_request", f"Unknown filter {name!r}. {suggest(name, known)}")


@asynccontextmanager
async def drafting(jobs: Jobs) -> AsyncIterator[Draft]:
    """`Folders.draft`, with its slow ending off the event loop."""
    stack = ExitStack()
    try:
        yield stack.enter_context(jobs.folders.draft())
    finally:
        with CancelScope(shield=True):
            await run_in_threadpool(stack.close)


KNOWN_FILTERS = Depends(_refuse_unknown_filters)
JobsDependency = Annotated[Jobs, Depends(_jobs)]
WatcherDependency = Annotated[Watcher, Depends(_watcher)]
CallerDependency = Annotated[Caller, Depends(_caller)]
WaitSeconds = Annotated[int, Depends(_wait_seconds)]
IdempotencyKey = Annotated[
    RequestKey | None,
    Header(description="The same request with the same key is carried out once."),
]

"""Runs one job for a command, on this machine or on a server."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli.environment import load_config

if TYPE_CHECKING:
    from app.client import Client
    from app.models import Job

SERVER = click.option(
    "--server",
    metavar="URL",
    envvar="GRAPHKILN_SERVER",
    show_envvar=True,
    help="Run there, and not on this machine. The API key comes from GRAPHKILN_API_KEY.",
)


class JobFailed(click.ClickException):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{message} [{code}]")


def show_progress(stage: str) -> None:
    print(f"{stage}...", file=sys.stderr, flush=True)


def run_locally(
    kind: str, model: Path, samples: Path | None, settings: dict[str, Any], output: Path
) -> list[str]:
    """In the same sandbox as on a server, so that limits hold and a crash is an error message."""
    from app.packing import open_packed, weights_beside
    from compiler_core.errors import CompileError
    from compiler_core.settings import parse_settings
    from worker.sandbox.compilation import Compilation
    from worker.sandbox.host import ProcessLost, Sandbox

    names = []
    with (
        tempfile.TemporaryDirectory(prefix="graphkiln-") as parent,
        closing(Sandbox(Path(parent))) as sandbox,
        sandbox.folder() as folder,
    ):
        if weights_beside(model):
            with (
                open_packed(model) as (name, packed),
                (model := Path(parent, name)).open("wb") as copy,
            ):
                shutil.copyfileobj(packed, copy)
        try:
            compilation = Compilation(
                model, samples, parse_settings(settings), load_config(), folder, kind
            )
            error = compilation.run(sandbox, show_progress, lambda: False).error
        except CompileError as refusal:
            raise JobFailed(refusal.code, refusal.message) from None
        except ProcessLost as loss:
            raise JobFailed("worker_lost", f"The job ended because {loss}.") from None
        for name, content in compilation.artifacts(failed=error is not None):
            draft = output / f".{name}.part"
            try:
                with draft.open("wb") as file:
                    shutil.copyfileobj(content, file)
                draft.replace(output / name)
            finally:
                draft.unlink(missing_ok=True)
            names.append(name)
    if error:
        raise JobFailed(error.code, error.message)
    return names


@contextmanager
def connected(server: str) -> Iterator["Client"]:
    from app.client import Client, ServerError

    try:
        with Client(server) as client:
            yield client
    except ServerError as error:
        hint = " The command reads it from GRAPHKILN_API_KEY." * (error.code == "unauthorized")
        raise JobFailed(error.code, error.message + hint) from None


def follow(client: "Client", job: "Job") -> "Job":
    """Show its progress until it ends. Ctrl-C cancels it."""
    from app.client import ServerError

    print(f"job {job.id}", file=sys.stderr)
    try:
        for event in client.events(job):
            if event.status == "queued" or (event.status == "running" and event.stage):
                show_progress(event.stage or event.status)
    except KeyboardInterrupt:
        with suppress(ServerError):
            client.cancel(job.id)
        raise
    job = client.job(job.id)
    if job.cached:
        print("answered from the cache", file=sys.stderr)
    return job

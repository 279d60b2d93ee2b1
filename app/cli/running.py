"""Runs one job for a command, on this machine or on a server."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from graphkiln import Client, Job, ServerError
from graphkiln.local import LocalJob

SERVER = click.option(
    "--server",
    metavar="URL",
    envvar="GRAPHKILN_SERVER",
    show_envvar=True,
    help="Run there, and not on this machine. The API key comes from GRAPHKILN_API_KEY.",
)


@contextmanager
def explaining_failure() -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        hint = ""
        if error.code == "unauthorized":
            hint = " The command reads it from GRAPHKILN_API_KEY."
        raise click.ClickException(f"{error.message}{hint} [{error.code}]") from None
    except OSError as error:
        raise click.ClickException(str(error)) from error


def show_progress(stage: str) -> None:
    print(f"{stage}...", file=sys.stderr, flush=True)


def run_here(job: LocalJob) -> None:
    from app.cli.local_job import run_job

    run_job(job, show_progress)


def follow(client: Client, job: Job) -> Job:
    """Show its progress until it ends. Ctrl-C cancels it."""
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

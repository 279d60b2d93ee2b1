"""graphkiln serve, and graphkiln worker."""

import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import click

from app.cli.environment import load_config, start_logging

_DATA_DIR = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where records and files are kept.  [default: graphkiln-data]",
)
_GRACE_SECONDS = 5


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="A loopback address.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@_DATA_DIR
@click.option(
    "--workers",
    type=click.IntRange(min=0),
    help="Jobs to run at once; 0 starts the API alone.  [default: 1]",
)
def serve(host: str, port: int, data_dir: Path | None, workers: int | None) -> None:
    """Start the API and a Celery worker. Ctrl-C stops both."""
    import uvicorn

    from app.api.application import create_api
    from app.api.guard import is_loopback
    from app.cli.supervisor import supervised_worker
    from worker.jobs import Jobs

    if not is_loopback(host):
        raise click.BadParameter(
            "the service has no authentication, so it listens on loopback only. Reach it from "
            "elsewhere through an SSH tunnel.",
            param_hint="--host",
        )
    config = load_config(data_dir=data_dir, concurrency=workers or None)
    start_logging()
    # uvicorn raises the signal again once it has stopped; the worker must still be stopped then.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        jobs = stack.enter_context(closing(Jobs(config)))
        if workers != 0:
            stack.enter_context(supervised_worker(config))
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}"
        click.echo(f"Graphkiln is at {url} (data in {config.data_dir})")
        options = uvicorn.Config(
            create_api(jobs),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        uvicorn.Server(options).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on port {port}: {error.strerror}. Try --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@click.command()
@_DATA_DIR
@click.option(
    "--concurrency", type=click.IntRange(min=1), help="Jobs to run at once.  [default: 1]"
)
@click.option("--stop-with-stdin", is_flag=True, hidden=True)
def worker(data_dir: Path | None, concurrency: int | None, stop_with_stdin: bool) -> None:
    """Run jobs for an API that has the same GRAPHKILN_* configuration."""
    from worker.process import run_worker

    config = load_config(data_dir=data_dir, concurrency=concurrency)
    start_logging()
    if stop_with_stdin:
        threading.Thread(target=_stop_when_parent_is_gone, daemon=True).start()
    sys.exit(run_worker(config))


def _stop_when_parent_is_gone() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)

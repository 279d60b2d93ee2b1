"""graphkiln serve, and graphkiln worker."""

import signal
import socket
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import click

from app.cli.environment import DATA_DIR, explaining_startup, load_config, stop_with_stdin
from app.cli.logs import start_logging

_GRACE_SECONDS = 5


@click.command()
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs API keys."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@DATA_DIR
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
    from worker.queue.broker import check_certificate
    from worker.run.isolation import check_confinement

    config = load_config(data_dir=data_dir, concurrency=workers or None)
    start_logging(config.log_format)
    # uvicorn raises the signal again once it has stopped; the worker must still be stopped then.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        stack.enter_context(explaining_startup())
        jobs = stack.enter_context(closing(Jobs(config)))
        if not jobs.keys.are_required() and not is_loopback(host):
            raise click.BadParameter(
                "a server without API keys listens on loopback only. Make a key first, with "
                "`graphkiln keys create OWNER`.",
                param_hint="--host",
            )
        check_certificate(jobs.celery)
        listener = stack.enter_context(_listen(host, port))
        if workers != 0:
            check_confinement(jobs)
            stack.enter_context(supervised_worker(config))
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}"
        click.echo(f"Graphkiln is at {url} (data in {config.data_dir})")
        options = uvicorn.Config(
            create_api(jobs, lambda: server.should_exit),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        server: uvicorn.Server = uvicorn.Server(options)
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@click.command()
@DATA_DIR
@click.option(
    "--concurrency", type=click.IntRange(min=1), help="Jobs to run at once.  [default: 1]"
)
@click.option("--stop-with-stdin", "is_supervised", is_flag=True, hidden=True)
def worker(data_dir: Path | None, concurrency: int | None, is_supervised: bool) -> None:
    """Run jobs for an API that has the same GRAPHKILN_* configuration."""
    from worker.run.process import run_worker

    config = load_config(data_dir=data_dir, concurrency=concurrency)
    start_logging(config.log_format)
    if is_supervised:
        stop_with_stdin()
    with explaining_startup():
        sys.exit(run_worker(config))

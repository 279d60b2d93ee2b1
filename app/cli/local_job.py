"""Runs one job on this machine, with no service.

The command calls `run_job`. `graphkiln.compile` starts this module as a program: one line of JSON
comes in and one goes out, and the job stops if standard input closes.
"""

import json
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import click

from app.cli.environment import load_config, stop_with_stdin
from compiler_core.errors import CompileError
from compiler_core.settings import parse_settings
from graphkiln import JobFailed
from graphkiln.local import LocalJob
from graphkiln.packing import open_packed, weights_beside
from worker.sandbox.compilation import Compilation
from worker.sandbox.host import ProcessLost, Sandbox


def run_job(job: LocalJob, on_stage: Callable[[str], None]) -> None:
    """In the same sandbox as on a server, so that limits hold and a crash is an error message."""
    with (
        tempfile.TemporaryDirectory(prefix="graphkiln-") as scratch,
        closing(Sandbox(Path(scratch))) as sandbox,
        sandbox.folder() as folder,
    ):
        model, samples = job.model, job.samples
        if weights_beside(model):
            model = _pack(model, Path(scratch, "model"))
        if samples and samples.is_dir():
            samples = _pack(samples, Path(scratch, "samples"))
        try:
            settings = parse_settings(job.settings)
            compilation = Compilation(model, samples, settings, load_config(), folder, job.kind)
            error = compilation.run(sandbox, on_stage, lambda: False).error
        except CompileError as refusal:
            raise JobFailed(refusal.code.value, refusal.message) from None
        except ProcessLost as loss:
            raise JobFailed("worker_lost", f"The job ended because {loss}.") from None
        for name, content in compilation.artifacts(failed=error is not None):
            with (job.folder / name).open("wb") as file:
                shutil.copyfileobj(content, file)
    if error:
        raise JobFailed(error.code.value, error.message)


def _pack(source: Path, archive: Path) -> Path:
    """As the client would send it."""
    with open_packed(source) as (_, packed), archive.open("wb") as file:
        shutil.copyfileobj(packed, file)
    return archive


@click.command()
def main() -> None:
    request = json.loads(sys.stdin.readline())
    paths = {name: Path(request[name]) for name in ("model", "samples", "folder") if request[name]}
    job = LocalJob(**request | paths)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stop_with_stdin()
    error = None
    try:
        run_job(job, on_stage=lambda stage: None)
    except JobFailed as failure:
        error = {"code": failure.code, "message": failure.message}
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The caller hangs up once it has the answer.
    click.echo(json.dumps({"error": error}))


if __name__ == "__main__":
    main()

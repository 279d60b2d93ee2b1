"""graphkiln compile"""

import json
import shutil
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click

from app.cli.environment import load_config
from app.cli.summary import summarize

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class JobFailed(click.ClickException):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{message} [{code}]")


@click.command("compile")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the artifacts.",
)
@click.option("--settings", "settings_file", type=_EXISTING_FILE, help="A JSON file of settings.")
@click.option("--knob", "knobs", multiple=True, metavar="NAME=VALUE", help="Turn a pass on or off.")
@click.option("--target", "targets", multiple=True, help="An artifact to make.  [default: tflite]")
@click.option("--samples", type=_EXISTING_FILE, help="Inputs for verification, as an .npz file.")
@click.option("--server", metavar="URL", help="Compile there, and not on this machine.")
def compile_command(
    model: Path,
    output: Path,
    settings_file: Path | None,
    knobs: tuple[str, ...],
    targets: tuple[str, ...],
    samples: Path | None,
    server: str | None,
) -> None:
    """Compile MODEL, a file or a folder. Exits with 1 if the job fails."""
    settings = _gather_settings(settings_file, knobs, targets)
    if (artifact := output / "model.tflite").exists() and artifact.samefile(model):
        raise click.UsageError("The artifact would overwrite MODEL. Choose another --output.")
    try:
        output.mkdir(parents=True, exist_ok=True)
        if server:
            names = _compile_remotely(server, model, samples, settings, output)
        else:
            names = _compile_locally(model, samples, settings, output)
    except OSError as error:
        raise click.ClickException(str(error)) from error
    click.echo(summarize(json.loads((output / "report.json").read_bytes())))
    click.echo(f"Wrote {', '.join(names)} to {output}")


def _gather_settings(
    file: Path | None, knobs: tuple[str, ...], targets: tuple[str, ...]
) -> dict[str, Any]:
    try:
        settings = json.loads(file.read_bytes()) if file else {}
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}", param_hint="--settings") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("knobs", {}), dict):
        raise click.BadParameter("it, and its knobs, must be JSON objects", param_hint="--settings")
    for knob in knobs:
        name, _, value = (part.strip() for part in knob.partition("="))
        if not value:
            raise click.BadParameter(f"write {name}=true or {name}=false", param_hint="--knob")
        settings.setdefault("knobs", {})[name] = click.BOOL.convert(value, None, None)
    return settings | ({"targets": list(targets)} if targets else {})


def _show_progress(stage: str) -> None:
    print(f"{stage}...", file=sys.stderr, flush=True)


def _compile_locally(
    model: Path, samples: Path | None, settings: dict[str, Any], output: Path
) -> list[str]:
    """In the same sandbox as on a server, so that limits hold and a crash is an error message."""
    from compiler_core.errors import CompileError
    from compiler_core.settings import parse_settings
    from worker.compilation import Compilation
    from worker.sandbox.host import ProcessLost, Sandbox

    names = []
    with (
        tempfile.TemporaryDirectory(prefix="graphkiln-") as parent,
        closing(Sandbox(Path(parent))) as sandbox,
        sandbox.folder() as folder,
    ):
        try:
            compilation = Compilation(
                model, samples, parse_settings(settings), load_config(), folder
            )
            error = compilation.run(sandbox, _show_progress, lambda: False).error
        except CompileError as refusal:
            raise JobFailed(refusal.code, refusal.message) from None
        except ProcessLost as loss:
            raise JobFailed("worker_lost", f"The job ended because {loss}.") from None
        for name, content in compilation.artifacts(failed=error is not None):
            with (draft := output / f".{name}.part").open("wb") as file:
                shutil.copyfileobj(content, file)
            draft.replace(output / name)
            names.append(name)
    if error:
        raise JobFailed(error.code, error.message)
    return names


def _compile_remotely(
    server: str, model: Path, samples: Path | None, settings: dict[str, Any], output: Path
) -> list[str]:
    from app.client import Client, ServerError
    from app.models import Job

    shown: set[str] = set()

    def on_update(job: Job) -> None:
        if (stage := job.stage or job.status) not in shown:
            shown.add(stage)
            _show_progress(stage)

    try:
        with Client(server) as client:
            _show_progress("upload")
            job = client.submit(model, settings, samples)
            print(f"job {job.id}", file=sys.stderr)
            try:
                job = client.wait(job, on_update)
            except KeyboardInterrupt:
                with suppress(ServerError):
                    client.cancel(job.id)
                raise
            names = [client.download(artifact, output).name for artifact in job.artifacts]
    except ServerError as error:
        raise JobFailed(error.code, error.message) from None
    if job.error:
        raise JobFailed(job.error.code, job.error.message)
    if job.status != "succeeded":
        raise JobFailed(job.status, "The job was cancelled.")
    return names

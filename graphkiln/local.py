"""Compiles and inspects on this machine, with no server.

The job runs in the same sandbox as on a server, started by a Python process of its own
(`app.cli.local_job`). So the caller's modules, `__main__` and frameworks play no part in it.
"""

import functools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphkiln.errors import JobFailed
from graphkiln.installation import service_environment
from graphkiln.models import JobKind
from graphkiln.output import OutputFolder
from graphkiln.results import INSPECTION, Inspection, Result
from graphkiln.sources import Model, Samples, StrPath, model_path, samples_path, with_example


@dataclass(frozen=True)
class LocalJob:
    kind: JobKind
    model: Path
    samples: Path | None
    settings: Mapping[str, Any]
    # Receives the job's files, also if it fails.
    folder: Path


# Raises JobFailed.
Runner = Callable[[LocalJob], None]


def compile(
    model: Model,
    folder: StrPath,
    settings: Mapping[str, Any] | None = None,
    samples: Samples | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
) -> Result:
    """Compile a model into `folder`: a path, a Keras model, an exported PyTorch program, or a
    PyTorch module with its `example_inputs`. Raises JobFailed."""
    model = with_example(model, example_inputs, dynamic_shapes)
    return compile_with(_runner(), model, folder, settings or {}, samples)


def inspect(model: Model, *, example_inputs: Any = None, dynamic_shapes: Any = None) -> Inspection:
    """A model's format, signatures and operators, and what is unsupported."""
    return inspect_with(_runner(), with_example(model, example_inputs, dynamic_shapes))


def compile_with(
    run: Runner, model: Model, folder: StrPath, settings: Mapping[str, Any], samples: Samples | None
) -> Result:
    output = OutputFolder(folder)
    with (
        model_path(model, output) as model_file,
        samples_path(samples) as samples_file,
        output.receiving() as incoming,
    ):
        try:
            run(LocalJob("compile", model_file, samples_file, settings, incoming))
        except JobFailed as failure:
            raise output.accept_failure(incoming, failure) from None
        return Result.read(output.path, output.accept_success(incoming))


def inspect_with(run: Runner, model: Model) -> Inspection:
    with model_path(model) as model_file, tempfile.TemporaryDirectory(prefix="graphkiln-") as out:
        run(LocalJob("inspect", model_file, None, {}, Path(out)))
        return Inspection(json.loads(Path(out, INSPECTION).read_bytes()))


def _runner() -> Runner:
    """Fails at once, before a model is saved, if only the client is installed."""
    return functools.partial(_run_in_process_of_its_own, service_environment())


def _run_in_process_of_its_own(environment: Mapping[str, str], job: LocalJob) -> None:
    paths = {"model": job.model, "samples": job.samples, "folder": job.folder}
    request = {name: path and str(path) for name, path in paths.items()}
    line = json.dumps({**request, "kind": job.kind, "settings": job.settings}) + "\n"
    with tempfile.TemporaryFile() as log:  # A notebook does not show a child's standard error.
        # The process stops the job when its standard input closes. That happens on leaving this
        # block, as after Ctrl-C, and also if the caller is killed.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "app.cli.local_job"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            start_new_session=True,
            text=True,
        ) as process:
            answer = _exchange(process, line)
        log.seek(0)
        printed = log.read().decode(errors="replace")
    if not answer:
        raise RuntimeError(f"Graphkiln could not run the job. {printed.strip()}")
    print(printed, end="", file=sys.stderr)
    if error := json.loads(answer)["error"]:
        raise JobFailed(error["code"], error["message"])


def _exchange(process: subprocess.Popen[str], request: str) -> str:
    assert process.stdin and process.stdout
    try:
        print(request, end="", file=process.stdin, flush=True)
        return str(process.stdout.readline())
    except BrokenPipeError:  # It did not start, and its log says why.
        return ""
    finally:
        process.communicate()  # After Ctrl-C, `with` would not wait until it has cleaned up.

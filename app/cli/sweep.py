"""graphkiln sweep"""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from app.cli.job_options import JobOptions, check_output, job_options
from app.cli.running import explaining_failure, show_progress
from app.cli.settings_files import read_variants
from graphkiln import Client, JobFailed, ServerError, Sweep
from graphkiln.models import Comparison
from graphkiln.output import OutputFolder
from graphkiln.sources import model_path

_POLL_SECONDS = 0.5


@click.command("sweep")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for the best variant's artifacts.",
)
@click.option(
    "--objective",
    type=click.Choice(["balanced", "speed"]),
    help="With speed, the best is the fastest, not the smallest.  [default: balanced]",
)
@click.option("--mode", "modes", multiple=True, help="`float`, or a quantization mode. Repeats.")
@click.option(
    "--variants",
    "variants_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A JSON or YAML list of settings to try, each laid over the others.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@job_options
def sweep_command(
    model: Path,
    output: Path | None,
    objective: str | None,
    modes: tuple[str, ...],
    variants_file: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Compile MODEL in several ways, and compare them. Exits with 1 if there is no best.

    Without --mode and --variants, it tries the modes that the device and the samples allow.
    """
    options = JobOptions(**given)
    # The table calls the mode `none` float.
    variants = [{"quantization": {"mode": "none" if mode == "float" else mode}} for mode in modes]
    variants += read_variants(variants_file) if variants_file else []
    with explaining_failure():
        folder = OutputFolder(output) if output else None
        if folder:
            check_output(folder, model)
        settings = options.gather_settings(model) | ({"objective": objective} if objective else {})
        with model_path(model, folder) as source:
            if options.server:
                sweep: Comparison = _run_remotely(options, source, settings, variants, output)
            else:
                from app.cli.local_sweep import sweep_here

                sweep = sweep_here(source, options.samples, settings, variants, folder)
        click.echo(sweep.model_dump_json(indent=2) if as_json else str(sweep))
        if not sweep.best:
            raise JobFailed.of_sweep(sweep)
    if output:
        click.echo(f"Wrote its files to {output}", err=as_json)


def _run_remotely(
    options: JobOptions,
    model: Path,
    settings: dict[str, Any],
    variants: list[dict[str, Any]],
    output: Path | None,
) -> Sweep:
    assert options.server
    with Client(options.server) as client:
        show_progress("upload")
        sweep = client.submit_sweep(
            model,
            settings,
            options.samples,
            variants=variants,
            labels=options.labels,
            cache=not options.no_cache,
        )
        sweep = _follow(client, sweep)
        if output and sweep.best:
            client.save(client.job(sweep.best), output)
    return sweep


def _follow(client: Client, sweep: Sweep) -> Sweep:
    """A line for each change of a variant, until all have ended. Ctrl-C cancels them."""
    print(f"sweep {sweep.id}", file=sys.stderr)
    shown: dict[str, tuple[str | None, int | None]] = {}
    try:
        while True:
            for variant in sweep.variants:
                count = variant.progress
                step = variant.stage if variant.status == "running" else variant.outcome
                state = step, 10 * count.done // count.total if count else None
                if step and state != shown.get(variant.job_id):
                    detail = f", {count}" if count else ""
                    print(f"{variant.name}: {step}{detail}", file=sys.stderr, flush=True)
                shown[variant.job_id] = state
            if sweep.is_final:
                return sweep
            time.sleep(_POLL_SECONDS)
            sweep = client.find_sweep(sweep.id)
    except KeyboardInterrupt:
        with suppress(ServerError):
            client.cancel_sweep(sweep.id)
        raise

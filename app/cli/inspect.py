"""graphkiln inspect"""

import json
from pathlib import Path

import click

from app.cli.running import SERVER, explaining_failure, run_here
from graphkiln import Client, Inspection
from graphkiln.local import inspect_with


@click.command("inspect")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@SERVER
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
def inspect_command(model: Path, server: str | None, as_json: bool) -> None:
    """Show MODEL's format, inputs, outputs and operators, and what would not convert."""
    with explaining_failure():
        inspection = inspect(model, server)
    click.echo(json.dumps(inspection, indent=2) if as_json else str(inspection))


def inspect(model: Path, server: str | None) -> Inspection:
    if not server:
        return inspect_with(run_here, model)
    with Client(server) as client:
        return client.inspect(model)

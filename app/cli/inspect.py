"""graphkiln inspect"""

import json
import tempfile
from pathlib import Path
from typing import Any

import click

from app.cli.running import SERVER, connected, run_locally
from app.cli.summary import describe


@click.command("inspect")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@SERVER
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
def inspect_command(model: Path, server: str | None, as_json: bool) -> None:
    """Show MODEL's format, inputs, outputs and operators, and what would not convert."""
    try:
        inspection = inspect(model, server)
    except OSError as error:
        raise click.ClickException(str(error)) from error
    click.echo(json.dumps(inspection, indent=2) if as_json else describe(inspection))


def inspect(model: Path, server: str | None) -> dict[str, Any]:
    if server:
        with connected(server) as client:
            return client.inspect(model)
    with tempfile.TemporaryDirectory(prefix="graphkiln-") as folder:
        run_locally("inspect", model, None, {}, Path(folder))
        return dict(json.loads(Path(folder, "inspection.json").read_bytes()))

"""What every subcommand that does real work sets up first."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from worker.config import Config

DATA_DIR = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where records and files are kept.  [default: graphkiln-data]",
)


def load_config(**options: Any) -> "Config":
    """The environment's configuration, under the options that were given."""
    from pydantic import ValidationError

    from worker.config import ENV_PREFIX, Config

    try:
        return Config(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        faults = (
            f"{ENV_PREFIX}{str(f['loc'][0]).upper()}: {f['msg'].removeprefix('Value error, ')}."
            for f in error.errors()
        )
        raise click.ClickException(" ".join(faults)) from None


@contextmanager
def explaining_startup() -> Iterator[None]:
    from worker.errors import Refusal, StartupError

    try:
        yield
    except (StartupError, Refusal, OSError) as error:
        raise click.ClickException(str(error)) from None


def stop_with_stdin() -> None:
    """SIGTERM comes when standard input closes, which it does even if the parent is killed."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()

"""What every subcommand that does real work sets up first."""

import logging
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from worker.config import Config


def load_config(**options: Any) -> "Config":
    """The environment's configuration, under the options that were given."""
    from pydantic import ValidationError

    from worker.config import ENV_PREFIX, Config

    try:
        return Config(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        faults = (f"{ENV_PREFIX}{str(f['loc'][0]).upper()}: {f['msg']}." for f in error.errors())
        raise click.ClickException(" ".join(faults)) from None


def start_logging() -> None:
    logging.basicConfig(
        level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    for package in ("app", "worker"):
        logging.getLogger(package).setLevel(logging.INFO)

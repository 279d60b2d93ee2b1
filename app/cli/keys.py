"""graphkiln keys"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli.environment import DATA_DIR, explaining_startup, load_config

if TYPE_CHECKING:
    from worker.db.keys import Keys

_DEFAULT = "default"


class _Limit(click.IntRange):
    name = "number or 'default'"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == _DEFAULT else super().convert(value, param, ctx)


_MAX_QUEUED_JOBS = click.option(
    "--max-queued-jobs",
    type=_Limit(1, 10**9),
    metavar="N|default",
    help="This key's limit, in place of GRAPHKILN_MAX_QUEUED_JOBS.",
)
_MAX_STORED_BYTES = click.option(
    "--max-stored-bytes",
    type=_Limit(1, 10**18),
    metavar="N|default",
    help="This key's storage quota, in place of GRAPHKILN_MAX_STORED_BYTES.",
)
_UNKNOWN_KEY = "No key has this id. `graphkiln keys list` shows them."


@contextmanager
def _open_keys(data_dir: Path | None) -> Iterator["Keys"]:
    from worker.db.database import Database
    from worker.db.keys import Keys

    config = load_config(data_dir=data_dir)
    with explaining_startup():
        database = Database(config)
        # A key in another database than the server's protects nothing, so say which this is.
        click.echo(f"Keys in {database.engine.url.set(query={})}", err=True)
        try:
            yield Keys(database)
        finally:
            database.engine.dispose()


def _given(limits: dict[str, int | str | None]) -> dict[str, int | None]:
    """None stands for the server's limit."""
    return {name: x if isinstance(x, int) else None for name, x in limits.items() if x}


@click.group()
def keys() -> None:
    """Manage API keys. Run it with the server's data directory or GRAPHKILN_DATABASE_URL."""


@keys.command()
@click.argument("owner")
@_MAX_QUEUED_JOBS
@_MAX_STORED_BYTES
@DATA_DIR
def create(owner: str, data_dir: Path | None, **limits: int | str | None) -> None:
    """Print a new key for OWNER. From the first key on, the server always asks for one.

    Jobs from before the first key belong to the owner `local`.
    """
    with _open_keys(data_dir) as store:
        key, secret = store.create(owner, **_given(limits))
    click.echo(f"Key {key.id} for {key.owner}. It is shown only this once.", err=True)
    click.echo(secret)


@keys.command("list")
@DATA_DIR
def list_keys(data_dir: Path | None) -> None:
    """Show each key's id, state, limits and owner."""
    with _open_keys(data_dir) as store:
        found = store.all()
    click.echo(f"{'id':14}{'created':12}{'state':9}{'max queued':12}{'max stored':16}owner")
    for key in found:
        state, limit = "revoked" if key.revoked_at else "active", key.max_queued_jobs or _DEFAULT
        limits = f"{limit:<11} {key.max_stored_bytes or _DEFAULT:<15}"
        click.echo(f"{key.id:14}{key.created_at:%Y-%m-%d}  {state:9}{limits} {key.owner}")


@keys.command("limit")
@click.argument("key_id", metavar="ID")
@_MAX_QUEUED_JOBS
@_MAX_STORED_BYTES
@DATA_DIR
def limit_key(key_id: str, data_dir: Path | None, **limits: int | str | None) -> None:
    """Change a key's limits. `default` removes one, and those not given stay as they are."""
    if not (given := _given(limits)):
        raise click.UsageError("Give --max-queued-jobs or --max-stored-bytes.")
    with _open_keys(data_dir) as store:
        if not store.change(key_id, **given):
            raise click.ClickException(_UNKNOWN_KEY)
    click.echo(f"Changed {key_id}.")


@keys.command()
@click.argument("key_id", metavar="ID")
@DATA_DIR
def revoke(key_id: str, data_dir: Path | None) -> None:
    """Refuse the key from now on. Its owner's jobs stay."""
    with _open_keys(data_dir) as store:
        if not store.revoke(key_id):
            raise click.ClickException(_UNKNOWN_KEY)
    click.echo(f"Revoked {key_id}.")

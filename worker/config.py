"""The operator's configuration, from GRAPHKILN_* environment variables."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.limits import Limits
from compiler_core.settings import Settings

ENV_PREFIX = "GRAPHKILN_"
GIB = 2**30


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    data_dir: Path = Field(default=Path("graphkiln-data"), validate_default=True)
    """Holds running jobs' folders, and whichever of the next three have no URL."""

    broker_url: str | None = Field(default=None, repr=False)
    """Celery's broker, such as `redis://localhost:6379/0`. By default, a folder."""

    database_url: str | None = Field(default=None, repr=False)
    """An SQLAlchemy URL for the job records. By default, SQLite."""

    storage_url: str | None = Field(default=None, repr=False)
    """An fsspec URL for uploads and artifacts. By default, a folder."""

    concurrency: PositiveInt = 1
    """Jobs that one worker runs at once. `serve --workers N` sets it."""

    max_upload_bytes: PositiveInt = 2 * GIB
    """The largest request body: model and samples together."""

    max_unpacked_bytes: PositiveInt = Limits.max_unpacked_bytes
    """The most that an archive may unpack to."""

    max_archive_members: PositiveInt = Limits.max_archive_members
    """The most members that an archive may have."""

    max_nodes: PositiveInt = Limits.max_nodes
    """The most nodes that a model may have, with its functions inlined."""

    max_seconds: PositiveFloat = 900
    """A job's deadline, and the highest `timeout_seconds`."""

    max_memory_bytes: PositiveInt = 8 * GIB
    """The most resident memory that a job's process may hold."""

    lease_seconds: PositiveFloat = 30
    """How long a worker may be silent before its job goes to another."""

    max_attempts: PositiveInt = 3
    """How often a job is started before lost workers fail it."""

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @property
    def limits(self) -> Limits:
        return Limits(self.max_unpacked_bytes, self.max_archive_members, self.max_nodes)

    def deadline_seconds(self, settings: Settings) -> float:
        if settings.timeout_seconds is not None and settings.timeout_seconds > self.max_seconds:
            raise CompileError(
                ErrorCode.INVALID_SETTINGS,
                f"`timeout_seconds` is above the limit of {self.max_seconds:g}. Lower it, or have "
                "the operator raise GRAPHKILN_MAX_SECONDS.",
            )
        return settings.timeout_seconds or self.max_seconds

    def folder(self, name: str) -> Path:
        """A folder in the data directory, which only its owner may enter."""
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.data_dir / name).mkdir(mode=0o700, exist_ok=True)
        return self.data_dir / name

"""The database's tables. A change here needs a migration in `migrations/versions`."""

from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Any, ClassVar, TypedDict

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Index, Integer, String, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.types import TypeDecorator


class Status(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


class StoredFile(TypedDict):
    name: str
    # Its key in the file store.
    key: str
    size: int
    sha256: str


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so every database stores UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {datetime: UtcDateTime}


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (Index("jobs_by_status", "status", "number"), {"sqlite_autoincrement": True})

    # The order of arrival.
    number: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), primary_key=True
    )
    id: Mapped[str] = mapped_column(String(32), unique=True)
    status: Mapped[str] = mapped_column(String(16))
    stage: Mapped[str | None] = mapped_column(String(32))

    settings: Mapped[dict[str, Any]] = mapped_column(JSON)
    model: Mapped[StoredFile] = mapped_column(JSON)
    samples: Mapped[StoredFile | None] = mapped_column(JSON(none_as_null=True))

    created_at: Mapped[datetime]
    published_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    attempts: Mapped[int]
    # Whoever holds this token, and only they, may write the running job.
    lease_token: Mapped[str | None] = mapped_column(String(32))
    lease_expires_at: Mapped[datetime | None]

    error_code: Mapped[str | None] = mapped_column(String(64))
    error_message: Mapped[str | None] = mapped_column(Text)
    artifacts: Mapped[list[StoredFile]] = mapped_column(JSON)
    dropped_signatures: Mapped[dict[str, str]] = mapped_column(JSON)

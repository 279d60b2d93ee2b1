"""The report's `deployment` and `gates`."""

from typing import Literal

from compiler_core.reporting.section import Section


class Fallback(Section):
    """An operator that a delegate leaves to the CPU."""

    op: str
    name: str
    reason: str


class Delegation(Section):
    method: Literal["measured", "predicted"]
    partitions: int | None = None
    fallbacks: list[Fallback]
    miscomputed: list[Fallback] = []
    """Operators that it takes, and is known to compute wrongly."""
    warning: str | None = None
    """What to do about those."""


class Latency(Section):
    signature: str
    method: str
    before: str
    """What the artifact was timed against."""
    before_ms: float | None
    after_ms: float | None
    runs: int | None = None
    shapes: dict[str, list[int]] = {}
    error: str | None = None


class Deployment(Section):
    oldest_runtime: str | None
    """The first TensorFlow Lite release that computes the file; `null` if that is not known."""
    oldest_runtime_set_by: list[str]
    delegates: dict[str, Delegation]
    latency: Latency | None = None


class GateResult(Section):
    gate: str
    limit: int
    actual: int
    passed: bool

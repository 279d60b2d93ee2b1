"""The report's `verification`."""

from typing import Literal

from pydantic import Field

from compiler_core.reporting.section import Section

Status = Literal["passed", "failed", "unverified", "skipped", "not_run"]


class CaseDescription(Section):
    label: str
    calls: int
    shapes: dict[str, list[int]]


class SignatureEvidence(Section):
    signature: str
    inputs: Literal["generated", "samples"]
    cases: list[CaseDescription]
    outputs: dict[str, float]
    """The largest error of each, as a share of its peak."""
    inner_tensors: dict[str, float]
    untaken_branches: list[str]
    notes: list[str]
    obstacle: str | None
    """Why there is no proof; `null` if there is."""


class OverruledReference(Section):
    name: str
    reason: str


class Float16(Section):
    """Whether the file may run in float16, as a phone's GPU does by default."""

    verdict: Literal["safe", "needs_float32"]
    reason: str | None
    inputs: Literal["generated", "samples"]
    largest_value: float
    """Of any constant or computed tensor, on those inputs."""
    ran: bool
    """Whether the driver has float16. If not, the verdict rests on the ranges alone."""
    max_error: float | None
    """Of that run, as a share of an output's peak."""


class Verification(Section):
    status: Status
    reason: str | None = None
    """Why it is `unverified` or `skipped`."""
    reference: str | None = None
    """What ran the source."""
    first_reference: OverruledReference | None = None
    """The usual reference, if a second one had to judge."""
    runtime: str | None = None
    """What ran the artifact."""
    device_runtime: str | None = None
    """What ran it as well, for a device other than the CPU."""
    float16: Float16 | None = None
    """For a GPU."""
    kernels: list[str] = []
    tolerance: float | None = None
    max_error: float | None = None
    signatures: list[SignatureEvidence] = []
    rule: str | None = Field(default=None, alias="pass")
    """If it `failed`, the pass that broke the model; `null` if it was wrong before any."""
    tensor: str | None = None
    """If it `failed`, the first tensor to diverge."""

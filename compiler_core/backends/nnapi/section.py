"""The report's `nnapi`."""

from compiler_core.reporting.section import Section
from compiler_core.reporting.verification import SignatureEvidence, Status


class HostOperator(Section):
    op: str
    name: str


class Unproved(Section):
    """The check has not run, or found the program wrong."""

    status: Status
    reference: str | None = None
    runtime: str | None = None


class Checked(SignatureEvidence):
    status: Status
    reference: str
    runtime: str
    tensors: int | None = None
    """Of a quantized program, how many tensors were compared."""
    operator_steps: int | None = None
    """The largest difference of one operator's result on equal inputs, in steps of its scale."""


class NnapiSection(Section):
    """The bundle, if `targets` has `nnapi`."""

    signature: str
    other_signatures: list[str]
    batch_fixed_to_1: list[str]
    api_level: int
    subnets: int
    operations: int
    host_operators: list[HostOperator]
    macs_share: float | None
    """The share of multiply-accumulates that NNAPI computes."""
    bytes: int
    verification: Checked | Unproved

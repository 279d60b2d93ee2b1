"""The artifacts of one job: each is written, checked, and then handed over."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compiler_core.backends.interface import Artifact, Backend
from compiler_core.errors import ErrorCode
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.section import StageFailed
from compiler_core.reporting.verification import Verification
from compiler_core.verify.cases import Mismatch
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import Runner
from compiler_core.verify.samples import Samples


@dataclass
class Output:
    backend: Backend
    artifact: Artifact
    path: Path

    def check(
        self, so_far: Verification, reference: Runner, samples: Samples | None, log: PassLog
    ) -> Verification:
        """The job's verdict, lowered if this artifact has no proof. Raises StageFailed if wrong."""
        check = partial(self.artifact.check, reference, samples, self.path.parent)
        return verdict_after(check, so_far, self.backend.name, self.backend.title, log)

    def hand_over(self, folder: Path) -> str:
        """Move the file there, and return its SHA-256."""
        with Path(shutil.move(self.path, folder / self.path.name)).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def verdict_after(
    check: Callable[[], list[Finding]], so_far: Verification, name: str, title: str, log: PassLog
) -> Verification:
    """One more check of a model that is right in LiteRT: of a target, or on a device."""
    try:
        findings = check()
    except Mismatch as mismatch:
        failed = so_far.model_copy(update={"status": "failed", "tensor": mismatch.tensor})
        message = _explain(mismatch, title)
        raise StageFailed(ErrorCode.VERIFICATION_FAILED, message, verification=failed) from None
    obstacles = " ".join(finding.obstacle for finding in findings if finding.obstacle)
    if findings:
        status = "unverified" if obstacles else "passed"
        cases = sum(len(finding.cases) for finding in findings)
        log.summary("verify", name, status=status, cases=cases)
    if obstacles and so_far.status == "passed":
        reason = f"For {title}, {obstacles}"
        return so_far.model_copy(update={"status": "unverified", "reason": reason})
    return so_far


def _explain(mismatch: Mismatch, title: str) -> str:
    what = "does not run" if mismatch.tensor is None else f"is wrong at {mismatch.tensor!r}"
    return (
        f"On the case {mismatch.trial.case.label!r}, the {title} program {what}: "
        f"{mismatch.fault}. This is a fault in Graphkiln. Please report it; other targets and "
        "devices are not affected."
    )

"""The NNAPI target of a job: prepare → lower → verify → bundle."""

import tempfile
from pathlib import Path
from typing import Any

from compiler_core.backends.nnapi.bundle import write_bundle
from compiler_core.backends.nnapi.checking import (
    FirstOfBatch,
    computes_in_integers,
    labelled,
    verify_floats,
    verify_stepwise,
)
from compiler_core.backends.nnapi.emit import lower
from compiler_core.backends.nnapi.options import NnapiSettings
from compiler_core.backends.nnapi.prepare import choose_signature, open_batches, prepare
from compiler_core.backends.nnapi.runner import NnapiRunner
from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.ir import Module
from compiler_core.reporting.passlog import PassLog
from compiler_core.verify.cases import Mismatch
from compiler_core.verify.running import Runner
from compiler_core.verify.samples import Samples

NNAPI = "nnapi.zip"


class NnapiTarget:
    """Lowers at once, so that a model that NNAPI cannot run fails before anything is verified."""

    def __init__(self, module: Module, settings: NnapiSettings, log: PassLog) -> None:
        """`module` is optimized but not legalized for TFLite, and is left as it is."""
        self._settings, self._log = settings, log
        self._signature = choose_signature(module, settings.signature)
        self._prepared = prepare(self._signature)
        self._keyed = labelled(self._prepared) if computes_in_integers(self._prepared) else None
        self._lowered = lower(self._keyed or self._prepared, settings.api_level, log)
        key = self._signature.key
        self._facts = {
            "signature": key,
            "other_signatures": [other.key for other in module.signatures if other.key != key],
            "batch_fixed_to_1": open_batches(self._signature),
            **self._lowered.figures(),
        }
        self.report: dict[str, Any] = self._facts | {"verification": {"status": "not_run"}}

    @property
    def notes(self) -> list[str]:
        """What a user should hear even without opening the report."""
        facts = self.report
        notes = [
            f"NNAPI: API level {facts['api_level']}; subnets: {facts['subnets']}; operators on "
            f"the host: {len(facts['host_operators'])}."
        ]
        if batches := facts["batch_fixed_to_1"]:
            notes.append(f"In {NNAPI}, the open batch of {listed(batches)} is 1.")
        if others := facts["other_signatures"]:
            notes.append(f"{NNAPI} lacks the signatures {listed(others)}; see `nnapi.signature`.")
        return notes

    def verify(
        self, reference: Runner, samples: Samples | None, scratch: Path, verdict: dict[str, Any]
    ) -> None:
        """Where there is no proof, it lowers the job's `verdict`. Raises CompileError if wrong."""
        verification = self.report["verification"]
        verification.update(status="failed", reference=reference.name, runtime=NnapiRunner.name)
        samples = samples and FirstOfBatch(samples, self._signature)
        try:
            if self._keyed is None:
                finding = verify_floats(self._prepared, self._lowered, reference, samples)
            else:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                shown = verify_stepwise(
                    self._prepared, self._keyed, self._lowered, reference, samples, folder
                )
                finding = shown.finding
                verification.update(tensors=shown.tensors, operator_steps=shown.operator_steps)
        except Mismatch as mismatch:
            verdict.update(status="failed", tensor=mismatch.tensor)
            raise _failure(mismatch) from None
        status = "unverified" if finding.obstacle else "passed"
        verification.update(finding.to_json(), status=status)
        self._log.summary("verify", "nnapi", status=status, cases=len(finding.cases))
        if finding.obstacle and verdict["status"] == "passed":
            verdict.update(status=status, reason=f"For NNAPI, {finding.obstacle}")

    def write(self, path: Path) -> None:
        write_bundle(self._lowered.program, self._settings, self._facts, path)
        self.report["bytes"] = path.stat().st_size


def _failure(mismatch: Mismatch) -> CompileError:
    what = "does not run" if mismatch.tensor is None else f"is wrong at {mismatch.tensor!r}"
    return CompileError(
        ErrorCode.VERIFICATION_FAILED,
        f"On the case {mismatch.trial.case.label!r}, the NNAPI program {what}: "
        f"{mismatch.fault}. This is a fault in Graphkiln. "
        "Please report it; the `tflite` target is not affected.",
    )

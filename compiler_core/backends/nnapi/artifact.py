"""An NNAPI bundle: prepare → lower → bundle → check."""

import tempfile
from pathlib import Path

from compiler_core.backends.interface import Artifact, Order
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
from compiler_core.backends.nnapi.section import Checked, NnapiSection, Unproved
from compiler_core.errors import listed
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import Runner
from compiler_core.verify.samples import Samples


class NnapiArtifact(Artifact):
    def __init__(self, order: Order, path: Path) -> None:
        settings: NnapiSettings = order.settings
        self._file_name = path.name
        self._signature = choose_signature(order.module, settings.signature)
        self._prepared = prepare(self._signature)
        self._keyed = labelled(self._prepared) if computes_in_integers(self._prepared) else None
        self._lowered = lower(self._keyed or self._prepared, settings.api_level, order.log)
        key = self._signature.key
        facts = {
            "signature": key,
            "other_signatures": [each.key for each in order.module.signatures if each.key != key],
            "batch_fixed_to_1": open_batches(self._signature),
            **self._lowered.figures(),
        }
        write_bundle(self._lowered.program, settings, facts, path)
        self._section = NnapiSection(
            **facts, bytes=path.stat().st_size, verification=Unproved(status="not_run")
        )

    @property
    def section(self) -> NnapiSection:
        return self._section

    @property
    def notes(self) -> list[str]:
        facts, file = self._section, self._file_name
        notes = [
            f"NNAPI: API level {facts.api_level}; subnets: {facts.subnets}; operators on the "
            f"host: {len(facts.host_operators)}."
        ]
        if batches := facts.batch_fixed_to_1:
            notes.append(f"In {file}, the open batch of {listed(batches)} is 1.")
        if others := facts.other_signatures:
            notes.append(f"{file} lacks the signatures {listed(others)}; see `nnapi.signature`.")
        return notes

    def check(self, reference: Runner, samples: Samples | None, scratch: Path) -> list[Finding]:
        runtime = NnapiRunner.name
        # This is what stays if a mismatch is raised.
        self._section.verification = Unproved(
            status="failed", reference=reference.name, runtime=runtime
        )
        samples = samples and FirstOfBatch(samples, self._signature)
        stepwise = None
        if self._keyed is None:
            finding = verify_floats(self._prepared, self._lowered, reference, samples)
        else:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            stepwise = verify_stepwise(
                self._prepared, self._keyed, self._lowered, reference, samples, folder
            )
            finding = stepwise.finding
        checked = self._section.verification = Checked(
            **dict(finding.describe()),
            status="unverified" if finding.obstacle else "passed",
            reference=reference.name,
            runtime=runtime,
        )
        if stepwise:
            checked.tensors, checked.operator_steps = stepwise.tensors, stepwise.operator_steps
        return [finding]

"""What verification showed of one signature."""

from dataclasses import dataclass, field, replace

from compiler_core.ir import Value
from compiler_core.reporting.verification import CaseDescription, SignatureEvidence
from compiler_core.verify.cases import Case, Tensor


@dataclass
class Finding:
    signature: str
    generated: bool
    # Those on which at least one output agreed.
    cases: list[Case] = field(default_factory=list)
    # The largest error of each output and inner tensor, as a share of its peak.
    errors: dict[Tensor, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    untaken_branches: list[str] = field(default_factory=list)
    lack_of_evidence: str | None = None
    # Differences that were seen on inputs which the model may never get.
    doubts: list[str] = field(default_factory=list)

    @property
    def obstacle(self) -> str | None:
        """Why there is no proof; None if there is."""
        return self.doubts[0] if self.doubts else self.lack_of_evidence

    def joined(self, further: "Finding") -> "Finding":
        """With the cases of a further check. Generated ones can supply what evidence these lack."""
        errors = {t: max(error, self.errors.get(t, 0.0)) for t, error in further.errors.items()}
        is_supplied = further.generated and further.obstacle is None
        return replace(
            self,
            cases=[*self.cases, *further.cases],
            errors=self.errors | errors,
            notes=[*self.notes, *further.notes],
            untaken_branches=[x for x in self.untaken_branches if x in further.untaken_branches],
            lack_of_evidence=None if is_supplied else self.lack_of_evidence,
        )

    def describe(self) -> SignatureEvidence:
        return SignatureEvidence(
            signature=self.signature,
            inputs="generated" if self.generated else "samples",
            cases=[_describe_case(case) for case in self.cases],
            outputs={t: error for t, error in self.errors.items() if isinstance(t, str)},
            inner_tensors={t.name: e for t, e in self.errors.items() if isinstance(t, Value)},
            untaken_branches=self.untaken_branches,
            notes=list(dict.fromkeys(self.notes)),
            obstacle=self.obstacle,
        )


def _describe_case(case: Case) -> CaseDescription:
    shapes = {name: list(array.shape) for name, array in case.calls[0].items()}
    return CaseDescription(label=case.label, calls=len(case.calls), shapes=shapes)

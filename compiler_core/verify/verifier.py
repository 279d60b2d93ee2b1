"""Runs enough cases on each signature to prove it, or says why that cannot be done."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from compiler_core.errors import listed
from compiler_core.ir import Array, DType, Module, Node, Signature, Value
from compiler_core.running import CannotRun, Kernels, Runner
from compiler_core.samples import Samples
from compiler_core.verify.branches import untaken_branches
from compiler_core.verify.inputs import RECIPES, InputMaker, Sizes, size_choices
from compiler_core.verify.judge import Agreement, Case, IllConditioned, Judge, Random, read
from compiler_core.verify.probes import depends_on_inputs

_STATEFUL_CALLS = 3
_GENERATED_CASES = 3
_MAX_USER_CASES = 8
_GIVE_SAMPLES = "Upload `samples` that are typical of the model's use."


@dataclass
class Finding:
    """What was shown of one signature."""

    signature: str
    generated: bool
    cases: list[Case] = field(default_factory=list)
    # The largest error of each output and inner tensor, as a share of its peak.
    errors: dict[str | Value, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    untaken_branches: list[str] = field(default_factory=list)
    # Why there is no proof; None if there is.
    obstacle: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "signature": self.signature,
            "inputs": "generated" if self.generated else "samples",
            "cases": [
                {
                    "label": case.label,
                    "calls": len(case.calls),
                    "shapes": {name: list(array.shape) for name, array in case.calls[0].items()},
                }
                for case in self.cases
            ],
            "outputs": {t: error for t, error in self.errors.items() if isinstance(t, str)},
            "inner_tensors": {t.name: e for t, e in self.errors.items() if isinstance(t, Value)},
            "untaken_branches": self.untaken_branches,
            "notes": list(dict.fromkeys(self.notes)),
            "obstacle": self.obstacle,
        }


def verify(
    module: Module,
    reference: Runner,
    artifact: Runner,
    samples: Samples | None,
    kernels: Sequence[Kernels] = tuple(Kernels),
    threads: int = 0,
) -> list[Finding]:
    """`module` is what `artifact` was made from. Raises Mismatch if the artifact is wrong.

    With `threads`, the artifact runs on one case while the source runs on the next.
    """
    calls = _STATEFUL_CALLS if any(map(_keeps_state, module.nodes())) else 1
    pool = ThreadPoolExecutor(threads) if threads else None
    try:
        return [
            _SignatureCheck(s, Judge(s, reference, artifact), kernels, calls, pool).run(samples)
            for s in module.signatures
        ]
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


def _keeps_state(node: Node) -> bool:
    return any(value.is_variable or value.dtype is DType.RESOURCE for value in node.inputs)


class _SignatureCheck:
    def __init__(
        self,
        signature: Signature,
        judge: Judge,
        kernels: Sequence[Kernels],
        calls: int,
        pool: Executor | None,
    ) -> None:
        self.signature, self.judge, self.kernels, self.calls = signature, judge, kernels, calls
        self.pool = pool
        self.finding = Finding(signature.key, generated=True)
        self.refusal = ""
        # Each tensor's extremes: whether it ever varied is all that matters.
        self.values_seen: dict[str | Value, set[Any]] = {}

    def run(self, samples: Samples | None) -> Finding:
        finding = self.finding
        try:
            if samples and samples.covers(self.signature):
                finding.generated = False
                self._check_samples(samples)
            else:
                self._check_generated()
        except Random:
            finding.obstacle = "the source's output is random: two runs on one input differ."
            return finding
        if not finding.cases:
            finding.obstacle = self.refusal
        elif silent := self._outputs_without_evidence():
            finding.obstacle = (
                f"the outputs {listed(silent)} were empty, not numbers, or the same for every "
                f"input tried, which proves nothing. {_GIVE_SAMPLES}"
            )
        elif flat := [name for name in self.signature.outputs if not self._varied(name)]:
            finding.notes.append(f"The outputs {listed(flat)} never varied.")
        finding.untaken_branches = untaken_branches(
            self.signature, self.judge.artifact, finding.cases
        )
        return finding

    def _check_samples(self, samples: Samples) -> None:
        sets = list(islice(samples.sets(self.signature), _MAX_USER_CASES * self.calls))
        cases = []
        for start in range(0, len(sets), self.calls):
            calls = [sets[(start + call) % len(sets)] for call in range(self.calls)]
            if self._accepted(case := Case(f"sample {start}", calls)):
                cases.append(case)
            else:
                self.finding.notes.append(f"{case.label} was left out: {self.refusal}")
        for case in cases:
            self._check(case)

    def _check_generated(self) -> None:
        cases = self._generated_cases()
        for case in chain(list(islice(cases, _GENERATED_CASES)), cases):
            self._check(case)
            if len(self.finding.cases) >= _GENERATED_CASES and not self._outputs_without_evidence():
                break

    def _generated_cases(self) -> Iterator[Case]:
        """One for each recipe that the source accepts; the second at other sizes if it can be."""
        maker, choices = InputMaker(self.signature), list(size_choices(self.signature))

        def first_accepted(index: int, options: Sequence[Sizes]) -> tuple[Case, Sizes] | None:
            for sizes in options:
                try:
                    calls = [maker.make(RECIPES[index], sizes) for _ in range(self.calls)]
                except CannotRun as error:
                    self.refusal = f"{error}. {_GIVE_SAMPLES}"
                    return None
                if self._accepted(case := Case(RECIPES[index].label, calls)):
                    return case, sizes
            return None

        usual: Sizes | None = None
        resized = len(choices) == 1
        for index in range(len(RECIPES)):
            if usual is not None and not resized:
                resized = True
                if found := first_accepted(index, _unlike(usual, choices)):
                    yield found[0]
                    continue
                self.finding.notes.append("The source accepted one size of its open dimensions.")
            if found := first_accepted(index, choices if usual is None else [usual]):
                usual = found[1]
                yield found[0]

    def _accepted(self, case: Case) -> bool:
        try:
            self.judge.expect(case)
        except CannotRun as error:
            if not self.refusal:
                self.refusal = f"{self.judge.reference.name} cannot run the source: {error}"
            return False
        # Only now: inputs that the source refuses may crash a kernel.
        for kernels in self.kernels:
            if self.pool:
                self.judge.start(case, kernels, self.pool)
        return True

    def _check(self, case: Case) -> None:
        agreements = []
        for kernels in self.kernels:
            try:
                agreements.append(self.judge.check(case, kernels))
            except CannotRun as error:
                self.finding.notes.append(
                    f"The source does not run with {kernels} kernels: {error}"
                )
            except IllConditioned:
                cause = "the source's own output swings with the last bit of its input"
                self.finding.notes.append(f"The case {case.label!r} was left out: {cause}.")
                self.refusal = f"on every input tried, {cause}. {_GIVE_SAMPLES}"
                return
        if agreements:
            self.finding.cases.append(case)
        for agreement in agreements:
            self._record(case, agreement)

    def _record(self, case: Case, agreement: Agreement) -> None:
        if agreement.had_ties:
            self.finding.notes.append(
                f"The case {case.label!r} met a tie, and was compared on both sides of it."
            )
        for tensor, error in agreement.errors.items():
            self.finding.errors[tensor] = max(error, self.finding.errors.get(tensor, 0.0))
        for run in agreement.expected:
            inner = [value for value in self.judge.probes.witnesses if value.source in run.taps]
            tensors: list[str | Value] = [*run.outputs, *inner]
            for tensor in tensors:
                self.values_seen.setdefault(tensor, set()).update(_extremes(read(run, tensor)))

    def _varied(self, tensor: str | Value) -> bool:
        seen = self.values_seen.get(tensor, set())
        # One sample of one number cannot vary, but a number other than zero is no accident.
        return len(seen) > 1 or (len(self.finding.cases) == 1 and any(seen))

    def _outputs_without_evidence(self) -> list[str]:
        return [
            name
            for name, value in self.signature.output_values.items()
            if depends_on_inputs(value)
            and not self._varied(name)
            and not any(map(self._varied, self.judge.probes.evidence[name]))
        ]


def _unlike(usual: Sizes, choices: list[Sizes]) -> list[Sizes]:
    """The other choices, first those that change the most dimensions."""
    others = [choice for choice in choices if choice != usual]
    return sorted(others, key=lambda choice: sum(choice[dim] == usual[dim] for dim in usual))


def _extremes(array: Array) -> list[Any]:
    if array.dtype.kind not in "biuf":
        return list(np.unique(array)[:2].tolist())
    numbers = array[np.isfinite(array)]
    return [numbers.min().item(), numbers.max().item()] if numbers.size else []

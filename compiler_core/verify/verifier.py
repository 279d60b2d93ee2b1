"""Runs enough cases on each signature to prove it, or says why that cannot be done."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from compiler_core.errors import listed
from compiler_core.ir import DType, Module, Node, Signature, Value
from compiler_core.running import CannotRun, Kernels, Run, Runner
from compiler_core.samples import Samples
from compiler_core.verify.branches import untaken_branches
from compiler_core.verify.evidence import Evidence
from compiler_core.verify.inputs import RECIPES, InputMaker, Recipe, Sizes, size_choices
from compiler_core.verify.judge import Case, Context, Judge, ProvesNothing, Tensor, read
from compiler_core.verify.references import Prelude, SharesState
from compiler_core.verify.sampling import sample_cases

_STATEFUL_CALLS = 3
_GENERATED_CASES = 3
_SAMPLE_CASES = 8
_GIVE_SAMPLES = "Upload `samples` that are typical of the model's use, or pin `input_shapes`."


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
    has_state = any(map(_keeps_state, module.nodes()))
    has_loose_loop = any(map(_loops_on_floats, module.nodes()))
    plan = _Plan(
        kernels,
        calls=_STATEFUL_CALLS if has_state else 1,
        # Such a loop may never end on numbers that its author did not think of.
        recipes=[recipe for recipe in RECIPES if recipe.floats[0] >= 0 or not has_loose_loop],
        pool=ThreadPoolExecutor(threads) if threads else None,
    )

    def check(signature: Signature, prelude: Prelude = ()) -> Finding:
        judge = Judge(signature, reference, artifact, Context(prelude))
        return _SignatureCheck(judge, plan).run(samples)

    try:
        findings = [check(signature) for signature in module.signatures]
        shares = isinstance(reference, SharesState) and isinstance(artifact, SharesState)
        if not (has_state and shares and len(findings) > 1):
            return findings
        # Again, after the other signatures have written their state.
        firsts = [(f.signature, f.cases[0].calls[0]) for f in findings if f.cases]
        return [check(s, [call for call in firsts if call[0] != s.key]) for s in module.signatures]
    finally:
        if plan.pool:
            plan.pool.shutdown(cancel_futures=True)


def _keeps_state(node: Node) -> bool:
    return any(value.is_variable or value.dtype is DType.RESOURCE for value in node.inputs)


def _loops_on_floats(node: Node) -> bool:
    conditions = node.op.subgraphs[:1] if node.op.name.upper() == "WHILE" else ()
    return any(v.dtype.is_float for graph in conditions for inner in graph for v in inner.inputs)


@dataclass
class _Plan:
    kernels: Sequence[Kernels]
    calls: int
    recipes: Sequence[Recipe]
    pool: Executor | None


class _SignatureCheck:
    def __init__(self, judge: Judge, plan: _Plan) -> None:
        self.signature, self.judge, self.plan = judge.signature, judge, plan
        self.finding = Finding(judge.key, generated=True)
        self.evidence = Evidence(judge.probes, judge.inner, self.signature.output_values)
        self.trials: dict[Case, list[tuple[Case, Kernels]]] = {}
        self.refusal, self.has_one_sample = "", False

    def run(self, samples: Samples | None) -> Finding:
        finding = self.finding
        if samples and samples.covers(self.signature):
            finding.generated, self.has_one_sample = False, samples.count(self.signature) == 1
            cases, enough = self._sample_cases(samples), _SAMPLE_CASES
        else:
            cases, enough = self._generated_cases(), _GENERATED_CASES
        # A few at once: how far they move the outputs is part of each judgement.
        for case in chain(list(islice(cases, _GENERATED_CASES)), cases):
            self._check(case)
            if len(finding.cases) >= enough and not self.evidence.unproven_outputs:
                break

        if random := [name for name in self.signature.outputs if name in self.judge.random]:
            finding.obstacle = (
                f"the outputs {listed(random)} are random: two runs on one input differ."
            )
        elif not finding.cases:
            finding.obstacle = f"{self.refusal} {_GIVE_SAMPLES}"
        elif unproven := self.evidence.unproven_outputs:
            finding.obstacle = (
                f"the outputs {listed(unproven)} were empty, not numbers, or the same for every "
                f"input tried, which proves nothing. {_GIVE_SAMPLES}"
            )
        elif still := self.evidence.still_outputs:
            finding.notes.append(f"The outputs {listed(still)} never varied; inner tensors did.")
        finding.untaken_branches = untaken_branches(
            self.signature, self.judge.artifact, finding.cases
        )
        return finding

    def _sample_cases(self, samples: Samples) -> Iterator[Case]:
        for case in sample_cases(samples, self.signature, self.plan.calls):
            if self._accepted(case):
                yield case
            else:
                self.finding.notes.append(f"The source refused the case {case.label!r}.")

    def _generated_cases(self) -> Iterator[Case]:
        """One for each recipe that the source accepts; the second at other sizes if it can be."""
        maker, choices = InputMaker(self.signature), list(size_choices(self.signature))

        def first_accepted(recipe: Recipe, options: Sequence[Sizes]) -> tuple[Case, Sizes] | None:
            for sizes in options:
                try:
                    calls = [maker.make(recipe, sizes) for _ in range(self.plan.calls)]
                except CannotRun as error:
                    self.refusal = f"{error}."
                    return None
                if self._accepted(case := Case(recipe.label, calls)):
                    return case, sizes
            return None

        usual: Sizes | None = None
        resized = len(choices) == 1
        for recipe in self.plan.recipes if self.signature.inputs else self.plan.recipes[:1]:
            if usual is not None and not resized:
                resized = True
                if found := first_accepted(recipe, _unlike(usual, choices)):
                    yield found[0]
                    continue
                self.finding.notes.append("The source accepted one size of its open dimensions.")
            if found := first_accepted(recipe, choices if usual is None else [usual]):
                usual = found[1]
                yield found[0]

    def _accepted(self, case: Case) -> bool:
        try:
            runs = self.judge.expect(case)
            if case.is_generated and self._is_too_small(runs[0]):
                raise CannotRun("the sizes tried leave a tensor empty")
        except CannotRun as error:
            if not self.refusal:
                self.refusal = f"{self.judge.reference.name} cannot run the source: {error}."
            return False
        # One sample, however often it is repeated, cannot show an output standing still.
        if not self.has_one_sample:
            self.evidence.add(runs)
        elif not self.evidence.runs_seen:
            self.evidence.add(runs[:1])
        # Only now: inputs that the source refuses may crash a kernel.
        trials = [(case, kernels) for kernels in self.plan.kernels]
        is_first = not (self.trials or self.finding.cases)
        if is_first and self.judge.inner and Kernels.XNNPACK in self.plan.kernels:
            trials.append((self.judge.untapped(case), Kernels.BUILTIN))
        self.trials[case] = trials
        if self.plan.pool:
            for twin, kernels in trials:
                self.judge.start(twin, kernels, self.plan.pool)
        return True

    def _is_too_small(self, run: Run) -> bool:
        """A window that does not fit leaves an empty tensor in some runtimes, and fails others."""
        tensors: dict[Tensor, Value] = {value: value for value in self.judge.inner}
        tensors |= self.signature.output_values.items()
        return any(
            not read(run, tensor).size and all(d != 0 and "?" not in str(d) for d in value.shape)
            for tensor, value in tensors.items()
            if value.type.ranked
        )

    def _check(self, case: Case) -> None:
        finding, agreements = self.finding, []
        self.judge.context.responses = self.evidence.responses
        try:
            for twin, kernels in self.trials.pop(case):
                try:
                    agreements.append(self.judge.check(twin, kernels))
                except CannotRun as error:
                    finding.notes.append(f"The source does not run with {kernels} kernels: {error}")
        except ProvesNothing as cause:
            finding.notes.append(f"The case {case.label!r} was left out: {cause}.")
            self.refusal = f"on every input tried, {cause}."
            return
        finally:
            self.judge.forget(case)
        if agreements:
            finding.cases.append(case)
        for agreement in agreements:
            if agreement.had_ties:
                finding.notes.append(
                    f"The case {case.label!r} met a tie, and was compared on both sides of it."
                )
            for tensor, worst in agreement.errors.items():
                finding.errors[tensor] = max(worst, finding.errors.get(tensor, 0.0))


def _unlike(usual: Sizes, choices: list[Sizes]) -> list[Sizes]:
    """The other choices, first those that change the most dimensions."""
    others = [choice for choice in choices if choice != usual]
    return sorted(others, key=lambda choice: sum(choice[dim] == usual[dim] for dim in usual))

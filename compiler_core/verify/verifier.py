"""Runs enough cases on each signature to prove it, or says why that cannot be done."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import chain, islice

import numpy as np

from compiler_core.errors import listed
from compiler_core.ir import Array, DType, Module, Signature, Value
from compiler_core.verify.branches import Branching
from compiler_core.verify.cases import Case, Claim, Context, Mismatch, Tensor, Trial, read
from compiler_core.verify.evidence import Evidence
from compiler_core.verify.findings import Finding
from compiler_core.verify.inputs.generated import GeneratedCases
from compiler_core.verify.inputs.plan import Plan, has_state, shapes_of
from compiler_core.verify.inputs.recipes import FIRST
from compiler_core.verify.inputs.sampled import sampled_cases
from compiler_core.verify.inputs.tables import suspect_rows
from compiler_core.verify.judge import Agreement, Excuse, judge
from compiler_core.verify.pair import Pair
from compiler_core.verify.references import Prelude, SharesState
from compiler_core.verify.running import CannotRun, Kernels, Run, Runner
from compiler_core.verify.samples import Samples

GIVE_SAMPLES = "Upload `samples` that are typical of the model's use, or pin `input_shapes`."
# Each output must agree on this many generated cases, or on half of the samples.
_NEEDED_CASES = 3
_CASES_PER_BRANCH = 4


def verify(
    module: Module,
    reference: Runner,
    artifact: Runner,
    samples: Samples | None,
    *,
    imported: Module | None = None,
    kernels: Sequence[Kernels] = tuple(Kernels),
    threads: int = 0,
) -> list[Finding]:
    """`artifact` was made from `module`, and that from `imported`. Raises Mismatch if it is wrong.

    With `threads`, the artifact runs on one case while the source runs on the next.
    """
    pool = ThreadPoolExecutor(threads) if threads else None
    originals = {signature.key: signature for signature in (imported or module).signatures}

    def check(signature: Signature, prelude: Prelude = ()) -> Finding:
        pair = Pair(signature, reference, artifact, Context(prelude))
        return _SignatureCheck(module, originals[signature.key], pair, kernels, pool).run(samples)

    try:
        findings = [check(signature) for signature in module.signatures]
        shares = isinstance(reference, SharesState) and isinstance(artifact, SharesState)
        if not (has_state(module) and shares and len(findings) > 1):
            return findings
        # Again, after the other signatures have written their state.
        firsts = [(f.signature, f.cases[0].calls[0]) for f in findings if f.cases]
        again = [check(s, [call for call in firsts if call[0] != s.key]) for s in module.signatures]
        for first, second in zip(findings, again, strict=True):
            second.doubts += first.doubts
        return again
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


class _SignatureCheck:
    def __init__(
        self,
        module: Module,
        imported: Signature,
        pair: Pair,
        kernels: Sequence[Kernels],
        pool: Executor | None,
    ) -> None:
        self.signature, self.pair, self.kernels, self.pool = pair.signature, pair, kernels, pool
        self.finding = Finding(pair.key, generated=True)
        self.evidence = Evidence(pair.probes, pair.inner, self.signature.output_values)
        self.plan = Plan(
            module, self.signature, imported, self._source_takes, self._lacks_evidence, self._note
        )
        self.taken: list[Case] = []
        self.trials: dict[Case, list[Trial]] = {}
        self.has_grown = self.has_one_sample = False
        # For each output, the number of cases on which it agreed.
        self.agreed: Counter[str] = Counter()
        # Why the source refused its first case, and why the last one was left out.
        self.refusal, self.excuse = "", ""

    def run(self, samples: Samples | None) -> Finding:
        finding = self.finding
        if samples and samples.covers(self.signature):
            finding.generated, self.has_one_sample = False, samples.count(self.signature) == 1
            cases = sampled_cases(self.plan, samples)
        else:
            cases = iter(GeneratedCases(self.plan))
        try:
            # A few at once: how far they move the outputs is part of each judgement.
            self._check_all(chain(list(islice(cases, len(FIRST))), cases))
        except CannotRun as error:
            self.refusal = f"{error}."
        if finding.cases and not self.pair.context.prelude:
            first = finding.cases[0]
            rows = suspect_rows(self.signature, self.plan.imported, self.pair.reference, first)
            self._check_all(filter(self._source_takes, rows))
            self._check_all(self._untaken_branches())
        finding.lack_of_evidence = self._lack_of_evidence()
        if not finding.obstacle and (still := self.evidence.still_outputs):
            self._note(f"The outputs {listed(still)} never varied; inner tensors did.")
        finding.untaken_branches = self.pair.branches.untaken(self.pair.artifact, finding.cases)
        return finding

    def _note(self, text: str) -> None:
        self.finding.notes.append(text)

    def _lack_of_evidence(self) -> str | None:
        if random := [name for name in self.signature.outputs if name in self.pair.random]:
            return f"the outputs {listed(random)} are random: two runs on one input differ."
        if not self.taken:
            refusal = self.refusal or "no sizes suit its open dimensions."
            if self.finding.generated:
                return f"no valid inputs were found: {refusal} {GIVE_SAMPLES}"
            return f"{refusal} {GIVE_SAMPLES}"
        if unproven := self.evidence.unproven_outputs:
            return (
                f"the outputs {listed(unproven)} were empty, not numbers, or the same for every "
                f"input tried, which proves nothing. {GIVE_SAMPLES}"
            )
        if rare := self._rarely_agreed():
            cause = f"on the others, {self.excuse}." if self.excuse else self.refusal
            return f"too few inputs could check the outputs {listed(rare)}: {cause} {GIVE_SAMPLES}"
        return None

    def _rarely_agreed(self) -> list[str]:
        if not self.signature.inputs:
            needed = 1
        elif self.finding.generated:
            needed = _NEEDED_CASES
        else:
            needed = -(-sum(not case.is_generated for case in self.taken) // 2)
        return [name for name in self.signature.outputs if self.agreed[name] < needed]

    def _lacks_evidence(self) -> bool:
        if self.pair.random:
            return False
        untaken = any(each.condition and each.untaken for each in self._on_values())
        return bool(self.evidence.unproven_outputs or self._rarely_agreed()) or (
            untaken and self.finding.generated
        )

    def _on_values(self) -> list[Branching]:
        """The Ifs that the inputs' values decide. Sizes are varied anyway."""
        varying = self.pair.probes.varying
        return [each for each in self.pair.branches.branchings if each.node.inputs[0] in varying]

    def _untaken_branches(self) -> Iterator[Case]:
        """Cases for the branches that no input led to."""
        usual = [case for case in self.finding.cases if case.claim is Claim.USUAL]
        for branching in self._on_values():
            for side in branching.untaken:
                forced = self.pair.branches.forcing(branching, side, usual[:_CASES_PER_BRANCH])
                # If the source refuses them all, the branch is an error for inputs like these.
                yield from filter(self._source_takes, forced)

    def _source_takes(self, case: Case) -> bool:
        try:
            runs = self.pair.expect(case)
            is_new_size = not any(shapes_of(case) == shapes_of(other) for other in self.taken)
            if case.is_generated and is_new_size and self._is_too_small(case, runs[0]):
                raise CannotRun("the sizes tried leave a tensor empty")
        except CannotRun as error:
            self.pair.forget(case)
            if not self.refusal:
                self.refusal = f"{self.pair.reference.name} cannot run the source: {error}."
            return False
        self.pair.branches.observe(case, runs)
        # One sample, however often it is repeated, cannot show an output standing still.
        if not self.has_one_sample:
            self.evidence.add(runs)
        elif not self.taken:
            self.evidence.add(runs[:1])
        # Only now: inputs that the source refuses may crash a kernel.
        self.trials[case] = self._trials(case)
        self.taken.append(case)
        if self.pool:
            for trial in self.trials[case]:
                self.pair.start(trial, self.pool)
        return True

    def _trials(self, case: Case) -> list[Trial]:
        """Every case runs under each set of kernels; builtin ones read the inner tensors. The
        first case that is larger than the very first runs after it, in one interpreter."""
        after = None
        can_grow = self.taken and not self.has_grown and len(case.calls) == 1 and not case.forced
        if can_grow and case.claim is Claim.USUAL and _is_larger(case, self.taken[0]):
            after, self.has_grown = self.taken[0], True
        trials = [Trial(case, Kernels.BUILTIN, reads_inner=True)]
        if Kernels.XNNPACK in self.kernels:
            trials.append(Trial(case, Kernels.XNNPACK, after=after))
            if after or (not self.taken and self.pair.inner):
                trials.append(Trial(case, Kernels.BUILTIN, after=after))
        return trials

    def _is_too_small(self, case: Case, run: Run) -> bool:
        """A window that does not fit leaves an empty tensor in some runtimes, and fails others.

        Once the usual sizes are known, an empty tensor that our shape rules foresaw is welcome.
        """
        sizer = self.plan.maker.sizer
        if not sizer.has_open_sizes or (self.taken and sizer.fit(shapes_of(case)).misfit):
            return False
        tensors: dict[Tensor, Value] = {value: value for value in self.pair.inner}
        tensors |= self.signature.output_values.items()
        selected = self.pair.probes.sized_by_values
        return any(
            not read(run, tensor).size and 0 not in value.shape and value not in selected
            for tensor, value in tensors.items()
        )

    def _check_all(self, cases: Iterable[Case]) -> None:
        context, evidence = self.pair.context, self.evidence
        for case in cases:
            context.responses, context.usual_sizes = evidence.responses, evidence.usual_sizes
            try:
                self._record(case, self._agreements(case))
            except Mismatch as mismatch:
                self._weigh(mismatch)
            finally:
                self.pair.forget(case)

    def _agreements(self, case: Case) -> list[Agreement]:
        agreements = []
        for trial in self.trials.pop(case):
            try:
                agreements.append(judge(self.pair, trial))
            except CannotRun as error:
                self._note(f"The source does not run with {trial.kernels} kernels: {error}")
        return agreements

    def _weigh(self, mismatch: Mismatch) -> None:
        """Raise it, unless its case claims less than the usual."""
        case = mismatch.trial.case
        if case.claim is not Claim.USUAL and mismatch.tensor is None:
            self._note(f"The artifact refuses the case {case.label!r}, which the source takes.")
        elif case.claim is Claim.NEEDS_64_BITS:
            self._doubt_precision(case)
        elif self.pair.branches.forces_several(case):
            self.finding.doubts.append(
                f"it differs on the case {case.label!r}, which no input led to. Upload `samples` "
                "that take that branch."
            )
        else:
            raise mismatch

    def _tests_precision(self, case: Case) -> bool:
        """In float64, the source would not magnify a rounding of our making."""
        has_doubles = any(x.dtype is DType.FLOAT64 for x in self.signature.graph.inputs)
        return has_doubles and (case.claim is Claim.NEEDS_64_BITS or not case.is_generated)

    def _doubt_precision(self, case: Case) -> None:
        if case.is_generated:
            remedy = "If your inputs need no more than 7 digits, upload `samples` to show it."
        else:
            remedy = "Subtract any large offset, such as the first timestamp, before the model."
        self.finding.doubts.append(
            f"the source computes in 64 bits and the artifact in 32, which changes the results on "
            f"the case {case.label!r}. {remedy}"
        )

    def _record(self, case: Case, agreements: list[Agreement]) -> None:
        finding = self.finding
        excused = {t: why for agreement in agreements for t, why in agreement.excused.items()}
        left_out = [name for name in self.signature.outputs if name in excused]
        if left_out:
            self.excuse = excused[left_out[0]]
            self._note(
                f"The case {case.label!r} was left out for {listed(left_out)}: {self.excuse}."
            )
            if self.excuse in (Excuse.NOISY, Excuse.MAGNIFIED) and self._tests_precision(case):
                self._doubt_precision(case)
        if any(agreement.had_ties for agreement in agreements):
            self._note(f"The case {case.label!r} met a tie, and was compared on both sides of it.")
        for agreement in agreements:
            for tensor, error in agreement.errors.items():
                finding.errors[tensor] = max(error, finding.errors.get(tensor, 0.0))
        outputs = self.pair.expect(case)[-1].outputs if agreements else {}
        agreed = [name for name, y in outputs.items() if name not in excused and _has_numbers(y)]
        if len(agreed) < len(outputs) - len(left_out):
            self.excuse = "the source gives nothing but NaN"
        self.agreed.update(agreed)
        if agreed or (agreements and not outputs):
            finding.cases.append(case)


def _is_larger(case: Case, other: Case) -> bool:
    return any(array.size > other.calls[0][name].size for name, array in case.calls[0].items())


def _has_numbers(array: Array) -> bool:
    return not (array.size and array.dtype.kind in "fc" and np.isnan(array).all())

"""A source and its artifact, run side by side."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from compiler_core.ir import Array, Signature, Value
from compiler_core.verify.branches import Branches
from compiler_core.verify.cases import Case, Context, Mismatch, Tensor, Trial, keys, read
from compiler_core.verify.compare import Difference, compare, compare_whole, spread
from compiler_core.verify.probes import Probes
from compiler_core.verify.references import AfterPrelude, InOurLayout
from compiler_core.verify.running import CannotRun, Kernels, Run, Runner, Tensors

Differences = dict[Tensor, Difference]

# The error that is always allowed in the tail of a sigmoid or the like.
_IN_A_TAIL = 5e-7


class Pair:
    def __init__(
        self, signature: Signature, reference: Runner, artifact: Runner, context: Context
    ) -> None:
        """`signature` is the artifact's."""
        self.signature, self.key, self.context = signature, signature.key, context
        self.probes, self.branches = Probes(signature), Branches(signature)
        if context.prelude:
            reference, artifact = (AfterPrelude(r, context.prelude) for r in (reference, artifact))
        self.reference, self.artifact = InOurLayout(reference, signature), artifact
        checkpoints, near_outputs = self.probes.checkpoints, self.probes.near_outputs
        conditions = self.branches.computed_conditions
        self.inner = list(dict.fromkeys([*checkpoints, *near_outputs, *conditions]))
        # Tensors for which two runs of the source on one input differ. They are not compared.
        self.random: set[Tensor] = set()
        self._judged_whole = set(checkpoints) - set(near_outputs)
        self._outputs = signature.output_values
        self._expected: WeakKeyDictionary[Case, list[Run]] = WeakKeyDictionary()
        self._started: dict[Trial, Future[list[Run]]] = {}

    def expect(self, case: Case) -> list[Run]:
        """The source's results. Raises CannotRun if it refuses the case."""
        if case not in self._expected:
            self._expected[case] = self.run_source(Trial(case, Kernels.BUILTIN), self.inner)
        return self._expected[case]

    def forget(self, case: Case) -> None:
        self._expected.pop(case, None)
        for trial in [trial for trial in self._started if trial.case is case]:
            self._started.pop(trial).cancel()

    def start(self, trial: Trial, pool: Executor) -> None:
        """Run the artifact in the background, for `results` to find."""
        self._started[trial] = pool.submit(self.run_artifact, trial, self.inner_for(trial))

    def results(self, trial: Trial) -> tuple[list[Run], list[Run]]:
        """The source's and the artifact's. Raises CannotRun if the source does not run with the
        trial's kernels, and Mismatch if the artifact does not."""
        inner, started = self.inner_for(trial), self._started.pop(trial, None)
        is_like_first_run = trial.kernels is Kernels.BUILTIN and trial.after is None
        if is_like_first_run or not self.reference.follows_kernels:
            expected = self.expect(trial.case)
        else:
            expected = self.run_source(trial, inner)
        return expected, started.result() if started else self.run_artifact(trial, inner)

    def run_source(
        self,
        trial: Trial,
        taps: Sequence[Value],
        overrides: Tensors | None = None,
        calls: list[Tensors] | None = None,
    ) -> list[Run]:
        # A source that runs in the artifact's runtime may fail to grow just as it does.
        before = trial.after.calls if trial.after and self.reference.follows_kernels else []
        before = [] if overrides else before
        every_call = [*before, *(calls or trial.case.calls)]
        overrides = (overrides or {}) | trial.case.forced
        runs = self.reference.run(self.key, every_call, trial.kernels, keys(taps), overrides)
        return runs[len(before) :]

    def run_artifact(self, trial: Trial, taps: Sequence[Value]) -> list[Run]:
        before, case = trial.after.calls if trial.after else [], trial.case
        try:
            runs = self.artifact.run(
                self.key, [*before, *case.calls], trial.kernels, keys(taps), case.forced
            )
        except CannotRun as error:
            raise Mismatch(self.key, trial, None, str(error), self.context) from error
        return runs[len(before) :]

    def differences(
        self,
        expected: list[Run],
        actual: list[Run],
        inner: Sequence[Value],
        jittered: Sequence[list[Run]] = (),
    ) -> Differences:
        """The worst over the calls, for each inner tensor and then each output."""
        worst: Differences = {}
        for call, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
            tensors: list[Tensor] = [*inner, *wanted.outputs]
            for tensor in (tensor for tensor in tensors if tensor not in self.random):
                array = read(wanted, tensor)
                spreads = (spread(array, read(runs[call], tensor)) for runs in jittered)
                swings = [swing for swing in spreads if swing is not None]
                noise = reduce(np.maximum, swings) if swings else None
                difference = self.compare(tensor, array, read(got, tensor), noise)
                pair = worst.get(tensor, difference), difference
                worst[tensor] = max(pair, key=lambda d: (d.fault is not None, d.error))
        return worst

    def value_of(self, tensor: Tensor) -> Value:
        return self._outputs[tensor] if isinstance(tensor, str) else tensor

    def compare(
        self, tensor: Tensor, expected: Array, actual: Array, noise: Array | None = None
    ) -> Difference:
        if tensor in self._judged_whole:
            return compare_whole(expected, actual, noise)
        floor = _IN_A_TAIL if self.value_of(tensor) in self.probes.vanishing else 0.0
        if not isinstance(tensor, str):
            return compare(expected, actual, noise, floor=floor)
        response, usual = self.context.responses.get(tensor), self.context.usual_sizes.get(tensor)
        return compare(expected, actual, noise, response, floor, usual or 0.0)

    def inner_for(self, trial: Trial) -> list[Value]:
        return self.inner if trial.reads_inner else []

"""Judges an artifact on one set of inputs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from compiler_core.ir import Array, Signature, Value
from compiler_core.running import CannotRun, Kernels, Run, Runner, Tensors
from compiler_core.verify.compare import TOLERANCE, Difference, compare, spread
from compiler_core.verify.probes import Probes

_JITTER = 2.0**-22
_JITTERED_RUNS = 3


@dataclass(eq=False)
class Case:
    label: str
    # Consecutive calls; several for a model with state.
    calls: list[Tensors]


class Mismatch(Exception):
    """The artifact is wrong on this case, or does not run on it."""

    def __init__(
        self, signature: str, case: Case, kernels: Kernels, tensor: str | None, fault: str
    ) -> None:
        super().__init__(fault)
        self.signature, self.case, self.kernels = signature, case, kernels
        # None if it does not run.
        self.tensor, self.fault = tensor, fault


class Random(Exception):
    """The source gives different results for the same inputs."""


class IllConditioned(Exception):
    """On this case the source's own results swing with the last bit of its inputs."""


@dataclass
class Agreement:
    expected: list[Run]
    # By output name or inner tensor.
    errors: dict[str | Value, float] = field(default_factory=dict)
    had_ties: bool = False


class Judge:
    def __init__(self, signature: Signature, reference: Runner, artifact: Runner) -> None:
        """`signature` is the artifact's."""
        self.key, self.probes = signature.key, Probes.of(signature)
        self.reference, self.artifact = reference, artifact
        self._expected: WeakKeyDictionary[Case, list[Run]] = WeakKeyDictionary()
        self._started: dict[tuple[Case, Kernels], Future[list[Run]]] = {}

    def expect(self, case: Case, kernels: Kernels = Kernels.BUILTIN) -> list[Run]:
        """The source's results. Raises CannotRun if it refuses the case."""
        if kernels is not Kernels.BUILTIN and self.reference.follows_kernels:
            return self.reference.run(self.key, case.calls, kernels)
        if case not in self._expected:
            taps = _keys(self.probes.witnesses)
            self._expected[case] = self.reference.run(self.key, case.calls, kernels, taps)
        return self._expected[case]

    def start(self, case: Case, kernels: Kernels, pool: Executor) -> None:
        """Run the artifact in the background, for `check` to find."""
        run = pool.submit(self._run_artifact, case, kernels, self._inner(kernels))
        self._started[case, kernels] = run

    def _inner(self, kernels: Kernels) -> list[Value]:
        # XNNPACK gets the very file that users download; reading inner tensors takes a copy.
        return self.probes.witnesses if kernels is Kernels.BUILTIN else []

    def check(self, case: Case, kernels: Kernels) -> Agreement:
        """Raises Mismatch, unless a tie, randomness or rounding explains what differs."""
        inner, started = self._inner(kernels), self._started.pop((case, kernels), None)
        expected = self.expect(case, kernels)
        actual = started.result() if started else self._run_artifact(case, kernels, inner)
        differences = _differences(expected, actual, inner)
        if not _faults(differences):
            return Agreement(expected, _errors(differences))

        again = self.reference.run(self.key, case.calls, kernels, _keys(inner))
        if _faults(_differences(expected, again, inner)):
            raise Random
        overrides: Tensors = {}
        if self.probes.thresholds and len(case.calls) == 1:
            # Hand the source our side of each threshold, and compare the stretches between them.
            inner = list(dict.fromkeys([*self.probes.thresholds, *inner]))
            actual = self._run_artifact(case, kernels, inner)
            (theirs,) = self.reference.run(self.key, case.calls, kernels, _keys(inner))
            overrides = {
                key: _rounded_like(theirs.taps[key], actual[0].taps[key])
                for key in _keys(self.probes.thresholds)
            }
            try:
                again = self.reference.run(self.key, case.calls, kernels, _keys(inner), overrides)
            except CannotRun:
                raise self._mismatch(case, kernels, differences) from None
            differences = _differences(again, actual, inner)
            if not _faults(differences):
                return Agreement(expected, _errors(differences), had_ties=True)

        jittered = [
            self._run_jittered(case, kernels, inner, overrides, seed)
            for seed in range(_JITTERED_RUNS)
        ]
        with_noise = _differences(again, actual, inner, [runs for runs in jittered if runs])
        if _faults(with_noise):
            raise self._mismatch(case, kernels, with_noise)
        if max(difference.error for difference in with_noise.values()) > TOLERANCE:
            raise IllConditioned
        return Agreement(expected, _errors(with_noise))

    def _run_artifact(self, case: Case, kernels: Kernels, inner: Sequence[Value]) -> list[Run]:
        try:
            return self.artifact.run(self.key, case.calls, kernels, _keys(inner))
        except CannotRun as error:
            raise Mismatch(self.key, case, kernels, None, str(error)) from error

    def _run_jittered(
        self, case: Case, kernels: Kernels, inner: Sequence[Value], overrides: Tensors, seed: int
    ) -> list[Run]:
        random = np.random.default_rng(seed)

        def jitter(array: Array) -> Array:
            if array.dtype != np.float32:
                return array
            return np.asarray(
                array * random.uniform(1 - _JITTER, 1 + _JITTER, array.shape), array.dtype
            )

        calls = [{name: jitter(array) for name, array in call.items()} for call in case.calls]
        try:
            return self.reference.run(self.key, calls, kernels, _keys(inner), overrides)
        except CannotRun:
            return []

    def _mismatch(
        self, case: Case, kernels: Kernels, differences: Mapping[str | Value, Difference]
    ) -> Mismatch:
        tensor, fault = next(iter(_faults(differences).items()))
        return Mismatch(
            self.key, case, kernels, tensor if isinstance(tensor, str) else tensor.name, fault
        )


def _rounded_like(theirs: Array, ours: Array) -> Array:
    """Our values, but their infinities and NaNs: to differ on those is no matter of rounding."""
    return np.where(np.isfinite(theirs), ours, theirs) if theirs.shape == ours.shape else ours


def _keys(values: Sequence[Value]) -> list[str]:
    return [value.source for value in values if value.source is not None]


def _differences(
    expected: list[Run],
    actual: list[Run],
    inner: Sequence[Value],
    jittered: Sequence[list[Run]] = (),
) -> dict[str | Value, Difference]:
    """The worst over the calls, for each inner tensor and then each output."""
    worst: dict[str | Value, Difference] = {}
    for call, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        tensors: list[str | Value] = [*inner, *wanted.outputs]
        for tensor in tensors:
            array = read(wanted, tensor)
            swings = [
                s for runs in jittered if (s := spread(array, read(runs[call], tensor))) is not None
            ]
            difference = compare(
                array, read(got, tensor), reduce(np.maximum, swings) if swings else None
            )
            pair = worst.get(tensor, difference), difference
            worst[tensor] = max(pair, key=lambda d: (d.fault is not None, d.error))
    return worst


def read(run: Run, tensor: str | Value) -> Array:
    return run.outputs[tensor] if isinstance(tensor, str) else run.taps[str(tensor.source)]


def _faults(differences: Mapping[str | Value, Difference]) -> dict[str | Value, str]:
    return {tensor: d.fault for tensor, d in differences.items() if d.fault is not None}


def _errors(differences: Mapping[str | Value, Difference]) -> dict[str | Value, float]:
    return {tensor: difference.error for tensor, difference in differences.items()}

"""Judges an artifact on one set of inputs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Signature, Value
from compiler_core.running import CannotRun, Kernels, Run, Runner, Tensors
from compiler_core.verify.compare import TOLERANCE, Difference, compare, compare_whole, spread
from compiler_core.verify.probes import Probes
from compiler_core.verify.references import AfterPrelude, Prelude, Viewing

# An output by its name, or an inner tensor.
Tensor = str | Value
Differences = dict[Tensor, Difference]

_JITTER = 2.0**-22
_JITTERED_RUNS = 3
# Attempts at a case with its own inputs. Those from 0 on seed a jitter of them.
_FIRST, _AGAIN = -2, -1
# What one operator's rounding can explain, as a share of its result's peak.
_STEP_ERROR = 1e-4
_MAX_STEPS = 4000


@dataclass(eq=False)
class Case:
    label: str
    # Consecutive calls; several for a model with state.
    calls: list[Tensors]
    is_generated: bool = True
    reads_inner: bool = True


@dataclass
class Context:
    """What a judgement depends on besides its case, so that it can be made again."""

    prelude: Prelude = ()
    # For each output, the most that any element differed between cases.
    responses: dict[str, float] = field(default_factory=dict)


@dataclass(eq=False)
class Mismatch(Exception):
    """The artifact is wrong on this case, or does not run on it."""

    signature: str
    case: Case
    kernels: Kernels
    # None if it does not run.
    tensor: str | None
    fault: str
    context: Context = field(default_factory=Context)


class ProvesNothing(Exception):
    """The two differ on this case, but the source's own answer is not defined. Says why."""


@dataclass
class Agreement:
    errors: dict[Tensor, float]
    had_ties: bool = False


class Judge:
    def __init__(
        self, signature: Signature, reference: Runner, artifact: Runner, context: Context
    ) -> None:
        """`signature` is the artifact's."""
        self.signature, self.key, self.probes = signature, signature.key, Probes.of(signature)
        if context.prelude:
            reference, artifact = (AfterPrelude(r, context.prelude) for r in (reference, artifact))
        self.reference, self.artifact, self.context = Viewing(reference), artifact, context
        self.inner = list(dict.fromkeys([*self.probes.checkpoints, *self.probes.witnesses]))
        # Tensors for which two runs of the source on one input differ. They are not compared.
        self.random: set[Tensor] = set()
        self._whole = set(self.probes.checkpoints) - set(self.probes.witnesses)
        # The source's runs, by case and then by `attempt`.
        self._expected: WeakKeyDictionary[Case, dict[int, list[Run]]] = WeakKeyDictionary()
        self._started: dict[tuple[Case, Kernels], Future[list[Run]]] = {}

    def expect(
        self, case: Case, kernels: Kernels = Kernels.BUILTIN, attempt: int = _FIRST
    ) -> list[Run]:
        """The source's results. Raises CannotRun if it refuses the case."""
        if kernels is not Kernels.BUILTIN and self.reference.follows_kernels:
            return self.reference.run(self.key, _calls(case, attempt), kernels)
        if attempt not in (known := self._expected.setdefault(case, {})):
            calls, taps = _calls(case, attempt), keys(self.inner)
            known[attempt] = self.reference.run(self.key, calls, kernels, taps)
        return known[attempt]

    def untapped(self, case: Case) -> Case:
        """The same case for the very file: keeping inner tensors changes how memory is shared."""
        twin = replace(case, reads_inner=False)
        self._expected[twin] = self._expected.setdefault(case, {})
        return twin

    def forget(self, case: Case) -> None:
        self._expected.pop(case, None)

    def start(self, case: Case, kernels: Kernels, pool: Executor) -> None:
        """Run the artifact in the background, for `check` to find."""
        run = pool.submit(self._run_artifact, case, kernels, self._inner_for(case, kernels))
        self._started[case, kernels] = run

    def check(self, case: Case, kernels: Kernels) -> Agreement:
        """Raises Mismatch, unless randomness, a tie or rounding explains what differs."""
        inner, started = self._inner_for(case, kernels), self._started.pop((case, kernels), None)
        expected = self.expect(case, kernels)
        actual = started.result() if started else self._run_artifact(case, kernels, inner)
        differences = self._differences(expected, actual, inner)
        if _faults(differences):
            again = self.expect(case, kernels, _AGAIN)
            self.random.update(_faults(self._differences(expected, again, inner)))
            differences = self._differences(expected, actual, inner)
        if not _faults(differences):
            return Agreement(_errors(differences))

        overrides: Tensors = {}
        if self.probes.thresholds and len(case.calls) == 1:
            inner = list(dict.fromkeys([*self.probes.thresholds, *inner]))
            try:
                expected, actual, overrides = self._run_in_stretches(
                    case, kernels, self.probes.thresholds, inner, actual
                )
            except CannotRun:
                raise self._mismatch(case, kernels, differences) from None
            if not _faults(differences := self._differences(expected, actual, inner)):
                return Agreement(_errors(differences), had_ties=True)

        jittered: list[list[Run]] = []
        for seed in range(_JITTERED_RUNS):
            if runs := self._run_jittered(case, kernels, inner, overrides, seed):
                jittered.append(runs)
            # More runs could only widen the bounds.
            if not _faults(differences := self._differences(expected, actual, inner, jittered)):
                break
        else:
            if case.is_generated and self._leaves_the_domain(case, kernels):
                raise ProvesNothing("it leads to NaN, or to a cast out of range, inside the source")
            if self._is_right_step_by_step(case, kernels, actual):
                raise ProvesNothing("each step agrees, but the model magnifies their rounding")
            raise self._mismatch(case, kernels, differences)
        if max(difference.error for difference in differences.values()) > TOLERANCE:
            raise ProvesNothing("the source's own results swing with the last bit of its input")
        return Agreement(_errors(differences))

    def _inner_for(self, case: Case, kernels: Kernels) -> list[Value]:
        # XNNPACK gets the very file that users download; reading inner tensors takes a copy.
        return self.inner if kernels is Kernels.BUILTIN and case.reads_inner else []

    def _run_artifact(self, case: Case, kernels: Kernels, inner: Sequence[Value]) -> list[Run]:
        try:
            return self.artifact.run(self.key, case.calls, kernels, keys(inner))
        except CannotRun as error:
            raise Mismatch(self.key, case, kernels, None, str(error), self.context) from error

    def _run_in_stretches(
        self,
        case: Case,
        kernels: Kernels,
        cuts: Sequence[Value],
        inner: Sequence[Value],
        doubted: list[Run],
    ) -> tuple[list[Run], list[Run], Tensors]:
        """Hand the source our value at each cut, so that no difference carries past one."""
        actual = self._run_artifact(case, kernels, inner)
        if _faults(self._differences(doubted, actual, [])):
            raise CannotRun("reading more tensors changes the results, so it explains nothing")
        (theirs,) = self.reference.run(self.key, case.calls, kernels, keys(inner))
        overrides = {
            key: _rounded_like(theirs.taps[key], actual[0].taps[key]) for key in keys(cuts)
        }
        expected = self.reference.run(self.key, case.calls, kernels, keys(inner), overrides)
        return expected, actual, overrides

    def _is_right_step_by_step(self, case: Case, kernels: Kernels, doubted: list[Run]) -> bool:
        results = (value for node in self.signature.graph.ordered() for value in node.outputs)
        cuts = [v for v in results if v.source and v.dtype.is_float and v in self.probes.moving]
        if len(case.calls) > 1 or not 0 < len(cuts) <= _MAX_STEPS:
            return False
        try:
            expected, actual, _ = self._run_in_stretches(case, kernels, cuts, cuts, doubted)
        except (CannotRun, Mismatch):
            return False
        steps = self._differences(expected, actual, cuts)
        return not _faults(steps) and all(step.error <= _STEP_ERROR for step in steps.values())

    def _run_jittered(
        self, case: Case, kernels: Kernels, inner: Sequence[Value], overrides: Tensors, seed: int
    ) -> list[Run]:
        try:
            if not overrides:
                return self.expect(case, kernels, seed)
            return self.reference.run(self.key, _calls(case, seed), kernels, keys(inner), overrides)
        except CannotRun:
            return []

    def _leaves_the_domain(self, case: Case, kernels: Kernels) -> bool:
        """Kernels disagree on what follows a NaN, and C leaves such casts undefined."""
        nodes = [
            n
            for n in self.signature.graph
            if isinstance(n.op, _PARTIAL) and n.inputs[0].dtype.is_float
        ]
        watched = {
            node: node.inputs[0] if isinstance(node.op, ops.Cast) else node.output for node in nodes
        }
        inputs = {value: name for name, value in self.signature.input_values.items()}
        taps = keys([value for value in watched.values() if value.producer])
        try:
            runs = self.reference.run(self.key, case.calls, kernels, taps) if watched else []
        except CannotRun:
            return False
        for run, call in zip(runs, case.calls, strict=False):
            for node, value in watched.items():
                array = call[inputs[value]] if value in inputs else run.taps.get(str(value.source))
                if array is not None and not _is_defined(array, node.op):
                    return True
        return False

    def _differences(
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
                if tensor in self._whole:
                    difference = compare_whole(array, read(got, tensor), noise)
                else:
                    response = (
                        self.context.responses.get(tensor) if isinstance(tensor, str) else None
                    )
                    difference = compare(array, read(got, tensor), noise, response)
                pair = worst.get(tensor, difference), difference
                worst[tensor] = max(pair, key=lambda d: (d.fault is not None, d.error))
        return worst

    def _mismatch(self, case: Case, kernels: Kernels, differences: Differences) -> Mismatch:
        tensor, fault = next(iter(_faults(differences).items()))
        name = tensor if isinstance(tensor, str) else tensor.name
        return Mismatch(self.key, case, kernels, name, fault, self.context)


def _calls(case: Case, attempt: int) -> list[Tensors]:
    if attempt in (_FIRST, _AGAIN):
        return case.calls
    random = np.random.default_rng(attempt)

    def jitter(array: Array) -> Array:
        if array.dtype != np.float32:
            return array
        factors = random.uniform(1 - _JITTER, 1 + _JITTER, array.shape)
        return np.asarray(array * factors, array.dtype)

    return [{name: jitter(array) for name, array in call.items()} for call in case.calls]


# Operators that are not defined for every float.
_PARTIAL = (ops.Sqrt, ops.Rsqrt, ops.Log, ops.Pow, ops.Div, ops.Cast)


def _is_defined(array: Array, op: object) -> bool:
    if isinstance(op, ops.Cast) and op.to.is_integer:
        limits = np.iinfo(op.to.numpy)
        return bool(((array > limits.min - 1.0) & (array < limits.max + 1.0)).all())
    return not np.isnan(array).any()


def _rounded_like(theirs: Array, ours: Array) -> Array:
    """Our values, but their infinities and NaNs: to differ on those is no matter of rounding."""
    return np.where(np.isfinite(theirs), ours, theirs) if theirs.shape == ours.shape else ours


def keys(values: Sequence[Value]) -> list[str]:
    return list(dict.fromkeys(value.source for value in values if value.source is not None))


def read(run: Run, tensor: Tensor) -> Array:
    return run.outputs[tensor] if isinstance(tensor, str) else run.taps[str(tensor.source)]


def _faults(differences: Mapping[Tensor, Difference]) -> dict[Tensor, str]:
    return {tensor: d.fault for tensor, d in differences.items() if d.fault is not None}


def _errors(differences: Mapping[Tensor, Difference]) -> dict[Tensor, float]:
    return {tensor: difference.error for tensor, difference in differences.items()}

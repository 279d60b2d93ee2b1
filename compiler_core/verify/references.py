"""Runners that stand in front of others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from compiler_core.ir import Array, Signature, SourceTensor
from compiler_core.verify.running import Kernels, Run, Runner, Tensors

# Calls of other signatures, each with its inputs.
Prelude = Sequence[tuple[str, Tensors]]


@runtime_checkable
class SharesState(Protocol):
    def run_after(
        self,
        prelude: Prelude,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
    ) -> list[Run]: ...


@dataclass
class RunnerWrapper:
    """Goes by the name of the runner that it wraps. A subclass adds `run`."""

    runner: Runner

    def __post_init__(self) -> None:
        self.name, self.follows_kernels = self.runner.name, self.runner.follows_kernels


@dataclass
class InOurLayout(RunnerWrapper):
    """Lets a source be asked for its tensors as this signature has them: see `SourceTensor`."""

    ours: Signature

    def __post_init__(self) -> None:
        super().__post_init__()
        sources = (value.source for node in self.ours.graph for value in node.outputs)
        self._by_tap = {source.tap: source for source in sources if source}

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        tapped = {tap: self._source(tap) for tap in taps}
        given = {self._source(tap): array for tap, array in (overrides or {}).items()}
        narrowed = [source.key for source in given if source.channels]
        whole = self.runner.run(signature, calls, kernels, narrowed)[0].taps if narrowed else {}
        theirs = {s.key: s.write(array, whole.get(s.key)) for s, array in given.items()}
        keys = list(dict.fromkeys(source.key for source in tapped.values()))
        runs = self.runner.run(signature, calls, kernels, keys, theirs)
        for run in runs:
            run.taps = {tap: source.read(run.taps[source.key]) for tap, source in tapped.items()}
        return runs

    def _source(self, tap: str) -> SourceTensor:
        return self._by_tap.get(tap) or SourceTensor(tap)


@dataclass
class AfterPrelude(RunnerWrapper):
    """Starts each run from the state that the model's other signatures leave."""

    prelude: Prelude

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        assert isinstance(self.runner, SharesState) and not overrides
        return self.runner.run_after(self.prelude, signature, calls, kernels, taps)

"""Runners that stand in front of others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from compiler_core.ir import Array
from compiler_core.ir.views import View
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
class _InFront:
    runner: Runner

    def __post_init__(self) -> None:
        self.name, self.follows_kernels = self.runner.name, self.runner.follows_kernels


class Viewing(_InFront):
    """Lets a source be asked for its tensors as we have them: see `View`."""

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        views = {tap: View.parse(tap) for tap in taps}
        given = {View.parse(tap).key: (View.parse(tap), x) for tap, x in (overrides or {}).items()}
        partial = [key for key, (view, _) in given.items() if view.channels]
        rest = self.runner.run(signature, calls, kernels, partial)[0].taps if partial else {}
        theirs = {key: view.write(x, rest.get(key)) for key, (view, x) in given.items()}
        keys = list(dict.fromkeys(view.key for view in views.values()))
        runs = self.runner.run(signature, calls, kernels, keys, theirs)
        for run in runs:
            run.taps = {tap: view.read(run.taps[view.key]) for tap, view in views.items()}
        return runs


@dataclass
class AfterPrelude(_InFront):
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

"""Runners that stand in front of others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from compiler_core.ir import Array
from compiler_core.ir.views import split_view
from compiler_core.running import Kernels, Run, Runner, Tensors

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
    """Lets a source be asked for its tensors with their axes in our order."""

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        views, theirs = {tap: split_view(tap) for tap in taps}, {}
        for view, array in (overrides or {}).items():
            key, axes = split_view(view)
            theirs[key] = np.ascontiguousarray(array.transpose(np.argsort(axes))) if axes else array
        keys = list(dict.fromkeys(key for key, _ in views.values()))
        runs = self.runner.run(signature, calls, kernels, keys, theirs)
        for run in runs:
            run.taps = {
                tap: run.taps[key].transpose(axes) if axes else run.taps[key]
                for tap, (key, axes) in views.items()
            }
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

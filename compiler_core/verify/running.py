"""Running a model, source or artifact, for verification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from compiler_core.ir import Array

Tensors = dict[str, Array]


class Kernels(StrEnum):
    BUILTIN = "builtin"
    XNNPACK = "xnnpack"


class CannotRun(Exception):
    """A runtime refused a model, or its inputs."""


@dataclass
class Run:
    outputs: Tensors
    # By `Value.tap` in an artifact, and by `SourceTensor.key` in a source.
    taps: Tensors


class Runner(Protocol):
    """Runs one model in one runtime."""

    # What the report says judged the artifact.
    name: str
    # Whether results depend on the `kernels` asked for.
    follows_kernels: bool

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        """Make consecutive calls from a fresh state. Raises CannotRun.

        `taps` are inner tensors to read as well. `overrides` are inner tensors whose consumers get
        the given values in place of the computed ones.
        """
        ...

"""What verification runs, and what it raises when an artifact is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

from compiler_core.ir import Array, Value
from compiler_core.verify.references import Prelude
from compiler_core.verify.running import Kernels, Run, Tensors

# An output by its name, or an inner tensor.
Tensor: TypeAlias = str | Value


class Claim(Enum):
    """What a case may show about the artifact."""

    # It must run, and agree.
    USUAL = auto()
    # The model does not promise to take these inputs. An error is fine; a wrong result is not.
    MAY_BE_REFUSED = auto()
    # The inputs need more than 32 bits. Only samples can tell whether the user's do.
    NEEDS_64_BITS = auto()


@dataclass(eq=False)
class Case:
    label: str
    # Consecutive calls; several for a model with state.
    calls: list[Tensors]
    is_generated: bool = True
    claim: Claim = Claim.USUAL
    # Conditions of branches, by `Value.tap`, that both sides take in place of their own.
    forced: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One way of running a case in the artifact."""

    case: Case
    kernels: Kernels
    # Reading inner tensors takes a copy of the file, which shares memory differently.
    reads_inner: bool = False
    # A smaller case that the same interpreter runs first, so that it has to grow.
    after: Case | None = None


@dataclass
class Context:
    """What a judgement depends on besides its trial, so that it can be made again."""

    prelude: Prelude = ()
    # For each output, the most that any element differed between cases.
    responses: dict[str, float] = field(default_factory=dict)
    # For each output, the magnitude of a usual element.
    usual_sizes: dict[str, float] = field(default_factory=dict)


@dataclass(eq=False)
class Mismatch(Exception):
    """The artifact is wrong in this trial, or does not run."""

    signature: str
    trial: Trial
    # None if it does not run.
    tensor: str | None
    fault: str
    context: Context = field(default_factory=Context)


def keys(values: Sequence[Value]) -> list[str]:
    return list(dict.fromkeys(value.tap for value in values if value.tap is not None))


def read(run: Run, tensor: Tensor) -> Array:
    return run.outputs[tensor] if isinstance(tensor, str) else run.taps[str(tensor.tap)]


def name_of(tensor: Tensor) -> str:
    return tensor if isinstance(tensor, str) else tensor.name

"""What a bundle runs: NNAPI subnets and host kernels, in order, on shared buffers."""

from dataclasses import dataclass, field
from enum import Enum, auto

from compiler_core.backends.nnapi.model import Model
from compiler_core.ir import Value
from compiler_core.ops import Activation


class Kernel(Enum):
    """The kernels of templates/prefix_kernels.c, which says what each computes."""

    COPY = auto()
    MAP = auto()
    REDUCE = auto()
    SCAN = auto()
    GATHER = auto()
    SCATTER = auto()
    TOP_K = auto()


@dataclass(frozen=True)
class StridedView:
    """A walk over a tensor: element [i, j, ...] is at start + i · strides[0] + j · ..."""

    tensor: Value
    strides: tuple[int, ...] = ()
    start: int = 0


@dataclass(frozen=True)
class HostCall:
    kernel: Kernel
    dims: tuple[int, ...]
    inputs: tuple[StridedView, ...]
    outputs: tuple[StridedView, ...]
    # One of the C file's FUNCTION_ names.
    function: str = "IDENTITY"
    activation: Activation = Activation.NONE
    name: str = ""

    @property
    def reads(self) -> list[Value]:
        return [view.tensor for view in self.inputs]

    @property
    def writes(self) -> list[Value]:
        return [view.tensor for view in self.outputs]


@dataclass(frozen=True)
class Subnet:
    model: Model
    # The tensors for `model.inputs` and `model.outputs`.
    reads: list[Value]
    writes: list[Value]


@dataclass
class Program:
    api_level: int
    inputs: dict[str, Value]
    # Each is written by a step, and none is listed twice.
    outputs: dict[str, Value]
    steps: list[Subnet | HostCall] = field(default_factory=list)

    @property
    def subnets(self) -> list[Subnet]:
        return [step for step in self.steps if isinstance(step, Subnet)]

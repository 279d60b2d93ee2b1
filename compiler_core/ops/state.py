"""Variables and random numbers: operators whose results differ from call to call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from compiler_core.ir import Builtin, DType, Graph, Op, TensorType, Value
from compiler_core.ops.rules import dims_in, require, require_rank, sizes


def _require_handle(value: Value) -> None:
    require(value.dtype is DType.RESOURCE, f"{value.type} is not a variable's handle")


@dataclass(frozen=True)
class VarHandle(Op):
    """Names a variable. Every graph that uses this name shares the variable."""

    shared_name: str
    container: str = ""

    builtin = Builtin("VAR_HANDLE", "VarHandle")

    def infer(self) -> TensorType:
        return TensorType(DType.RESOURCE, ())


@dataclass(frozen=True)
class ReadVariable(Op):
    """A copy of what was last assigned to a variable."""

    holds: TensorType

    builtin = Builtin("READ_VARIABLE")
    has_effects = True

    def infer(self, handle: Value) -> TensorType:
        _require_handle(handle)
        return self.holds


class AssignVariable(Op):
    """Stores a tensor in a variable, where it stays between calls."""

    builtin = Builtin("ASSIGN_VARIABLE")
    has_effects = True

    def infer(self, handle: Value, x: Value) -> list[TensorType]:
        _require_handle(handle)
        return []


@dataclass(frozen=True)
class CallOnce(Op):
    """Runs a graph on the model's first call alone, to give variables their first values."""

    graph: Graph

    builtin = Builtin("CALL_ONCE", "CallOnce", subgraphs=("initSubgraphIndex",))
    has_effects = True

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return (self.graph,)

    def with_subgraphs(self, subgraphs: Sequence[Graph]) -> Self:
        return replace(self, graph=subgraphs[0])

    def infer(self) -> list[TensorType]:
        return []


@dataclass(frozen=True)
class Random(Op):
    """With both seeds 0, the runtime picks its own."""

    seed: int = 0
    seed2: int = 0

    has_effects = True

    def infer(self, shape: Value, *others: Value) -> TensorType:
        return TensorType(DType.FLOAT32, sizes(dims_in(shape), "the output"))


class RandomUniform(Random):
    """A tensor of the given shape, drawn evenly from [0, 1)."""

    builtin = Builtin("RANDOM_UNIFORM", "Random")


class RandomStandardNormal(Random):
    """A tensor of the given shape, drawn with mean 0 and deviation 1."""

    builtin = Builtin("RANDOM_STANDARD_NORMAL", "Random")


@dataclass(frozen=True)
class Multinomial(Random):
    """For each row of logits, a given number of class indices drawn by their softmax."""

    to: DType = DType.INT64

    builtin = Builtin("MULTINOMIAL", "Random")

    def infer(self, logits: Value, *others: Value) -> TensorType:
        require_rank(logits, 2, "logits")
        return TensorType(self.to, (logits.shape[0], *dims_in(others[0], 1, "sample count")))

"""A TFLite operator that we do not model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from compiler_core.ir import Graph, Op, TensorType, Trait, Value


@dataclass(frozen=True)
class Opaque(Op):
    """Passes through untouched. It may have effects, so it also keeps its place in the order."""

    label: str
    # The source file's OperatorCode and Operator tables.
    code: Any
    table: Any
    output_types: tuple[TensorType, ...]
    # The graphs that its options refer to, which keep their indices in the file.
    called: tuple[Graph, ...] = ()
    # Tensors that only carry quantization parameters, as in an integer LSTM.
    intermediates: tuple[Value, ...] = ()

    has_effects = True
    traits = Trait.DISCONTINUOUS

    @property
    def name(self) -> str:
        return self.label

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return self.called

    def with_subgraphs(self, subgraphs: Sequence[Graph]) -> Self:
        return replace(self, called=tuple(subgraphs))

    def infer(self, *inputs: Value) -> list[TensorType]:
        return list(self.output_types)

"""What lowering a node can give: tensors, or one of two failures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from compiler_core.ir import Value


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence whose length is known at compile time. It leaves no trace in the graph."""

    items: tuple[Value, ...]


Tensor: TypeAlias = Value | TensorList


class Refused(Exception):
    """Valid ONNX that we cannot convert: what it is, and the nodes that have it."""

    def __init__(self, problems: Mapping[str, Sequence[str]]) -> None:
        super().__init__(problems)
        self.problems = problems


class InvalidNode(Exception):
    """A node that cannot run on inputs of these shapes."""

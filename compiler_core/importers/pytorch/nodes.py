"""What a lowering may ask about the call that it lowers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_core.importers.pytorch.program import Body, Meta, OpenSize, computed_as
from compiler_core.ir import Builder, Dim, DType, Value


@dataclass
class TorchNode:
    # Of the functional form, such as "add".
    name: str
    # For each result. Sizes and flags have none.
    metas: Sequence[Meta | None]
    wanted: Sequence[bool]
    # Of the first argument, if that is a tensor.
    input_meta: Meta | None
    dim_of: Callable[[int | OpenSize], Dim]
    # Lowers a branch or a loop's graph, on these arguments.
    run_body: Callable[[Builder, Body, Sequence[Any]], list[Any]]
    # For the plain integers that a quantization gives, the same as a tensor with scales.
    quantized: dict[Value, Value]

    @property
    def meta(self) -> Meta:
        if not self.metas or self.metas[0] is None:
            raise ValueError("the program does not state the result's type")
        return self.metas[0]

    @property
    def dtype(self) -> DType:
        """The first result's, as PyTorch's type promotion has found it."""
        return computed_as(self.meta.dtype)

    def stated_size(self, axis: int) -> Dim:
        """The first result's size on this axis, as the export has worked it out."""
        return self.dim_of(self.meta.sizes[axis])

    def wants(self, position: int) -> bool:
        return position < len(self.wanted) and self.wanted[position]

"""One ANeuralNetworksModel as data. Names and numbers are NNAPI's."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from compiler_core.ir import Array


class Type(IntEnum):
    FLOAT32 = 0
    INT32 = 1
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_BOOL8 = 9
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT8_ASYMM_SIGNED = 14

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("TENSOR_")

    @property
    def numpy(self) -> np.dtype[Any]:
        if "QUANT8" in self.name:
            return np.dtype(np.uint8 if self is Type.TENSOR_QUANT8_ASYMM else np.int8)
        return np.dtype(self.name.removeprefix("TENSOR_").removesuffix("8").lower())


@dataclass(eq=False)
class Operand:
    type: Type
    dims: tuple[int, ...] = ()
    scale: float = 0.0
    zero_point: int = 0
    channel_dim: int = 0
    channel_scales: tuple[float, ...] = ()
    # A constant's elements.
    value: Array | None = None
    # The `Value.tap` of the tensor that it holds.
    tap: str | None = None


@dataclass(frozen=True)
class Operation:
    # An OperationCode, without "ANEURALNETWORKS_".
    code: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # The node that it came from.
    name: str = ""


@dataclass
class Model:
    operands: list[Operand] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

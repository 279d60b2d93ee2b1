"""Element types, quantization parameters and tensor types."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from compiler_core.ir.dims import Dim, Dims, is_static

Array: TypeAlias = NDArray[Any]


class DType(StrEnum):
    """Named as in TFLite's schema; the value is NumPy's name where NumPy has the type."""

    BOOL = auto()
    INT8 = auto()
    INT16 = auto()
    INT32 = auto()
    INT64 = auto()
    UINT8 = auto()
    UINT16 = auto()
    UINT32 = auto()
    UINT64 = auto()
    FLOAT16 = auto()
    FLOAT32 = auto()
    FLOAT64 = auto()
    COMPLEX64 = auto()
    COMPLEX128 = auto()
    INT2 = auto()
    INT4 = auto()
    UINT4 = auto()
    BFLOAT16 = auto()
    FLOAT8_E4M3FN = auto()
    FLOAT8_E5M2 = auto()
    STRING = auto()
    RESOURCE = auto()
    VARIANT = auto()

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        return _BY_NUMPY[np.dtype(dtype)]

    @property
    def in_numpy(self) -> bool:
        return self in _NUMPY

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @property
    def is_float(self) -> bool:
        return self.in_numpy and self.numpy.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.in_numpy and self.numpy.kind in "iu"


_NUMPY = {dtype: np.dtype(dtype.value) for dtype in list(DType)[: list(DType).index(DType.INT2)]}
_BY_NUMPY = {numpy: dtype for dtype, numpy in _NUMPY.items()}


@dataclass(frozen=True, slots=True)
class Quantization:
    """real = (stored - zero_point) * scale; with several scales, one per index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Dims
    quantization: Quantization | None = None
    # Only opaque nodes make or take a tensor whose rank is unknown.
    ranked: bool = True

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.ranked and is_static(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape), self.quantization)

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def agrees_with(self, other: TensorType) -> bool:
        """Whether both can describe one tensor. Different symbols may stand for the same size."""
        if (self.dtype, self.quantization) != (other.dtype, other.quantization):
            return False
        if not (self.ranked and other.ranked):
            return True
        return self.rank == other.rank and all(
            a == b or not is_static((a, b)) for a, b in zip(self.shape, other.shape, strict=True)
        )

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape)) if self.ranked else '...'}]"

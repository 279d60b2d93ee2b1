"""What the evaluator's kernels work on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from compiler_core.backends.nnapi.model import Operand, Type
from compiler_core.ir import Array

# kernel(first output's operand, *inputs)
Kernel = Callable[..., Array | list[Array]]
_Kernel = TypeVar("_Kernel", bound=Kernel)

KERNELS: dict[str, Kernel] = {}
_FUSED = {0: (-np.inf, np.inf), 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}


class Rejected(Exception):
    """Android's runtime would return an error."""


def check(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


def kernel(code: str) -> Callable[[_Kernel], _Kernel]:
    def register(function: _Kernel) -> _Kernel:
        KERNELS[code] = function
        return function

    return register


def is_quantized(operand: Operand) -> bool:
    return operand.type in (Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED)


@dataclass
class Tensor:
    operand: Operand
    data: Array

    @property
    def item(self) -> Any:
        """A scalar, or the nested list of a tensor of parameters."""
        return self.data.tolist()

    @property
    def centred(self) -> Array:
        """Floats as they are; quantized values less their zero point."""
        if self.data.dtype == np.float32:
            return self.data
        return np.subtract(self.data, self.operand.zero_point, dtype=np.float32)

    @property
    def real(self) -> Array:
        return (
            self.centred * np.float64(self.operand.scale)
            if is_quantized(self.operand)
            else self.data
        )

    def axis(self, given: "Tensor | None") -> int:
        axis = -1 if given is None else int(given.item)
        check(-self.data.ndim <= axis < self.data.ndim, f"there is no axis {axis}")
        return axis % self.data.ndim


def rounded(x: ArrayLike) -> Array:
    """To the nearest integer, and ties away from zero."""
    shifted = np.asarray(np.copysign(0.5, x))
    shifted += x
    return np.asarray(np.trunc(shifted, out=shifted))


def stored(y: Operand, real: Array, activation: Tensor | None = None) -> Array:
    """Real numbers as the output holds them."""
    return clamped(y, rounded(real / y.scale) if is_quantized(y) else real, activation)


def clamped(y: Operand, centred: Array, activation: Tensor | None) -> Array:
    """Apply a fused activation; a quantized result also gets its zero point, and saturates."""
    code = 0 if activation is None else activation.item
    check(code in _FUSED, f"there is no fused activation {code}")
    if not is_quantized(y):
        check(not code or y.type is Type.TENSOR_FLOAT32, "integers take no fused activation")
        return np.clip(centred, *_FUSED[code]) if code else centred
    limits = np.iinfo(y.type.numpy)
    bounds = rounded(np.array(_FUSED[code]) / y.scale) + y.zero_point
    shifted = centred + y.zero_point
    return np.asarray(shifted.clip(*bounds.clip(limits.min, limits.max), out=shifted))


def check_same_quantization(y: Operand, *inputs: Tensor) -> None:
    same = all((x.operand.scale, x.operand.zero_point) == (y.scale, y.zero_point) for x in inputs)
    check(same, "the output's scale and zero point differ from the input's")

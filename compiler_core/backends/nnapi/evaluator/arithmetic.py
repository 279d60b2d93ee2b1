"""Elementwise kernels, normalizations and reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from compiler_core.backends.nnapi.evaluator.tensors import (
    KERNELS,
    Rejected,
    Tensor,
    check,
    check_same_quantization,
    is_quantized,
    kernel,
    stored,
)
from compiler_core.backends.nnapi.model import Operand
from compiler_core.ir import Array

Function = Callable[..., Any]

_UNARY: dict[str, Function] = {
    "ABS": np.abs,
    "DEQUANTIZE": np.positive,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOG": np.log,
    "LOGICAL_NOT": np.logical_not,
    "NEG": np.negative,
    "QUANTIZE": np.positive,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SIN": np.sin,
    "SQRT": np.sqrt,
}
_BINARY: dict[str, Function] = {
    "ADD": np.add,
    "DIV": np.divide,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NOT_EQUAL": np.not_equal,
    "POW": np.power,
    "PRELU": lambda x, alpha: np.where(x >= 0, x, x * alpha),
    "SUB": np.subtract,
}
_CLAMPS = {"RELU": (0, None), "RELU1": (-1, 1), "RELU6": (0, 6)}
_REDUCTIONS: dict[str, Function] = {
    "MEAN": np.mean,
    "REDUCE_ALL": np.all,
    "REDUCE_ANY": np.any,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "REDUCE_PROD": np.prod,
    "REDUCE_SUM": np.sum,
}


def _unary(function: Function, y: Operand, x: Tensor) -> Array:
    return stored(y, function(x.real))


def _binary(
    function: Function, y: Operand, a: Tensor, b: Tensor, activation: Tensor | None = None
) -> Array:
    try:
        return stored(y, function(a.real, b.real), activation)
    except ValueError:
        raise Rejected(f"{a.data.shape} and {b.data.shape} do not broadcast") from None


def _clamp(bounds: tuple[int, int | None], y: Operand, x: Tensor) -> Array:
    check_same_quantization(y, x)
    return stored(y, np.clip(x.real, *bounds))


def _reduce(function: Function, y: Operand, x: Tensor, axes: Tensor, keep: Tensor) -> Array:
    check_same_quantization(y, x)
    rank = x.data.ndim
    check(all(-rank <= axis < rank for axis in axes.data.flat), "an axis is out of range")
    distinct = tuple({axis % rank for axis in axes.data.flat})
    # On stored values, so that a quantized mean is truncated as on Android's CPU.
    wide = x.data.astype(np.float64) if function in (np.mean, np.sum) else x.data
    return np.atleast_1d(function(wide, distinct, keepdims=keep.item > 0))


KERNELS.update({code: partial(_unary, function) for code, function in _UNARY.items()})
KERNELS.update({code: partial(_binary, function) for code, function in _BINARY.items()})
KERNELS.update({code: partial(_clamp, bounds) for code, bounds in _CLAMPS.items()})
KERNELS.update({code: partial(_reduce, function) for code, function in _REDUCTIONS.items()})


def _check_spans(y: Operand, low: int) -> None:
    """A quantized output must span [low, 1) with its 256 values."""
    if is_quantized(y):
        lowest = (np.iinfo(y.type.numpy).min - y.zero_point) * y.scale
        check((y.scale, lowest) == ((1 - low) / 256, low), f"the output must span [{low}, 1)")


@kernel("LOGISTIC")
def _logistic(y: Operand, x: Tensor) -> Array:
    _check_spans(y, 0)
    return stored(y, 1 / (1 + np.exp(-x.real)))


@kernel("TANH")
def _tanh(y: Operand, x: Tensor) -> Array:
    _check_spans(y, -1)
    return stored(y, np.tanh(x.real))


@kernel("ELU")
def _elu(y: Operand, x: Tensor, alpha: Tensor) -> Array:
    return np.where(x.data > 0, x.data, alpha.data * np.expm1(x.data))


def _exponents(x: Tensor, beta: Tensor, axis: int) -> Array:
    check(beta.item > 0, "beta must be positive")
    return np.asarray((x.real - x.real.max(axis, keepdims=True)) * beta.data)


@kernel("SOFTMAX")
def _softmax(y: Operand, x: Tensor, beta: Tensor, axis: Tensor | None = None) -> Array:
    _check_spans(y, 0)
    powers = np.exp(_exponents(x, beta, x.axis(axis)))
    return stored(y, powers / powers.sum(x.axis(axis), keepdims=True))


@kernel("LOG_SOFTMAX")
def _log_softmax(y: Operand, x: Tensor, beta: Tensor, axis: Tensor) -> Array:
    exponents = _exponents(x, beta, x.axis(axis))
    return np.asarray(exponents - np.log(np.exp(exponents).sum(x.axis(axis), keepdims=True)))


@kernel("L2_NORMALIZATION")
def _l2_normalization(y: Operand, x: Tensor, axis: Tensor | None = None) -> Array:
    norms = np.sqrt(np.square(x.data).sum(x.axis(axis), keepdims=True))
    return np.asarray(x.data / np.maximum(norms, 1e-6))


@kernel("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(y: Operand, x: Tensor, *options: Tensor) -> Array:
    radius, bias, alpha, beta = (option.item for option in options[:4])
    axis = x.axis(options[4] if len(options) > 4 else None)
    squares = np.square(np.moveaxis(x.data, axis, 0))
    sums = [squares[max(0, at - radius) : at + radius + 1].sum(0) for at in range(len(squares))]
    return np.asarray(x.data / (bias + alpha * np.stack(sums, axis)) ** beta)


@kernel("ARGMAX")
def _argmax(y: Operand, x: Tensor, axis: Tensor) -> Array:
    return np.atleast_1d(x.data.argmax(x.axis(axis)))


@kernel("ARGMIN")
def _argmin(y: Operand, x: Tensor, axis: Tensor) -> Array:
    return np.atleast_1d(x.data.argmin(x.axis(axis)))


@kernel("CAST")
def _cast(y: Operand, x: Tensor) -> Array:
    return np.clip(x.data, 0, 255) if y.type.numpy == np.uint8 else x.data


@kernel("SELECT")
def _select(y: Operand, condition: Tensor, a: Tensor, b: Tensor) -> Array:
    check(condition.data.shape == a.data.shape == b.data.shape, "it does not broadcast")
    return stored(y, np.where(condition.data, a.real, b.real))

"""The bundle's host kernels in NumPy. templates/prefix_kernels.c defines them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_core.backends.nnapi.evaluator.tensors import check, rounded
from compiler_core.backends.nnapi.program import HostCall, Kernel, StridedView
from compiler_core.ir import Array, TensorType


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_NAMED_AS_IN_NUMPY = (
    *("ABS", "ADD", "CEIL", "COS", "EQUAL", "EXP", "FLOOR", "GREATER", "GREATER_EQUAL", "LESS"),
    *("LESS_EQUAL", "LOG", "MAXIMUM", "MINIMUM", "NOT_EQUAL", "SIGN", "SIN", "SQRT"),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in _NAMED_AS_IN_NUMPY},
    "ATAN2": np.arctan2,
    "DIV": _divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "FLOOR_MOD": np.mod,
    "IDENTITY": lambda x: x,
    "MUL": np.multiply,
    "NEG": np.negative,
    "NOT": np.logical_not,
    "POW": np.power,
    "ROUND": np.rint,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SELECT": np.where,
    "SUB": np.subtract,
}


def converted(array: Array, given: TensorType, wanted: TensorType) -> Array:
    """The same real numbers, in another quantization or in none."""
    real = array.astype(np.float64)
    if given.quantization and given.dtype.is_integer:
        real = (real - given.quantization.zero_points[0]) * given.quantization.scales[0]
    if wanted.quantization and wanted.dtype.is_integer:
        limits = np.iinfo(wanted.dtype.numpy)
        real = rounded(real / wanted.quantization.scales[0]) + wanted.quantization.zero_points[0]
        real = np.nan_to_num(real).clip(limits.min, limits.max)
    return real.astype(wanted.dtype.numpy)


def run_on_host(call: HostCall, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Writes into `outputs`. All arrays are flat. Raises Rejected where the C code fails."""
    with np.errstate(all="ignore"):
        if call.kernel in (Kernel.COPY, Kernel.MAP, Kernel.SCAN):
            walked = [
                x[_places(view, call.dims, x)] for view, x in zip(call.inputs, inputs, strict=True)
            ]
            outputs[0][_places(call.outputs[0], call.dims, outputs[0])] = _walk(call, walked)
            return
        for output, result in zip(outputs, _DENSE[call.kernel](call, *inputs), strict=True):
            output[:] = result.ravel()


def _places(view: StridedView, dims: tuple[int, ...], tensor: Array) -> Array:
    steps = zip(np.indices(dims, sparse=True), view.strides, strict=True)
    places = np.asarray(sum((index * stride for index, stride in steps), view.start))
    check(((places >= 0) & (places < tensor.size)).all(), "a host kernel leaves its tensor")
    return places


def _walk(call: HostCall, inputs: list[Array]) -> Array:
    if call.kernel is Kernel.COPY:
        return inputs[0]
    if call.kernel is Kernel.SCAN:
        terms = inputs[0] if call.function == "ADD" else np.insert(inputs[0], 0, 0, 1)[:, :-1]
        return terms.cumsum(1)
    if call.function in ("QUANTIZE", "DEQUANTIZE"):
        return converted(inputs[0], call.inputs[0].tensor.type, call.outputs[0].tensor.type)
    if inputs[-1].dtype.kind != "f":
        divides = call.function in ("DIV", "FLOOR_DIV", "FLOOR_MOD")
        check(not divides or inputs[1].all(), "an integer is divided by zero")
        check(call.function != "POW" or (inputs[1] >= 0).all(), "an integer power is negative")
    return call.activation.apply(np.asarray(_FUNCTIONS[call.function](*inputs)))


def _reduce(call: HostCall, x: Array) -> list[Array]:
    x = x.reshape(call.dims)
    if call.function in ("GREATER", "LESS"):
        return [x.argmax(1) if call.function == "GREATER" else x.argmin(1)]
    fold: Any = _FUNCTIONS[call.function]
    return [fold.reduce(x.astype(np.float64) if x.dtype.kind == "f" else x, 1)]


def _rows(call: HostCall, indices: Array) -> Array:
    batches, _, count, _, *sizes = call.dims
    coordinates = indices.reshape(batches, 1, count, len(sizes))
    check(((coordinates >= 0) & (coordinates < sizes)).all(), "an index is out of range")
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return np.asarray(coordinates @ np.array(strides, int))


def _gather(call: HostCall, table: Array, indices: Array) -> list[Array]:
    batches, outer, _, inner, *sizes = call.dims
    table = table.reshape(batches, outer, math.prod(sizes), inner)
    return [np.take_along_axis(table, _rows(call, indices)[..., None], 2)]


def _scatter(call: HostCall, updates: Array, indices: Array) -> list[Array]:
    _, _, count, inner, *sizes = call.dims
    table = np.zeros((math.prod(sizes), inner), updates.dtype)
    np.add.at(table, _rows(call, indices).ravel(), updates.reshape(count, inner))
    return [table]


def _top_k(call: HostCall, x: Array) -> list[Array]:
    rows, length, k = call.dims
    x = x.reshape(rows, length)
    # Sorting the reversed rows and reversing again puts the first of equal elements first.
    order = length - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1][:, :k]
    return [np.take_along_axis(x, order, 1), order]


_DENSE: dict[Kernel, Callable[..., list[Array]]] = {
    Kernel.REDUCE: _reduce,
    Kernel.GATHER: _gather,
    Kernel.SCATTER: _scatter,
    Kernel.TOP_K: _top_k,
}

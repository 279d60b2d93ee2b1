"""Collects operands and operations into one NNAPI model. Appenders write through this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from compiler_core.backends.nnapi.geometry import MAX_RANK, Shape, Unsupported, require, shape_of
from compiler_core.backends.nnapi.model import Model, Operand, Operation, Type
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import DType, Value
from compiler_core.ir.costs import byte_size

# Python's numbers stand for scalar constants, and a list for an int32 tensor.
Argument: TypeAlias = Operand | bool | int | float | list[int] | list[list[int]]

_TYPES = {
    DType.FLOAT32: Type.TENSOR_FLOAT32,
    DType.INT32: Type.TENSOR_INT32,
    DType.BOOL: Type.TENSOR_BOOL8,
    DType.UINT8: Type.TENSOR_QUANT8_ASYMM,
    DType.INT8: Type.TENSOR_QUANT8_ASYMM_SIGNED,
}
_SCALARS = {bool: Type.BOOL, int: Type.INT32, float: Type.FLOAT32}
SIGNED_LEVEL = 30


def _since(level: int, *types: str, **later: int) -> dict[str, int]:
    return dict.fromkeys(types, level) | later


# For each operation, the API level from which it takes each kind of tensor.
_LEVELS: Mapping[str, Mapping[str, int]] = {
    code: levels
    for codes, levels in {
        "ADD MUL": _since(27, "float32", "quantized", int32=30),
        "AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTH_TO_SPACE DEPTHWISE_CONV_2D FULLY_CONNECTED "
        "LOGISTIC MAX_POOL_2D RELU RELU1 RELU6 RESHAPE SOFTMAX SPACE_TO_DEPTH": _since(
            27, "float32", "quantized"
        ),
        "DEQUANTIZE": _since(27, "quantized"),
        "FLOOR L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION": _since(27, "float32"),
        "RESIZE_BILINEAR TANH": _since(27, "float32", quantized=29),
        "BATCH_TO_SPACE_ND STRIDED_SLICE TRANSPOSE": _since(28, "float32", "quantized"),
        "DIV": _since(28, "float32"),
        "MEAN PAD SPACE_TO_BATCH_ND": _since(28, "float32", quantized=29),
        "SUB": _since(28, "float32", quantized=29, int32=30),
        "ABS": _since(29, "float32", int32=30),
        "ARGMAX ARGMIN CAST EQUAL GATHER GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM "
        "NOT_EQUAL SELECT SLICE SPLIT TILE": _since(29, "float32", "quantized", "int32"),
        "EXP LOG LOG_SOFTMAX POW QUANTIZE REDUCE_PROD REDUCE_SUM RSQRT SIN SQRT": _since(
            29, "float32"
        ),
        "GROUPED_CONV_2D PAD_V2 PRELU REDUCE_MAX REDUCE_MIN RESIZE_NEAREST_NEIGHBOR "
        "TRANSPOSE_CONV_2D": _since(29, "float32", "quantized"),
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY": _since(29, "bool"),
        "NEG": _since(29, "float32", "int32"),
        "ELU": _since(30, "float32"),
        "HARD_SWISH": _since(30, "float32", "quantized"),
    }.items()
    for code in codes.split()
}
OPERATIONS = frozenset(_LEVELS)


def is_quantized(operand: Operand) -> bool:
    return "QUANT8" in operand.type.name


def stored_dims(value: Value) -> Shape:
    """NNAPI has no scalar tensors and few operations above rank 4, so both are held flat."""
    shape = shape_of(value)
    return shape if 1 <= len(shape) <= MAX_RANK else (math.prod(shape),)


def like(operand: Operand, dims: Sequence[int]) -> Operand:
    """A new operand of the same type and quantization."""
    return replace(operand, dims=tuple(dims), value=None, tap=None)


class SubnetBuilder:
    """Every method raises Unsupported for what NNAPI does not take at this API level."""

    def __init__(self, level: int) -> None:
        self.level = level
        self.model = Model()
        # The node being appended.
        self.node_name = ""
        self.operands: dict[Value, Operand] = {}
        self._indices: dict[Operand, int] = {}
        self._parameters: dict[str, Operand] = {}

    def needs(self, level: int, what: str) -> None:
        require(self.level >= level, f"{what} needs API level {level}")

    def tensor(self, value: Value, dims: Sequence[int] | None = None) -> Operand:
        """The value's operand, reshaped if other `dims` are asked for."""
        if value not in self.operands:
            self.operands[value] = self._describe(value)
        return self.reshaped(self.operands[value], stored_dims(value) if dims is None else dims)

    def reshaped(self, x: Operand, dims: Sequence[int]) -> Operand:
        if x.dims == tuple(dims):
            return x
        if x.value is not None:
            return replace(x, dims=tuple(dims), value=x.value.reshape(dims), tap=None)
        return self.add("RESHAPE", [x, list(dims)], like(x, dims))

    def add(self, code: str, inputs: Sequence[Argument], *outputs: Operand) -> Operand:
        """Append an operation, and return its first output."""
        operands = [x if isinstance(x, Operand) else self._parameter(x) for x in inputs]
        subject = operands[code == "SELECT"]
        kind = "quantized" if is_quantized(subject) else subject.type.numpy.name
        require(kind in _LEVELS[code], f"NNAPI's {code} takes no {kind} tensors")
        self.needs(_LEVELS[code][kind], f"{code} on {kind} tensors")
        ranks = (len(operand.dims) for operand in (*operands, *outputs))
        require(max(ranks) <= MAX_RANK, f"its tensors do not collapse to rank {MAX_RANK}")
        indices = (tuple(map(self.index, part)) for part in (operands, outputs))
        self.model.operations.append(Operation(code, next(indices), next(indices), self.node_name))
        return outputs[0]

    def define(
        self, value: Value, code: str, inputs: Sequence[Argument], dims: Sequence[int] | None = None
    ) -> None:
        """Append the operation that computes `value`, and that gives it with these `dims`."""
        y = self.tensor(value)
        if dims is None or tuple(dims) == y.dims:
            self.add(code, inputs, y)
        else:
            self.add("RESHAPE", [self.add(code, inputs, like(y, dims)), list(y.dims)], y)

    def index(self, operand: Operand) -> int:
        if operand not in self._indices:
            self._indices[operand] = len(self.model.operands)
            self.model.operands.append(operand)
        return self._indices[operand]

    def _parameter(self, given: float | list[int] | list[list[int]]) -> Operand:
        if (key := repr(given)) not in self._parameters:
            kind = Type.TENSOR_INT32 if isinstance(given, list) else _SCALARS[type(given)]
            array = np.array(given, kind.numpy)
            self._parameters[key] = Operand(kind, array.shape, value=array)
        return self._parameters[key]

    def _describe(self, value: Value) -> Operand:
        if value.dtype not in _TYPES:
            raise Unsupported(f"NNAPI does not compute in {value.dtype}")
        dims = stored_dims(value)
        require(all(dims), "NNAPI has no empty tensors")
        require(byte_size(value) < 2**32, "NNAPI's tensors are under 4 GiB")
        require(value.encoded is None, "a constant is stored in a packed form")
        data = None if value.data is None else value.data.reshape(dims)
        operand = Operand(_TYPES[value.dtype], dims, value=data, tap=value.tap)
        quantization = quantization_of(value)
        if not is_quantized(operand):
            require(quantization is None, "NNAPI has no quantized int32 tensors")
            return operand
        if value.dtype is DType.INT8:
            self.needs(SIGNED_LEVEL, "int8")
        if quantization is None:
            # Plain bytes, which only appenders that move or cast elements accept.
            return replace(operand, scale=1.0)
        require(not quantization.per_channel, "only a convolution's weights can be per channel")
        scale, zero_point = float(np.float32(quantization.scales[0])), quantization.zero_points[0]
        limits = np.iinfo(value.dtype.numpy)
        in_range = 0 < scale < math.inf and limits.min <= zero_point <= limits.max
        require(in_range, "a scale or zero point is out of NNAPI's range")
        return replace(operand, scale=scale, zero_point=zero_point)

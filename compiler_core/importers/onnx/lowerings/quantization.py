"""Quantized models.

ONNX's quantized tensors are plain integers, whose scales come anew with each operator. TFLite's
carry their scales. So a Quantize and a Dequantize that agree become TFLite's own pair, a stored
tensor carries its scales, and all else is arithmetic on plain numbers.
"""

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.convolutions import convolution
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.tensors import to_dtype
from compiler_core.ir import Builder, DType, Quantization, Value, product
from compiler_core.nn.matmul import matmul
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar, from_front, per_channel, positions
from compiler_core.ops import compose

_BYTES = (DType.INT8, DType.UINT8)


def _spread(build: Builder, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point as floats that broadcast against x."""
    parameter = compose.cast(build, parameter, DType.FLOAT32)
    if product(parameter.shape) == 1:
        return as_scalar(build, parameter)
    axis = from_front(axis, x.rank)
    if block:
        blocks = build(ops.FloorDiv(), positions(build, compose.size_of(build, x, axis)), block)
        return build(ops.Gather(axis), parameter, blocks)
    return per_channel(build, parameter, x.rank, axis) if parameter.rank == 1 else parameter


def _carried(x: Value, scale: Value, zero: Value | None, axis: int) -> Quantization | None:
    """The parameters as a TFLite tensor holds them, if it can."""
    zeros = np.zeros((), int) if zero is None else zero.known
    if scale.known is None or zeros is None or scale.rank > 1 or not (scale.known > 0).all():
        return None
    scales, zeros = np.broadcast_arrays(scale.known.ravel(), zeros.ravel())
    axis = from_front(axis, x.rank) if len(scales) > 1 else 0
    if len(scales) > 1 and len(scales) != x.shape[axis]:
        return None
    return Quantization(tuple(scales.tolist()), tuple(zeros.tolist()), axis)


def _saturated(build: Builder, steps: Value, zero: Value | None, dtype: DType) -> Value:
    limits, steps = np.iinfo(dtype.numpy), build(ops.Round(), steps)
    if zero is not None:
        steps = build(ops.Add(), steps, zero)
    bounded = build(ops.Minimum(), build(ops.Maximum(), steps, limits.min), limits.max)
    return compose.cast(build, bounded, dtype)


@lowers("QuantizeLinear")
def quantize(
    build: Builder, node: OnnxNode, x: Value, scale: Value, zero: Value | None = None
) -> Value:
    node.ignore("saturate", "precision")  # The first is for float8; we divide in float32.
    stated, axis, block = node.get("output_dtype"), node.get("axis", 1), node.get("block_size", 0)
    dtype = zero.dtype if zero else to_dtype(stated) if stated else DType.UINT8
    if zero in node.scope.four_bit or dtype not in (*_BYTES, DType.INT16, DType.UINT16):
        raise Unsupported("a result that is not of 8 or 16 bits")
    x = compose.cast(build, x, DType.FLOAT32)
    carried = None if block else _carried(x, scale, zero, axis)
    if carried and x.data is not None:
        shape = [-1] + [1] * (x.rank - carried.axis - 1) if carried.per_channel else []
        steps = np.rint(x.data / np.array(carried.scales, np.float32).reshape(shape))
        limits = np.iinfo(dtype.numpy)
        steps = (steps + np.reshape(carried.zero_points, shape)).clip(limits.min, limits.max)
        return build.constant(steps.astype(dtype.numpy))
    divided = build(ops.Div(), x, _spread(build, scale, x, axis, block))
    plain = _saturated(build, divided, zero and _spread(build, zero, x, axis, block), dtype)
    if carried and not carried.per_channel and _suits_kernels(dtype, carried):
        node.scope.quantized[plain] = build(
            ops.Quantize(dtype, rounds_to_even=True), x, quantization=carried
        )
    return plain


def _suits_kernels(dtype: DType, carried: Quantization) -> bool:
    return dtype in _BYTES or (dtype is DType.INT16 and carried.zero_points == (0,))


@lowers("DequantizeLinear")
def dequantize(
    build: Builder, node: OnnxNode, x: Value, scale: Value, zero: Value | None = None
) -> Value:
    node.ignore("output_dtype")
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    carried = None if block else _carried(x, scale, zero, axis)
    if carried and x.data is not None and _suits_kernels(x.dtype, carried):
        return build(ops.Dequantize(), build.constant(x.data, carried))
    if (twin := node.scope.quantized.get(x)) and twin.type.quantization == carried:
        return build(ops.Dequantize(), twin)
    steps = compose.cast(build, x, DType.FLOAT32)
    if zero is not None:
        steps = build(ops.Sub(), steps, _spread(build, zero, x, axis, block))
    return build(ops.Mul(), steps, _spread(build, scale, x, axis, block))


@lowers("DynamicQuantizeLinear")
def quantize_dynamically(build: Builder, node: OnnxNode, x: Value) -> list[Value]:
    every = tuple(range(x.rank))
    low = build(ops.Minimum(), build(ops.ReduceMin(every), x), 0)
    width = build(ops.Sub(), build(ops.Maximum(), build(ops.ReduceMax(every), x), 0), low)
    scale = build(ops.Select(), build(ops.Equal(), width, 0), 1, build(ops.Div(), width, 255))
    zero = _saturated(build, build(ops.Div(), build(ops.Neg(), low), scale), None, DType.UINT8)
    shift = compose.cast(build, zero, DType.FLOAT32)
    return [_saturated(build, build(ops.Div(), x, scale), shift, DType.UINT8), scale, zero]


def _steps(build: Builder, x: Value, zero: Value | None, axis: int) -> Value:
    """x - zero as floats, in which sums are exact up to 2²⁴. Stored bytes stay bytes."""
    ones = build.constant(
        np.ones(zero.known.shape if zero and zero.known is not None else (), np.float32)
    )
    if x.data is not None and (carried := _carried(x, ones, zero, axis)):
        return build(ops.Dequantize(), build.constant(x.data, carried))
    real = compose.cast(build, x, DType.FLOAT32)
    return real if zero is None else build(ops.Sub(), real, _spread(build, zero, x, axis))


def _accumulated(
    build: Builder,
    node: OnnxNode,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    if "Conv" not in node.op:
        return matmul(build, _steps(build, x, x_zero, -2), _steps(build, weights, weights_zero, -1))
    bias = bias and compose.cast(build, bias, DType.FLOAT32)
    return convolution(
        build, node, _steps(build, x, x_zero, 1), _steps(build, weights, weights_zero, 0), bias
    )


@lowers("MatMulInteger", "ConvInteger")
def integer_product(
    build: Builder, node: OnnxNode, x: Value, weights: Value, *zeros: Value | None
) -> Value:
    return compose.cast(build, _accumulated(build, node, x, weights, *zeros), DType.INT32)


@lowers("QLinearMatMul", "QLinearConv")
def quantized_product(build: Builder, node: OnnxNode, *inputs: Value) -> Value:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *bias = inputs
    total = _accumulated(build, node, x, weights, x_zero, weights_zero, *bias)
    columns = _spread(build, weights_scale, total, 1 if node.op == "QLinearConv" else -1)
    gain = build(ops.Mul(), _spread(build, x_scale, total, -2), columns)
    steps = build(ops.Mul(), total, build(ops.Div(), gain, _spread(build, scale, total, -2)))
    return _saturated(build, steps, _spread(build, zero, total, -2), zero.dtype)

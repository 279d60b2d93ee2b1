"""The operators of PT2E quantization. Weights keep their integers, and all keep their scales."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import Operand, typed
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import activations, quantization
from compiler_core.nn.quantization import Scales

_INTEGERS = (DType.INT8, DType.UINT8, DType.INT16)


def _limits(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)


def _scales(
    build: Builder, scale: Operand, zero_point: Operand | None, axis: int, block: int = 0
) -> Scales:
    zero = None if zero_point is None else typed(build, zero_point, DType.INT32)
    return Scales(typed(build, scale, DType.FLOAT32), zero, axis, block)


def _quantized(
    build: Builder, node: TorchNode, x: Value, scales: Scales, least: int, most: int, dtype: DType
) -> Value:
    if (least, most) != _limits(dtype):  # TFLite saturates only at the type's limits.
        step = quantization.broadcastable(build, scales.scale, x, scales.axis)
        zero = quantization.broadcastable(build, scales.zero_point or build.ints(0), x, scales.axis)
        low, high = (build(ops.Mul(), build(ops.Sub(), end, zero), step) for end in (least, most))
        x = _clipped(build, x, low, high)
    plain = quantization.quantize(build, x, scales, dtype)
    if by_kernel := quantization.quantize_by_kernel(build, x, scales, dtype):
        node.quantized[plain] = by_kernel
    return plain


def _clipped(build: Builder, x: Value, low: Value, high: Value) -> Value:
    if x.data is not None and low.known is not None and high.known is not None:
        return build.constant(np.clip(x.data, low.known, high.known))
    if low.rank == 0:
        return activations.clip(build, x, low, high)
    return build(ops.Minimum(), build(ops.Maximum(), x, low), high)


@lowers("quantized_decomposed.quantize_per_tensor")
def quantize_per_tensor(
    build: Builder,
    node: TorchNode,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    quant_min: int,
    quant_max: int,
) -> Value:
    return _quantized(
        build, node, x, _scales(build, scale, zero_point, 0), quant_min, quant_max, node.dtype
    )


@lowers("quantized_decomposed.quantize_per_channel")
def quantize_per_channel(
    build: Builder,
    node: TorchNode,
    x: Value,
    scales: Value,
    zero_points: Value,
    axis: int,
    quant_min: int,
    quant_max: int,
) -> Value:
    return _quantized(
        build, node, x, _scales(build, scales, zero_points, axis), quant_min, quant_max, node.dtype
    )


@lowers("quantized_decomposed.dequantize_per_tensor")
def dequantize_per_tensor(
    build: Builder,
    node: TorchNode,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    quant_min: object,
    quant_max: object,
) -> Value:
    scales = _scales(build, scale, zero_point, 0)
    return quantization.dequantize(build, x, scales, node.quantized.get(x))


@lowers("quantized_decomposed.dequantize_per_channel")
@lowers("quantized_decomposed.dequantize_per_channel_group")
def dequantize_per_channel(
    build: Builder,
    node: TorchNode,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    quant_min: int,
    quant_max: int,
    axis: int = -1,
    group_size: int = 0,
    output_dtype: object = None,
) -> Value:
    return quantization.dequantize(build, x, _scales(build, scales, zero_points, axis, group_size))


@lowers("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine")
@lowers(*(f"fake_quantize_per_{unit}_affine_cachemask" for unit in ("tensor", "channel")))
def fake_quantize(
    build: Builder,
    node: TorchNode,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    quant_min: int,
    quant_max: int,
    axis: int = 0,
) -> Value:
    """As a model that was trained for quantization rounds."""
    scales = _scales(build, scale, zero_point, axis)
    fitting = (t for t in _INTEGERS if _limits(t)[0] <= quant_min and quant_max <= _limits(t)[1])
    plain = _quantized(build, node, x, scales, quant_min, quant_max, next(fitting, DType.INT32))
    return quantization.dequantize(build, plain, scales, node.quantized.get(plain))


@lowers("quantized_decomposed.choose_qparams")
def choose_scale(
    build: Builder, node: TorchNode, x: Value, quant_min: int, quant_max: int, eps: float
) -> list[Value]:
    """For dynamic quantization: the scale and the zero point that cover x and 0."""
    every = tuple(range(x.rank))
    low = build(ops.Minimum(), build(ops.ReduceMin(every), x), 0)
    high = build(ops.Maximum(), build(ops.ReduceMax(every), x), 0)
    step = build(ops.Div(), build(ops.Sub(), high, low), quant_max - quant_min)
    scale = build(ops.Maximum(), step, eps)
    zero = build(ops.Sub(), quant_min, build(ops.Round(), build(ops.Div(), low, scale)))
    zero = build(ops.Minimum(), build(ops.Maximum(), zero, quant_min), quant_max)
    return [build(ops.ExpandDims(0), each) for each in (scale, zero)]

"""Quantized models."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.convolutions import convolution
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.tensors import to_dtype
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import quantization
from compiler_core.nn.matmul import matmul
from compiler_core.nn.quantization import Scales, broadcastable, saturated, steps_from_zero
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_float
from compiler_core.ops import compose

_RESULT_TYPES = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)


def _scales(node: OnnxNode, scale: Value, zero: Value | None) -> Scales:
    return Scales(scale, zero, node.get("axis", 1), node.get("block_size", 0))


@lowers("QuantizeLinear")
def quantize(
    build: Builder, node: OnnxNode, x: Value, scale: Value, zero: Value | None = None
) -> Value:
    node.ignore("saturate", "precision")  # The first is for float8; we divide in float32.
    stated = node.get("output_dtype")
    default = to_dtype(stated) if stated and zero is None else DType.UINT8
    dtype = default if zero is None else zero.dtype
    if zero in node.scope.four_bit or dtype not in _RESULT_TYPES:
        raise Unsupported("a result that is not of 8 or 16 bits")
    x, scales = as_float(build, x), _scales(node, scale, zero)
    plain = quantization.quantize(build, x, scales, dtype)
    if by_kernel := quantization.quantize_by_kernel(build, x, scales, dtype):
        node.scope.quantized[plain] = by_kernel
    return plain


@lowers("DequantizeLinear")
def dequantize(
    build: Builder, node: OnnxNode, x: Value, scale: Value, zero: Value | None = None
) -> Value:
    node.ignore("output_dtype")
    by_kernel = node.scope.quantized.get(x)
    return quantization.dequantize(build, x, _scales(node, scale, zero), by_kernel)


@lowers("DynamicQuantizeLinear")
def quantize_dynamically(build: Builder, node: OnnxNode, x: Value) -> list[Value]:
    return quantization.quantize_dynamically(build, x)


def _accumulated(
    build: Builder,
    node: OnnxNode,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    is_convolution = "Conv" in node.op
    x = steps_from_zero(build, x, x_zero, 1 if is_convolution else -2)
    weights = steps_from_zero(build, weights, weights_zero, 0 if is_convolution else -1)
    if not is_convolution:
        return matmul(build, x, weights)
    return convolution(build, node, x, weights, None if bias is None else as_float(build, bias))


@lowers("MatMulInteger", "ConvInteger")
def integer_product(
    build: Builder, node: OnnxNode, x: Value, weights: Value, *zeros: Value | None
) -> Value:
    return compose.cast(build, _accumulated(build, node, x, weights, *zeros), DType.INT32)


@lowers("QLinearMatMul", "QLinearConv")
def quantized_product(build: Builder, node: OnnxNode, *inputs: Value) -> Value:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *bias = inputs
    total = _accumulated(build, node, x, weights, x_zero, weights_zero, *bias)
    columns = broadcastable(build, weights_scale, total, 1 if node.op == "QLinearConv" else -1)
    gain = build(ops.Mul(), broadcastable(build, x_scale, total, -2), columns)
    steps = build(ops.Mul(), total, build(ops.Div(), gain, broadcastable(build, scale, total, -2)))
    return saturated(build, steps, broadcastable(build, zero, total, -2), zero.dtype)

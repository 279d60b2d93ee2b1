"""Convolutions, dense layers, pools and resizes."""

import math
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.appenders.table import (
    appends,
    require_numbers,
    require_same_quantization,
)
from compiler_core.backends.nnapi.geometry import constant, require, shape_of
from compiler_core.backends.nnapi.model import Operand, Type
from compiler_core.backends.nnapi.subnet import Argument, SubnetBuilder, is_quantized
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import DType, Node

_PADDING = {ops.Padding.SAME: 1, ops.Padding.VALID: 2}
_NHWC = False
# Above this, the sums of Android's own quantized kernel overflow.
_MAX_QUANTIZED_WINDOW = 256
# Android's own kernel lays out a convolution's patches in one buffer, with int offsets.
_MAX_PATCH_BYTES = 2**31 - 1


def _weights_and_bias(node: Node, net: SubnetBuilder) -> tuple[Operand, Operand]:
    assert isinstance(node.op, ops.Linear)
    require_numbers(node.inputs[0], node.output)
    x, y, bias = net.tensor(node.inputs[0]), net.tensor(node.output), node.op.bias_of(node)
    depth = shape_of(node.inputs[1])[node.op.channel_axis]
    if not is_quantized(x):
        require_numbers(*node.inputs[:2], *([bias] if bias else []))
        zeros = Operand(x.type, (depth,), value=np.zeros(depth, np.float32))
        return net.tensor(node.inputs[1]), net.tensor(bias, [depth]) if bias else zeros

    weights = _quantized_weights(node, net, node.op.channel_axis)
    if not y.scale > x.scale * weights.scale:
        net.needs(29, "an output scale below the product of the input's and the weights'")
    require(not bias or bias.dtype is DType.INT32, "a quantized bias must be int32")
    offsets = constant(bias, "quantized bias").ravel() if bias else np.zeros(depth, np.int32)
    # Kernels take the bias in this scale, whatever a file says. Per channel, NNAPI wants 0.
    scale = float(np.float32(x.scale * weights.scale))
    require(weights.channel_scales or scale > 1e-37, "the bias's scale is too small for float32")
    return weights, Operand(Type.TENSOR_INT32, (depth,), scale, value=offsets)


def _quantized_weights(node: Node, net: SubnetBuilder, axis: int) -> Operand:
    weights = node.inputs[1]
    quantization = quantization_of(weights)
    if quantization is None or not quantization.per_channel:
        require_numbers(node.inputs[0], weights)
        return net.tensor(weights)
    net.needs(29, "per-channel quantization")
    is_symmetric = weights.dtype is DType.INT8 and not any(quantization.zero_points)
    require(is_symmetric and min(quantization.scales) > 0, "per-channel weights must be symmetric")
    require(quantization.axis == axis, "the weights' scales must follow the output's channels")
    return Operand(
        Type.TENSOR_QUANT8_SYMM_PER_CHANNEL,
        shape_of(weights),
        channel_dim=axis,
        channel_scales=quantization.scales,
        value=constant(weights, "per-channel weights"),
    )


@appends(ops.Conv2D, ops.DepthwiseConv2D)
def convolution(node: Node, net: SubnetBuilder) -> None:
    """CONV_2D, DEPTHWISE_CONV_2D or GROUPED_CONV_2D"""
    op = node.op
    assert isinstance(op, ops.Convolution)
    x, (weights, bias) = net.tensor(node.inputs[0]), _weights_and_bias(node, net)
    inputs: list[Argument] = [x, weights, bias, _PADDING[op.padding], *op.stride[::-1]]
    dilation: list[Argument] = [] if op.dilation == (1, 1) else [_NHWC, *op.dilation[::-1]]
    if dilation:
        net.needs(29, "dilation")
    if isinstance(op, ops.DepthwiseConv2D):
        inputs += [weights.dims[3] // x.dims[3], int(op.activation), *dilation]
        net.define(node.output, "DEPTHWISE_CONV_2D", inputs)
    elif (groups := x.dims[3] // weights.dims[3]) > 1:
        require(not dilation, "NNAPI's grouped convolution has no dilation")
        net.define(node.output, "GROUPED_CONV_2D", [*inputs, groups, int(op.activation), _NHWC])
    else:
        patches = math.prod((*shape_of(node.output)[:3], *weights.dims[1:])) * x.type.numpy.itemsize
        require(patches < _MAX_PATCH_BYTES, "its input is too large for Android's CPU kernel")
        net.define(node.output, "CONV_2D", [*inputs, int(op.activation), *dilation])


@appends(ops.TransposeConv)
def transposed_convolution(node: Node, net: SubnetBuilder) -> None:
    """TRANSPOSE_CONV_2D, with constant weights"""
    op = node.op
    assert isinstance(op, ops.TransposeConv)
    x, (weights, bias) = net.tensor(node.inputs[0]), _weights_and_bias(node, net)
    margins: list[int] = []
    growth = [(0, 0)] * 4
    for axis in (2, 1):
        stride, window, wanted = (
            op.stride[axis - 1],
            weights.dims[axis],
            shape_of(node.output)[axis],
        )
        excess = max(0, (wanted - 1) // stride * stride + window - wanted)
        head = excess // 2 if op.padding is ops.Padding.SAME else 0
        tail = (x.dims[axis] - 1) * stride + window - head - wanted
        # Margins only crop. Where the output reaches further, the kernel grows by zeros.
        growth[axis] = 0, max(0, -tail)
        margins += [head, max(0, tail)]
    kernel = constant(node.inputs[1], "weights")
    if np.any(growth):
        kernel = np.pad(kernel, growth, constant_values=weights.zero_point)
        weights = replace(weights, dims=kernel.shape, value=kernel)
    options: list[Argument] = [*margins, *op.stride[::-1], int(op.activation), _NHWC]
    net.define(node.output, "TRANSPOSE_CONV_2D", [x, weights, bias, *options])


@appends(ops.FullyConnected)
def fully_connected(node: Node, net: SubnetBuilder) -> None:
    """FULLY_CONNECTED, or a 1×1 CONV_2D for per-channel weights"""
    assert isinstance(node.op, ops.FullyConnected)
    (weights, bias), activation = _weights_and_bias(node, net), int(node.op.activation)
    depth, width = weights.dims
    rows = math.prod(shape_of(node.inputs[0])) // width
    if weights.channel_scales:
        x = net.tensor(node.inputs[0], (1, rows, 1, width))
        kernel = net.reshaped(weights, (depth, 1, 1, width))
        inputs: list[Argument] = [x, kernel, bias, _PADDING[ops.Padding.VALID], 1, 1, activation]
        net.define(node.output, "CONV_2D", inputs, (1, rows, 1, depth))
    else:
        x = net.tensor(node.inputs[0], (rows, width))
        net.define(node.output, "FULLY_CONNECTED", [x, weights, bias, activation], (rows, depth))


@appends(ops.MaxPool2D, ops.AveragePool2D)
def pool(node: Node, net: SubnetBuilder) -> None:
    """MAX_POOL_2D or AVERAGE_POOL_2D"""
    op = node.op
    assert isinstance(op, ops.Pool2D)
    require_numbers(node.inputs[0], node.output)
    require_same_quantization(node.inputs[0], node.output)
    x, averages = net.tensor(node.inputs[0]), isinstance(op, ops.AveragePool2D)
    overflows = averages and is_quantized(x) and math.prod(op.window) > _MAX_QUANTIZED_WINDOW
    require(not overflows, f"a quantized mean takes at most {_MAX_QUANTIZED_WINDOW} elements")
    options = [_PADDING[op.padding], *op.stride[::-1], *op.window[::-1], int(op.activation)]
    net.define(node.output, "AVERAGE_POOL_2D" if averages else "MAX_POOL_2D", [x, *options])


@appends(ops.ResizeBilinear, ops.ResizeNearestNeighbor)
def resize(node: Node, net: SubnetBuilder) -> None:
    """RESIZE_BILINEAR or RESIZE_NEAREST_NEIGHBOR"""
    assert isinstance(node.op, ops.Resize)
    require_same_quantization(node.inputs[0], node.output)
    is_bilinear = isinstance(node.op, ops.ResizeBilinear)
    _, height, width, _ = shape_of(node.output)
    inputs: list[Argument] = [net.tensor(node.inputs[0]), width, height]
    flags = [bool(node.op.align_corners), bool(node.op.half_pixel_centers)]
    if any(flags):
        net.needs(30, "`align_corners` or `half_pixel_centers`")
        require(not all(flags), "NNAPI takes `align_corners` or `half_pixel_centers`, not both")
        inputs += [_NHWC, *flags]
    elif not is_bilinear:
        inputs.append(_NHWC)
    if width != height:
        net.needs(29, "a resize to unequal sides, on whose order older drivers disagree,")
    net.define(node.output, "RESIZE_BILINEAR" if is_bilinear else "RESIZE_NEAREST_NEIGHBOR", inputs)


@appends(ops.LocalResponseNormalization)
def local_response_normalization(node: Node, net: SubnetBuilder) -> None:
    """LOCAL_RESPONSE_NORMALIZATION"""
    op = node.op
    assert isinstance(op, ops.LocalResponseNormalization)
    options = [int(op.radius), float(op.bias), float(op.alpha), float(op.beta)]
    net.define(node.output, "LOCAL_RESPONSE_NORMALIZATION", [net.tensor(node.inputs[0]), *options])

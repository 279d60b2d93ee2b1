"""Arithmetic, activations, conversions and reductions."""

import math
from dataclasses import replace
from itertools import groupby

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.appenders.table import (
    appends,
    require_numbers,
    require_same_quantization,
)
from compiler_core.backends.nnapi.geometry import (
    MAX_RANK,
    fused_as,
    merge_broadcast,
    require,
    shape_of,
    size_of,
)
from compiler_core.backends.nnapi.model import Operand, Type
from compiler_core.backends.nnapi.subnet import Argument, SubnetBuilder, is_quantized, stored_dims
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import DType, Node, Op

_UNARY: dict[type[Op], str] = {
    ops.Abs: "ABS",
    ops.Elu: "ELU",
    ops.Exp: "EXP",
    ops.Floor: "FLOOR",
    ops.HardSwish: "HARD_SWISH",
    ops.Log: "LOG",
    ops.LogicalNot: "LOGICAL_NOT",
    ops.Logistic: "LOGISTIC",
    ops.Neg: "NEG",
    ops.Relu: "RELU",
    ops.Relu6: "RELU6",
    ops.ReluN1To1: "RELU1",
    ops.Rsqrt: "RSQRT",
    ops.Sin: "SIN",
    ops.Sqrt: "SQRT",
    ops.Tanh: "TANH",
}
_BINARY: dict[type[Op], str] = {
    ops.Add: "ADD",
    ops.Div: "DIV",
    ops.Equal: "EQUAL",
    ops.Greater: "GREATER",
    ops.GreaterEqual: "GREATER_EQUAL",
    ops.Less: "LESS",
    ops.LessEqual: "LESS_EQUAL",
    ops.LogicalAnd: "LOGICAL_AND",
    ops.LogicalOr: "LOGICAL_OR",
    ops.Maximum: "MAXIMUM",
    ops.Minimum: "MINIMUM",
    ops.Mul: "MUL",
    ops.NotEqual: "NOT_EQUAL",
    ops.Pow: "POW",
    ops.Prelu: "PRELU",
    ops.Sub: "SUB",
}
_REDUCTIONS: dict[type[Op], str] = {
    ops.Mean: "MEAN",
    ops.ReduceAll: "REDUCE_ALL",
    ops.ReduceAny: "REDUCE_ANY",
    ops.ReduceMax: "REDUCE_MAX",
    ops.ReduceMin: "REDUCE_MIN",
    ops.ReduceProd: "REDUCE_PROD",
    ops.Sum: "REDUCE_SUM",
}
CODES = _UNARY | _BINARY | _REDUCTIONS
# A quantized ADD or SUB shifts its inputs left by this much, and can only scale down from there.
_ADD_HEADROOM = 2**19


def _require_output(y: Operand, steps: int, unsigned_zero: int) -> None:
    zero_point = unsigned_zero - 128 * (y.type is Type.TENSOR_QUANT8_ASYMM_SIGNED)
    is_fixed = not is_quantized(y) or (y.scale, y.zero_point) == (1 / steps, zero_point)
    require(is_fixed, f"the output must have the scale 1/{steps} and the zero point {zero_point}")


def _rescale(node: Node, net: SubnetBuilder, activation: ops.Activation) -> None:
    """Adding zero is the way to another scale."""
    x, y = net.tensor(node.inputs[0]), net.tensor(node.output)
    require(y.scale * _ADD_HEADROOM > x.scale, "the output's scale is too fine for the input's")
    zero = replace(x, dims=(1,), value=np.full(1, x.zero_point, x.type.numpy), tap=None)
    net.define(node.output, "ADD", [x, zero, int(activation)])


@appends(*_UNARY)
def unary(node: Node, net: SubnetBuilder) -> None:
    require_numbers(node.inputs[0], node.output)
    if isinstance(node.op, ops.Clamp) and quantization_of(node.output) != quantization_of(
        node.inputs[0]
    ):
        _rescale(node, net, fused_as(node.op))
        return
    if isinstance(node.op, ops.Logistic):
        _require_output(net.tensor(node.output), 256, 0)
    elif isinstance(node.op, ops.Tanh):
        _require_output(net.tensor(node.output), 128, 128)
    elif isinstance(node.op, ops.HardSwish) and is_quantized(y := net.tensor(node.output)):
        # The kernel works at 128 times the input's precision, and can only scale down from there.
        require(y.scale * 128 > net.tensor(node.inputs[0]).scale, "the output's scale is too fine")
    alpha = [1.0] if isinstance(node.op, ops.Elu) else []
    net.define(node.output, _UNARY[type(node.op)], [net.tensor(node.inputs[0]), *alpha])


@appends(*_BINARY)
def binary(node: Node, net: SubnetBuilder) -> None:
    op = node.op
    require_numbers(*node.inputs, *([] if isinstance(op, ops.Comparison) else node.outputs))
    if isinstance(op, ops.Maximum | ops.Minimum):
        require_same_quantization(*node.inputs, node.output)
    dims, *shapes = (stored_dims(value) for value in (node.output, *node.inputs))
    if node.output.rank > MAX_RANK:
        dims, *shapes = merge_broadcast(shape_of(node.output), [shape_of(x) for x in node.inputs])
    a, b = map(net.tensor, node.inputs, shapes)
    inputs: list[Argument] = [a, b]
    if isinstance(op, ops.Arithmetic):
        is_int32 = a.type is Type.TENSOR_INT32
        require(not (is_int32 and op.activation), "int32 arithmetic cannot fuse an activation")
        inputs.append(int(op.activation))
    if isinstance(op, ops.Mul) and is_quantized(a):
        product = max(a.scale * b.scale, float(np.float32(a.scale * b.scale)))
        is_coarse = net.tensor(node.output).scale > product
        require(is_coarse, "the output's scale must exceed the product of the inputs'")
    if isinstance(op, ops.Add | ops.Sub) and is_quantized(a):
        is_coarse = net.tensor(node.output).scale * _ADD_HEADROOM > max(a.scale, b.scale)
        require(is_coarse, "the output's scale is too fine for the inputs'")
    net.define(node.output, _BINARY[type(op)], inputs, dims)


@appends(ops.Select)
def select(node: Node, net: SubnetBuilder) -> None:
    """SELECT"""
    is_full = (size_of(value) == size_of(node.output) for value in node.inputs)
    require(all(is_full), "NNAPI's SELECT does not broadcast")
    require_same_quantization(*node.inputs[1:], node.output)
    dims = stored_dims(node.inputs[0])
    net.define(node.output, "SELECT", [net.tensor(value, dims) for value in node.inputs], dims)


@appends(ops.Softmax, ops.LogSoftmax, ops.L2Normalization)
def along_last_axis(node: Node, net: SubnetBuilder) -> None:
    """SOFTMAX, LOG_SOFTMAX or L2_NORMALIZATION"""
    require_numbers(node.inputs[0], node.output)
    dims = shape_of(node.output)
    if len(dims) > MAX_RANK or (len(dims) < MAX_RANK and net.level < 29):
        dims = 1, 1, math.prod(dims[:-1]), dims[-1]
    x = net.tensor(node.inputs[0], dims)
    if isinstance(node.op, ops.Softmax):
        require(node.op.beta > 0, "beta must be positive")
        _require_output(net.tensor(node.output), 256, 0)
        net.define(node.output, "SOFTMAX", [x, float(node.op.beta)], dims)
    elif isinstance(node.op, ops.LogSoftmax):
        net.define(node.output, "LOG_SOFTMAX", [x, 1.0, len(dims) - 1], dims)
    else:
        net.define(node.output, "L2_NORMALIZATION", [x], dims)


@appends(*_REDUCTIONS)
def reduction(node: Node, net: SubnetBuilder) -> None:
    assert isinstance(node.op, ops.Reduce)
    require_numbers(node.inputs[0], node.output)
    require_same_quantization(node.inputs[0], node.output)
    axes = [(size, axis in node.op.axes) for axis, size in enumerate(shape_of(node.inputs[0]))]
    if len(axes) > MAX_RANK:
        runs = groupby((axis for axis in axes if axis[0] != 1), key=lambda axis: axis[1])
        axes = [(math.prod(size for size, _ in run), is_reduced) for is_reduced, run in runs]
    reduced = [axis for axis, (_, is_reduced) in enumerate(axes) if is_reduced]
    require(reduced, "it reduces no axis")
    # A result cannot be a scalar.
    keeps = bool(node.op.keep_dims) or len(reduced) == len(axes)
    dims = [1 if is_reduced else size for size, is_reduced in axes if keeps or not is_reduced]
    x, code = net.tensor(node.inputs[0], [size for size, _ in axes]), _REDUCTIONS[type(node.op)]
    net.define(node.output, code, [x, reduced, int(keeps) if code == "MEAN" else keeps], dims)


@appends(ops.ArgMax, ops.ArgMin)
def arg_extreme(node: Node, net: SubnetBuilder) -> None:
    """ARGMAX or ARGMIN"""
    assert isinstance(node.op, ops.ArgExtreme)
    dims, axis = shape_of(node.inputs[0]), node.op.axis
    if len(dims) == 1:
        dims, axis = (1, *dims), 1  # A result cannot be a scalar.
    code = "ARGMAX" if isinstance(node.op, ops.ArgMax) else "ARGMIN"
    remaining = dims[:axis] + dims[axis + 1 :]
    net.define(node.output, code, [net.tensor(node.inputs[0], dims), axis], remaining)


@appends(ops.Cast)
def cast(node: Node, net: SubnetBuilder) -> None:
    """CAST, from float32, int32 or uint8 to float32 or int32"""
    (x,), wide = node.inputs, (DType.FLOAT32, DType.INT32)
    is_listed = x.dtype in (*wide, DType.UINT8) and node.output.dtype in wide
    require(is_listed, f"NNAPI does not cast {x.dtype} to {node.output.dtype}")
    net.define(node.output, "CAST", [net.tensor(x)])


@appends(ops.Quantize)
def quantize(node: Node, net: SubnetBuilder) -> None:
    """QUANTIZE, or an ADD of zero to change the scale"""
    x, y = net.tensor(node.inputs[0]), net.tensor(node.output)
    require(is_quantized(y) and quantization_of(node.output), "NNAPI quantizes to 8 bits only")
    if x.type is not y.type:
        net.define(node.output, "QUANTIZE", [x])
    else:
        _rescale(node, net, ops.Activation.NONE)


@appends(ops.Dequantize)
def dequantize(node: Node, net: SubnetBuilder) -> None:
    """DEQUANTIZE"""
    net.define(node.output, "DEQUANTIZE", [net.tensor(node.inputs[0])])

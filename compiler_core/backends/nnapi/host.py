"""Operators as calls of the bundle's plain C kernels."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import (
    SLICING,
    Shape,
    around,
    boxes,
    constant,
    fused_as,
    merge_broadcast,
    require,
    shape_of,
    size_of,
)
from compiler_core.backends.nnapi.program import HostCall, Kernel, StridedView
from compiler_core.decompositions.operands import aligned, quantization_of
from compiler_core.ir import DType, Node, Op, TensorType, Value

Calls = Iterator[HostCall]
Lowering = Callable[[Node], Calls]

MAX_HOST_RANK = 8
HOST_TYPES = (
    *(DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16),
    *(DType.INT32, DType.UINT32, DType.INT64, DType.FLOAT32, DType.FLOAT64),
)
LOWERINGS: dict[type[Op], Lowering] = {}

_ON_REALS = (
    *(ops.Atan2, ops.Ceil, ops.Cos, ops.Exp, ops.Floor, ops.Log),
    *(ops.Round, ops.Rsqrt, ops.Sin, ops.Sqrt),
)
_FUNCTIONS: dict[type[Op], str] = {
    op: op.__name__.upper()
    for op in (
        *_ON_REALS,
        *(ops.Abs, ops.Neg, ops.Sign, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow),
        *(ops.Maximum, ops.Minimum, ops.Equal, ops.Less, ops.Greater, ops.Select),
    )
} | {
    **dict.fromkeys((ops.Cast, ops.Relu, ops.Relu6, ops.ReluN1To1), "IDENTITY"),
    ops.Quantize: "QUANTIZE",
    ops.Dequantize: "DEQUANTIZE",
    ops.FloorDiv: "FLOOR_DIV",
    ops.FloorMod: "FLOOR_MOD",
    ops.NotEqual: "NOT_EQUAL",
    ops.LessEqual: "LESS_EQUAL",
    ops.GreaterEqual: "GREATER_EQUAL",
    ops.LogicalAnd: "MINIMUM",
    ops.LogicalOr: "MAXIMUM",
    ops.LogicalNot: "NOT",
}
_FOLDS: dict[type[Op], str] = {
    ops.Sum: "ADD",
    ops.ReduceProd: "MUL",
    ops.ReduceMax: "MAXIMUM",
    ops.ReduceMin: "MINIMUM",
    ops.ReduceAny: "MAXIMUM",
    ops.ReduceAll: "MINIMUM",
}


def host_calls(node: Node) -> list[HostCall]:
    """Raises Unsupported if the host cannot run the node."""
    require(all(y.type.is_static for y in node.outputs), "its shape depends on the data")
    require(type(node.op) in LOWERINGS, "the host has no kernel for it")
    for value in (*node.inputs, *node.outputs):
        require(value.dtype in HOST_TYPES, f"the host does not compute in {value.dtype}")
        require(value.encoded is None, "a constant is stored in a packed form")
        quantization = quantization_of(value)
        require(not (quantization and quantization.per_channel), "it is quantized per channel")
    calls = [replace(call, name=node.name) for call in LOWERINGS[type(node.op)](node)]
    rank = max((len(call.dims) for call in calls), default=0)
    require(rank <= MAX_HOST_RANK, f"the host walks at most {MAX_HOST_RANK} axes")
    return calls


def copy(x: Value, y: Value) -> HostCall:
    return HostCall(
        Kernel.COPY, (size_of(y),), (StridedView(x, (1,)),), (StridedView(y, (1,)),), name=y.name
    )


def _lowers(*roots: type[Op]) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(roots, function))
        return function

    return register


def _strides(shape: Sequence[int]) -> Shape:
    """Row-major; 0 on an axis of size 1, so that it broadcasts."""
    return tuple(0 if size == 1 else math.prod(shape[i + 1 :]) for i, size in enumerate(shape))


def _window(
    tensor: Value, shape: Shape, starts: Sequence[int], steps: Sequence[int] = ()
) -> StridedView:
    strides = _strides(shape)
    start = sum(index * stride for index, stride in zip(starts, strides, strict=True))
    steps = steps or [1] * len(shape)
    return StridedView(tensor, tuple(a * b for a, b in zip(strides, steps, strict=True)), start)


def _move(dims: Sequence[int], x: StridedView, y: StridedView | Value) -> HostCall:
    target = y if isinstance(y, StridedView) else StridedView(y, _strides(dims))
    same = quantization_of(x.tensor) == quantization_of(target.tensor)
    require(same, "the host does not change scales as it copies")
    return HostCall(Kernel.COPY, tuple(dims), (x,), (target,))


def _require_plain(node: Node) -> None:
    is_quantized = any(map(quantization_of, (*node.inputs, *node.outputs)))
    require(not is_quantized, "the host has no quantized arithmetic")


@_lowers(ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Identity)
def _reshape(node: Node) -> Calls:
    yield copy(node.inputs[0], node.output)


@_lowers(ops.Transpose)
def _transpose(node: Node) -> Calls:
    assert isinstance(node.op, ops.Transpose)
    strides = _strides(shape_of(node.inputs[0]))
    x = StridedView(node.inputs[0], tuple(strides[axis] for axis in node.op.perm))
    yield _move(shape_of(node.output), x, node.output)


@_lowers(*SLICING)
def _slices(node: Node) -> Calls:
    x = node.inputs[0]
    for box, y in zip(boxes(node), node.outputs, strict=True):
        source = _window(x, shape_of(x), [span.start for span in box], [span.step for span in box])
        yield _move([len(span) for span in box], source, y)


@_lowers(ops.Concat, ops.Pack)
def _concatenate(node: Node) -> Calls:
    assert isinstance(node.op, ops.Concat | ops.Pack)
    whole, offset = around(shape_of(node.output), node.op.axis), 0
    for part in node.inputs:
        length = 1 if isinstance(node.op, ops.Pack) else shape_of(part)[node.op.axis]
        dims = whole[0], length, whole[2]
        yield _move(
            dims, StridedView(part, _strides(dims)), _window(node.output, whole, (0, offset, 0))
        )
        offset += length


@_lowers(ops.Pad, ops.PadV2)
def _pad(node: Node) -> Calls:
    x, y, quantization = node.inputs[0], node.output, quantization_of(node.output)
    zero = np.array(quantization.zero_points[0] if quantization else 0, y.dtype.numpy)
    fill = node.inputs[2] if len(node.inputs) > 2 else Value(y.type.with_shape(()), data=zero)
    yield _move([size_of(y)], StridedView(fill, (0,)), y)
    starts = constant(node.inputs[1], "paddings").reshape(-1, 2)[:, 0].tolist()
    yield _move(shape_of(x), StridedView(x, _strides(shape_of(x))), _window(y, shape_of(y), starts))


@_lowers(ops.Tile, ops.BroadcastTo)
def _tile(node: Node) -> Calls:
    after = shape_of(node.output)
    before = aligned(shape_of(node.inputs[0]), len(after))
    # Each axis is two: the copies, and the elements of one.
    walk = [
        axis
        for total, size, stride in zip(after, before, _strides(before), strict=True)
        for axis in ((total // max(size, 1), 0), (size, stride))
        if axis[0] != 1
    ]
    x = StridedView(node.inputs[0], tuple(stride for _, stride in walk))
    yield _move([size for size, _ in walk], x, node.output)


@_lowers(*_FUNCTIONS)
def _map(node: Node) -> Calls:
    op = node.op
    if not isinstance(op, ops.Quantize | ops.Dequantize | ops.Cast):
        _require_plain(node)
    require(node.output.dtype.is_float or not isinstance(op, _ON_REALS), "it takes floats only")
    dims, *shapes = merge_broadcast(shape_of(node.output), [shape_of(x) for x in node.inputs])
    inputs = tuple(
        StridedView(x, _strides(shape)) for x, shape in zip(node.inputs, shapes, strict=True)
    )
    output = StridedView(node.output, _strides(dims))
    activation = op.activation if isinstance(op, ops.Arithmetic) else ops.Activation.NONE
    if isinstance(op, ops.Clamp):
        activation = fused_as(op)
    yield HostCall(Kernel.MAP, dims, inputs, (output,), _FUNCTIONS[type(op)], activation)


@_lowers(*_FOLDS)
def _reduce(node: Node) -> Calls:
    assert isinstance(node.op, ops.Reduce)
    _require_plain(node)
    x, shape = node.inputs[0], list(shape_of(node.inputs[0]))
    require(all(shape), "it reduces an empty tensor")
    if not node.op.axes:
        yield copy(x, node.output)
    for axis in node.op.axes:
        dims, shape[axis] = around(tuple(shape), axis), 1
        y = node.output if axis == node.op.axes[-1] else Value(TensorType(x.dtype, tuple(shape)))
        yield HostCall(
            Kernel.REDUCE, dims, (StridedView(x),), (StridedView(y),), _FOLDS[type(node.op)]
        )
        x = y


@_lowers(ops.Cumsum)
def _cumsum(node: Node) -> Calls:
    assert isinstance(node.op, ops.Cumsum)
    _require_plain(node)
    dims = around(shape_of(node.output), node.op.axis)
    starts, steps = ((0, dims[1] - 1, 0), (1, -1, 1)) if node.op.reverse else ((0, 0, 0), ())
    x, y = (_window(tensor, dims, starts, steps) for tensor in (node.inputs[0], node.output))
    yield HostCall(Kernel.SCAN, dims, (x,), (y,), "IDENTITY" if node.op.exclusive else "ADD")


@_lowers(ops.Gather, ops.GatherNd)
def _gather(node: Node) -> Calls:
    table, indices = node.inputs
    shape, picks = shape_of(table), shape_of(indices)
    if isinstance(node.op, ops.Gather):
        paired, first, last = node.op.batch_dims, node.op.axis, node.op.axis + 1
    else:
        paired, first, last, picks = 0, 0, picks[-1], picks[:-1]
    counts = shape[:paired], shape[paired:first], picks[paired:], shape[last:]
    dims = (*map(math.prod, counts), *shape[first:last])
    yield HostCall(
        Kernel.GATHER, dims, (StridedView(table), StridedView(indices)), (StridedView(node.output),)
    )


@_lowers(ops.ScatterNd)
def _scatter(node: Node) -> Calls:
    _require_plain(node)
    (indices, updates, _), shape = node.inputs, shape_of(node.output)
    *picks, depth = shape_of(indices)
    dims = (1, 1, math.prod(picks), math.prod(shape[depth:]), *shape[:depth])
    yield HostCall(
        Kernel.SCATTER,
        dims,
        (StridedView(updates), StridedView(indices)),
        (StridedView(node.output),),
    )


@_lowers(ops.TopK)
def _top_k(node: Node) -> Calls:
    *rows, length = shape_of(node.inputs[0])
    dims = math.prod(rows), length, shape_of(node.outputs[0])[-1]
    yield HostCall(
        Kernel.TOP_K, dims, (StridedView(node.inputs[0]),), tuple(map(StridedView, node.outputs))
    )


@_lowers(ops.ArgMax, ops.ArgMin)
def _arg_extreme(node: Node) -> Calls:
    assert isinstance(node.op, ops.ArgExtreme)
    dims = around(shape_of(node.inputs[0]), node.op.axis)
    wins = "GREATER" if isinstance(node.op, ops.ArgMax) else "LESS"
    yield HostCall(
        Kernel.REDUCE, dims, (StridedView(node.inputs[0]),), (StridedView(node.output),), wins
    )

"""Small graphs that put each operator through its ranks, types and attributes."""

from functools import partial

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Quantization
from compiler_core.ir.subgraphs import build_subgraph
from tests.helpers.nets import BATCH

RELU, SAME = ops.Activation.RELU, ops.Padding.SAME


def concrete(*families):
    leaves = (op for family in families for op in ops.concrete_ops(family))
    return [op for op in leaves if op.builtin]


def like(net, x, shape=None):
    return net.input(*(x.shape if shape is None else shape), dtype=x.dtype)


def positive(net, x):
    return net(ops.Add(), net(ops.Mul(), x, x), net.like(x, 1))


def unary(op, net, x):
    return net(op, positive(net, x) if isinstance(op, ops.Log | ops.Sqrt | ops.Rsqrt) else x)


def binary(op, second_shape, net, x):
    y = like(net, x, second_shape(x.shape))
    if isinstance(op, ops.Div | ops.FloorDiv | ops.FloorMod | ops.Pow | ops.RightShift):
        y = positive(net, y)
    return net(op, x, y)


def every_other(shape):
    return [1 if axis % 2 else size for axis, size in enumerate(shape)]


def margins(net, x):
    return net.ints([[axis % 2, 1] for axis in range(x.rank)])


def bounds(net, x, *numbers):
    return [net.ints([number] * x.rank) for number in numbers]


def mask(net, shape):
    return net.input(*shape, dtype=DType.BOOL)


def parts(net, op, *inputs):
    return net.node(op, inputs).outputs


def branch(net, x):
    first = build_subgraph(net, "then", [x.type], lambda b, y: [b(ops.Add(), y, y)])
    second = build_subgraph(net, "else", [x.type], lambda b, y: [b(ops.Mul(), y, y)])
    return net(ops.If(first, second), mask(net, [1]), x)


def loop(net, x):
    def step(b, count, y):
        return [b(ops.Add(), count, b.ints(1)), b(ops.Concat(0), y, y)]

    types = [net.ints(0).type, x.type.with_shape((BATCH, *x.shape[1:]))]
    condition = build_subgraph(net, "test", types, lambda b, i, y: [b(ops.Less(), i, b.ints(2))])
    body = build_subgraph(net, "body", types, step)
    return parts(net, ops.While(condition, body), net.ints(0), x)[1]


_WITH_ATTRIBUTES = (ops.Cast, ops.Quantize, ops.Dequantize, ops.LeakyRelu)
_UNARY = [op() for op in concrete(ops.Unary, ops.AlongLastAxis) if op not in _WITH_ATTRIBUTES]
_BROADCASTS = {"alike": list, "broadcast": every_other, "scalar": lambda shape: []}
_CASTS = (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL, DType.INT8, DType.INT16)

# Each takes a net and an input of any rank and type.
OF_ANY_TENSOR = {
    **{op.name: partial(unary, op) for op in [*_UNARY, ops.LeakyRelu(0.2)]},
    **{
        f"{op.__name__} {label}": partial(binary, op(), shape)
        for op in concrete(ops.Binary)
        for label, shape in _BROADCASTS.items()
    },
    **{
        f"{op.__name__} with relu": partial(binary, op(RELU), every_other)
        for op in concrete(ops.Arithmetic)
    },
    **{f"Cast to {to}": partial(unary, ops.Cast(to)) for to in _CASTS},
    **{f"{op.__name__} last": partial(unary, op((-1,))) for op in concrete(ops.Reduce)},
    **{f"{op.__name__} inner": partial(unary, op((1, 2), True)) for op in concrete(ops.Reduce)},
    **{
        f"{op.__name__} {axis}": partial(unary, op(axis))
        for op in (ops.ArgMax, ops.ArgMin, ops.Cumsum, ops.ExpandDims)
        for axis in (0, -1)
    },
    "Prelu": lambda n, x: n(ops.Prelu(), x, n.weights(x.shape[-1])),
    "Prelu alike": lambda n, x: n(ops.Prelu(), x, n.weights(*x.shape)),
    "Select": lambda n, x: n(ops.Select(), mask(n, x.shape), x, like(n, x)),
    "Select broadcast": lambda n, x: n(
        ops.Select(), mask(n, every_other(x.shape)), x, like(n, x, [])
    ),
    "Concat": lambda n, x: n(ops.Concat(-1), x, like(n, x)),
    "Pack": lambda n, x: n(ops.Pack(1), x, like(n, x)),
    "Unpack": lambda n, x: parts(n, ops.Unpack(0, x.shape[0]), x),
    "Split": lambda n, x: parts(n, ops.Split(-1, 2), x),
    "Split, a part unused": lambda n, x: parts(n, ops.Split(-1, 2), x)[1],
    "SplitV": lambda n, x: parts(n, ops.SplitV(-1, 2), x, n.ints([1, 3])),
    "Pad": lambda n, x: n(ops.Pad(), x, margins(n, x)),
    "PadV2": lambda n, x: n(ops.PadV2(), x, margins(n, x), n.like(x, 1)),
    "MirrorPad": lambda n, x: n(ops.MirrorPad(ops.Mirror.REFLECT), x, margins(n, x)),
    "TopK": lambda n, x: parts(n, ops.TopK(), x, n.ints(2))[0],
    "Where": lambda n, x: n(ops.Where(), x),
    "Shape": lambda n, x: n(ops.Shape(), x),
    "Reshape": lambda n, x: n(ops.Reshape(), x, n.ints([-1, 2])),
    "Squeeze": lambda n, x: n(ops.Squeeze((0,)), like(n, x, [1, *x.shape])),
    "Transpose": lambda n, x: n(ops.Transpose(tuple(reversed(range(x.rank)))), x),
    "BroadcastTo": lambda n, x: n(ops.BroadcastTo(), x, n.ints([2, *x.shape])),
    "Tile": lambda n, x: n(ops.Tile(), x, *bounds(n, x, 2)),
    "Fill": lambda n, x: n(ops.Fill(), n.ints(x.shape), like(n, x, [])),
    "OneHot": lambda n, x: n(ops.OneHot(-1), x, n.ints(3), n.scalar(1), n.scalar(0)),
    "Slice": lambda n, x: n(ops.Slice(), x, *bounds(n, x, 1, -1)),
    "StridedSlice": lambda n, x: n(ops.StridedSlice(), x, *bounds(n, x, 0, 4, 2)),
    "StridedSlice back": lambda n, x: n(ops.StridedSlice(1, 1), x, *bounds(n, x, -1, 0, -1)),
    "StridedSlice shrink": lambda n, x: n(ops.StridedSlice(0, 0, 1), x, *bounds(n, x, 1, 2, 1)),
    "Gather": lambda n, x: n(ops.Gather(-1), x, n.ints([3, 0])),
    "Gather scalar": lambda n, x: n(ops.Gather(0), x, np.array(1, np.int64)),
    "Gather batched": lambda n, x: n(ops.Gather(1, 1), x, n.ints([[1], [0]])),
    "GatherNd": lambda n, x: n(ops.GatherNd(), x, n.ints([[1], [0]])),
    "ScatterNd": lambda n, x: n(ops.ScatterNd(), n.ints([[1], [0]]), x, n.ints(x.shape)),
    "Reverse": lambda n, x: n(ops.Reverse((-1,)), x),
    "ReverseSequence": lambda n, x: n(ops.ReverseSequence(1), x, n.ints([2, 1])),
    "DynamicUpdateSlice": lambda n, x: n(
        ops.DynamicUpdateSlice(), x, like(n, x, every_other(x.shape)), *bounds(n, x, 1)
    ),
    **{
        op.__name__: lambda n, x, op=op: n(op(), x, n.ints([1, 0]), n.ints(2))
        for op in concrete(ops.UnsortedSegment)
    },
    "BatchMatMul": lambda n, x: n(ops.BatchMatMul(adj_y=True), x, like(n, x)),
    "BatchMatMul adj_x": lambda n, x: n(ops.BatchMatMul(adj_x=True), x, like(n, x)),
    "BatchMatMul weights": lambda n, x: n(ops.BatchMatMul(), x, n.like(x, n.weights(4, 3).data)),
    "FullyConnected": lambda n, x: n(ops.FullyConnected(keep_num_dims=True), x, n.weights(3, 4)),
    "Rfft2D": lambda n, x: n(ops.ComplexAbs(), n(ops.Rfft2D(), x, n.ints([2, 4]))),
    "If": branch,
    "While": loop,
}

_PAIR, _NO_MARGINS = np.int32([2, 2]), np.int32([[0, 0], [0, 0]])
_RESIZES = {"plain": (), "corners": (True, False), "centers": (False, True)}

# Each takes a net and an input of rank 4.
OF_AN_IMAGE = {
    **{
        op.__name__: partial(unary, op(window=(2, 2), stride=(2, 2), padding=SAME))
        for op in concrete(ops.Pool2D)
    },
    **{
        f"{op.__name__} {label}": lambda n, x, op=op, flags=flags: n(op(*flags), x, n.ints([5, 7]))
        for op in concrete(ops.Resize)
        for label, flags in _RESIZES.items()
    },
    "DepthToSpace": partial(unary, ops.DepthToSpace(2)),
    "SpaceToDepth": lambda n, x: n(ops.SpaceToDepth(2), like(n, x, [1, 4, 4, 3])),
    "SpaceToBatchND": lambda n, x: n(ops.SpaceToBatchND(), x, _PAIR, n.ints([[1, 0], [1, 1]])),
    "BatchToSpaceND": lambda n, x: n(
        ops.BatchToSpaceND(), like(n, x, [4, 2, 2, 3]), _PAIR, _NO_MARGINS
    ),
    "LocalResponseNormalization": partial(unary, ops.LocalResponseNormalization(1, 1, 0.5, 0.5)),
    "Range": lambda n, x: n(ops.Range(), like(n, x, []), n.like(x, 9), n.like(x, 2)),
}


def uneven(net, *shape, axis=0):
    """Weights whose channels differ in size, so that one scale cannot stand in for the others."""
    sizes = np.float32(np.geomspace(0.1, 0.4, shape[axis]))
    return np.moveaxis(np.moveaxis(net.weights(*shape).data, axis, -1) * sizes, -1, axis).copy()


def dense(net, *shape, bias=True, **attributes):
    x, biases = net.input(*shape, 48), [net.weights(32)] if bias else []
    return net(ops.FullyConnected(**attributes), x, uneven(net, 32, 48), *biases)


def convolution(net, size=3, depth=16, **attributes):
    x, weights = net.input(BATCH, 7, 7, 16), uneven(net, 64, size, size, depth)
    return net(ops.Conv2D(**attributes), x, weights, net.weights(64))


def depthwise(net, depth=128, **attributes):
    x, weights = net.input(BATCH, 7, 7, depth), uneven(net, 1, 3, 3, 128, axis=3)
    return net(ops.DepthwiseConv2D(**attributes), x, weights, net.weights(128))


def transposed(net, bias=True, **attributes):
    x, weights = net.input(1, 3, 3, 16), uneven(net, 16, 2, 2, 16)
    operands = [net.ints([1, 6, 6, 16]), *([net.weights(16)] if bias else [])]
    return net(ops.TransposeConv(stride=(2, 2), **attributes), x, weights, *operands)


def lookup(net):
    rows = net(ops.ArgMax(1, DType.INT32), net.input(BATCH, 40))
    return net(ops.Gather(0), uneven(net, 40, 32), rows)


# Each takes a net, and has weights enough for every mode of quantization.
LAYERS = {
    "dense": lambda n: dense(n, BATCH),
    "dense, fixed batch": lambda n: dense(n, 2, activation=RELU),
    "dense without bias": lambda n: dense(n, BATCH, bias=False),
    "dense without bias, fixed batch": lambda n: dense(n, 2, bias=False),
    "dense on sequences": lambda n: dense(n, BATCH, 5, keep_num_dims=True),
    "convolution": lambda n: convolution(n, padding=SAME, stride=(2, 2), activation=RELU),
    "convolution, pointwise": lambda n: convolution(n, size=1),
    "convolution, dilated": lambda n: convolution(n, dilation=(2, 2)),
    "convolution, grouped": lambda n: convolution(n, depth=8),
    "depthwise": lambda n: depthwise(n, padding=SAME),
    "depthwise, multiplied": lambda n: depthwise(n, depth=64),
    "depthwise, dilated": lambda n: depthwise(n, dilation=(2, 2)),
    "transposed": transposed,
    "transposed without bias": lambda n: transposed(n, bias=False),
    "transposed with relu": lambda n: transposed(n, activation=RELU),
    "volume": lambda n: n(ops.Conv3D(), n.input(1, 3, 3, 3, 8), uneven(n, 2, 2, 2, 8, 16)),
    "product": lambda n: n(ops.BatchMatMul(), n.input(2, 3, 32), uneven(n, 2, 32, 32)),
    "offset": lambda n: n(ops.Add(), n.input(BATCH, 40, 32), uneven(n, 40, 32)),
    "lookup": lookup,
}

_STORED = {
    DType.INT8: Quantization((0.04,), (3,)),
    DType.UINT8: Quantization((0.04,), (131,)),
    DType.INT16: Quantization((0.04 / 128,), (0,)),
}


def converted(dtypes, net):
    x = net(ops.Mul(), net(ops.Round(), net.input(BATCH, 8)), net.scalar(0.4))  # Whole steps.
    for dtype in dtypes:
        x = net(ops.Quantize(dtype), x, quantization=_STORED[dtype])
    return net(ops.Dequantize(), x)


def with_powers_of_two(op, net):
    first, second, result = (Quantization((2.0**-bits,), (0,)) for bits in (12, 11, 10))
    a, b = (net(ops.Quantize(DType.INT16), net.input(8), quantization=q) for q in (first, second))
    return net(ops.Dequantize(), net(op(pot_scale_int16=False), a, b, quantization=result))


# Each takes a net.
CONVERSIONS = {f"{a} to {b}": partial(converted, (a, b)) for a in _STORED for b in _STORED}
CONVERSIONS |= {
    f"{op.__name__} with scales that are powers of 2": partial(with_powers_of_two, op)
    for op in (ops.Add, ops.Sub)
}

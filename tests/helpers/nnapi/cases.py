"""Small graphs for the NNAPI back end, by name. Each builds on a Net and returns its outputs."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Quantization
from compiler_core.ops import Activation, Padding

SAME, RELU6 = Padding.SAME, Activation.RELU6
I32, I64, BOOL = DType.INT32, DType.INT64, DType.BOOL
IMAGE = (2, 7, 6, 4)
SIX_AXES = (2, 3, 2, 4, 2, 3)


def on(op, *shapes, dtype=DType.FLOAT32):
    """Tuples become inputs, lists int32 constants, and arrays other constants."""

    def operand(net, given):
        if isinstance(given, tuple):
            return net.input(*given, dtype=dtype)
        return net.ints(given) if isinstance(given, list) else given

    return lambda net: list(net.node(op, [operand(net, given) for given in shapes]).outputs)


def w(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def positive(op, *rest, shape=(3, 5)):
    """For roots and logarithms, and for sums that must not cancel to almost nothing."""

    def build(net):
        x = net(ops.Add(), net(ops.Abs(), net.input(*shape)), net.scalar(0.5))
        return [net(op, x, *rest)]

    return build


def mask(net, *shape):
    return net(ops.Greater(), net.input(*shape), net.scalar(0))


def indices(net, size, *shape, dtype=I32):
    return net(ops.FloorMod(), net.input(*shape, dtype=dtype), np.array(size, dtype.numpy))


# Wholly on NNAPI from API level 29.
ON_NNAPI = {
    "conv": on(
        ops.Conv2D(stride=(2, 1), padding=SAME, activation=RELU6), IMAGE, w(5, 3, 2, 4), w(5)
    ),
    "conv without bias": on(ops.Conv2D(), IMAGE, w(5, 2, 3, 4)),
    "conv, computed weights": on(ops.Conv2D(), IMAGE, (5, 2, 3, 4), (5,)),
    "dilated conv": on(ops.Conv2D(dilation=(2, 3), padding=SAME), IMAGE, w(3, 3, 2, 4), w(3)),
    "depthwise": on(ops.DepthwiseConv2D(stride=(1, 2), padding=SAME), IMAGE, w(1, 3, 2, 8), w(8)),
    "dilated depthwise": on(ops.DepthwiseConv2D(dilation=(2, 1)), IMAGE, w(1, 3, 2, 4), w(4)),
    "grouped": on(ops.Conv2D(stride=(2, 1), padding=SAME), IMAGE, w(6, 3, 3, 2), w(6)),
    "dilated grouped": on(ops.Conv2D(dilation=(2, 1), padding=SAME), IMAGE, w(6, 3, 2, 2), w(6)),
    "transposed": on(ops.TransposeConv(stride=(2, 3)), IMAGE, w(3, 3, 4, 4), [2, 15, 19, 3], w(3)),
    "transposed, same": on(
        ops.TransposeConv(stride=(2, 2), padding=SAME), IMAGE, w(3, 5, 4, 4), [2, 13, 12, 3]
    ),
    "transposed, past the kernel": on(
        ops.TransposeConv(stride=(3, 3), padding=SAME), IMAGE, w(3, 2, 1, 4), [2, 21, 17, 3], w(3)
    ),
    "transposed, with spare rows": on(
        ops.TransposeConv(stride=(2, 2)), IMAGE, w(3, 3, 3, 4), [2, 16, 14, 3], w(3)
    ),
    "conv3d": on(
        ops.Conv3D(stride=(2, 1, 2), padding=SAME, activation=RELU6),
        *((2, 6, 4, 5, 2), w(3, 2, 3, 2, 3), w(3)),
    ),
    "dense": on(ops.FullyConnected(activation=Activation.RELU), (3, 5), w(4, 5), w(4)),
    "dense on a vector": on(ops.FullyConnected(), (5,), w(4, 5)),
    "dense on rows": on(ops.FullyConnected(keep_num_dims=True), (2, 3, 5), w(4, 5), w(4)),
    "matmul by weights": on(ops.BatchMatMul(), (2, 3, 5), w(5, 4)),
    "matmul, broadcast": on(ops.BatchMatMul(adj_x=True), (2, 1, 5, 3), (3, 5, 4)),
    "matmul, many": on(ops.BatchMatMul(adj_y=True), (9, 8, 2, 3), (9, 8, 4, 3)),
    "max pool": on(ops.MaxPool2D(window=(3, 2), stride=(2, 1), padding=SAME), IMAGE),
    "average pool": on(ops.AveragePool2D(window=(2, 5), stride=(1, 2), padding=SAME), IMAGE),
    "lrn": on(ops.LocalResponseNormalization(1, 2.0, 0.3, 0.75), IMAGE),
    **{
        f"{kind.__name__} {flags}": on(kind(*flags), IMAGE, [11, 4])
        for kind in (ops.ResizeBilinear, ops.ResizeNearestNeighbor)
        for flags in ((False, False), (True, False), (False, True))
    },
    **{
        op.name: on(op, (3, 5))
        for op in (
            *(ops.Relu(), ops.Relu6(), ops.ReluN1To1(), ops.Relu0To1(), ops.LeakyRelu(-0.3)),
            *(ops.Elu(), ops.Gelu(), ops.HardSwish(), ops.Logistic(), ops.Tanh(), ops.Softmax(0.7)),
            *(ops.LogSoftmax(), ops.L2Normalization(), ops.Abs(), ops.Neg(), ops.Exp(), ops.Sin()),
            *(ops.Cos(), ops.Square(), ops.Erf(), ops.Erfc(), ops.Floor(), ops.Ceil()),
        )
    },
    "approximate gelu": on(ops.Gelu(approximate=True), (3, 5)),
    **{op.name: positive(op) for op in (ops.Log(), ops.Sqrt(), ops.Rsqrt())},
    "pow": positive(ops.Pow(), w(5)),
    **{
        op.name: on(op, (2, 1, 5), (3, 1))
        for op in (
            *(ops.Add(RELU6), ops.Sub(Activation.RELU_N1_TO_1), ops.Mul(), ops.Div()),
            *(ops.FloorDiv(), ops.Maximum(), ops.Minimum(), ops.SquaredDifference()),
        )
    },
    "prelu": on(ops.Prelu(), IMAGE, w(4)),
    "leaky scalar": on(ops.LeakyRelu(0.1), ()),
    "scalars": on(ops.Mul(), (), ()),
    **{
        op.name: on(op, (6, 5), (5,), dtype=I32)
        for op in (
            *(ops.Equal(), ops.NotEqual(), ops.Less(), ops.LessEqual()),
            *(ops.Greater(), ops.GreaterEqual()),
        )
    },
    "logic": lambda n: [
        n(ops.LogicalOr(), n(ops.LogicalAnd(), mask(n, 4, 5), mask(n, 5)), mask(n, 4, 1)),
        n(ops.ReduceAny((1,)), n(ops.LogicalNot(), mask(n, 9, 2))),
        n(ops.ReduceAll((0,), True), mask(n, 2, 9)),
    ],
    "select": lambda n: [n(ops.Select(), mask(n, 4, 1), n.input(5), n.scalar(2))],
    "casts": lambda n: [
        n(ops.Cast(I32), n.input(7)),
        n(ops.Cast(DType.FLOAT32), n.input(7, dtype=DType.UINT8)),
        n(ops.Cast(DType.FLOAT32), mask(n, 7)),
    ],
    "one hot": lambda n: [
        n(ops.OneHot(1), n.input(3, 2, dtype=I32), n.ints(3), n.scalar(2), n.scalar(-1))
    ],
    **{
        f"{kind.__name__} {axes}": positive(kind(axes, keeps), shape=(3, 1, 4, 2))
        for kind in (ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin, ops.ReduceProd)
        for axes, keeps in (((0, 3), False), ((2,), True), ((0, 1, 2, 3), False))
    },
    "argmax of a vector": on(ops.ArgMax(0, I32), (9,)),
    "argmin": on(ops.ArgMin(1, I32), IMAGE),
    "int64 narrowed": lambda n: [
        n(ops.Gather(1), n.input(2, 6), n(ops.ArgMax(1), n.input(3, 6))),
        n(ops.Equal(), n(ops.ArgMin(0), n.input(2, 9)), np.array(1, np.int64)),
    ],
    "reshape": on(ops.Reshape(), IMAGE, [14, -1]),
    "squeeze": on(ops.Squeeze((1,)), (3, 1, 2)),
    "transpose": on(ops.Transpose((2, 0, 3, 1)), IMAGE),
    "concat": on(ops.Concat(-1), (2, 3), w(2, 1), (2, 4)),
    "pack": on(ops.Pack(1), (2, 3), (2, 3)),
    "split": on(ops.Split(2, 3), IMAGE),
    "uneven split": on(ops.SplitV(1, 3), IMAGE, [1, -1, 2]),
    "unpack": on(ops.Unpack(1, 3), (2, 3, 4)),
    "slice": on(ops.Slice(), IMAGE, [1, 2, 0, 1], [1, -1, 5, 2]),
    "strided slice": on(
        ops.StridedSlice(begin_mask=4, end_mask=2, shrink_axis_mask=1),
        *(IMAGE, [-1, 5, 0, 3], [0, 0, 9, 0], [1, -2, 3, -1]),
    ),
    "reverse": on(ops.Reverse((1, 3)), IMAGE),
    "pad": on(ops.Pad(), IMAGE, [[0, 0], [1, 2], [0, 3], [1, 0]]),
    "pad with a value": on(ops.PadV2(), (2, 3), [[1, 0], [2, 1]], np.array(-np.inf, np.float32)),
    "mirror": on(ops.MirrorPad(ops.Mirror.REFLECT), (4, 3), [[2, 1], [0, 2]]),
    "symmetric mirror": on(ops.MirrorPad(ops.Mirror.SYMMETRIC), (4, 3), [[2, 1], [3, 0]]),
    "tile": on(ops.Tile(), (2, 1, 3), [2, 3, 2]),
    "broadcast": on(ops.BroadcastTo(), (3, 1), [2, 3, 4]),
    "fill": lambda n: [n(ops.Fill(), n.ints([2, 3]), n.input())],
    "gather": on(ops.Gather(1), IMAGE, [[6, 0], [2, 2]]),
    "gather one": lambda n: [n(ops.Gather(2), n.input(*IMAGE), n.ints(4))],
    "gather rows": on(ops.GatherNd(), (5, 3), [[[4], [0]], [[1], [1]]]),
    "depth to space": on(ops.DepthToSpace(2), (1, 2, 3, 8)),
    "space to depth": on(ops.SpaceToDepth(2), (1, 4, 6, 3)),
    "space to batch": on(ops.SpaceToBatchND(), IMAGE, [2, 3], [[1, 0], [2, 1]]),
    "batch to space": on(ops.BatchToSpaceND(), (12, 2, 3, 2), [2, 3], [[1, 0], [2, 1]]),
    "batch to a line": on(ops.BatchToSpaceND(), (4, 3, 2), [2], [[0, 0]]),
    "rank 6 arithmetic": on(ops.Sub(), SIX_AXES, (2, 4, 1, 1)),
    "rank 6 transpose": on(ops.Transpose((5, 3, 1, 4, 2, 0)), SIX_AXES),
    "rank 6 concat": on(ops.Concat(3), SIX_AXES, SIX_AXES),
    "rank 6 mean": on(ops.Mean((1, 2, 5)), SIX_AXES),
    "rank 6 softmax": on(ops.Softmax(), SIX_AXES),
    "rank 5 slice": on(ops.Slice(), SIX_AXES[1:], [1, 0, 1, 0, 0], [2, 2, 2, 2, 1]),
    "rank 5 pad": on(ops.Pad(), SIX_AXES[1:], [[1, 0], [0, 0], [0, 2], [0, 0], [1, 1]]),
}

# At least partly on the host, at any level.
ON_THE_HOST = {
    "round": on(ops.Round(), (9,)),
    "sign": on(ops.Sign(), (9,)),
    "float modulo": on(ops.FloorMod(), (4, 5), (5,)),
    **{
        f"integer {op.name}": on(op, (6, 5), np.int32([3, -3, 2, -1, 5]), dtype=I32)
        for op in (ops.Div(), ops.FloorDiv(), ops.FloorMod(), ops.Add(RELU6))
    },
    "integer power": on(ops.Pow(), (6, 3), np.int32([0, 2, 5]), dtype=I32),
    "int64 past float64": on(ops.Add(), (7,), np.array(2**60 + 1), dtype=I64),
    "int64 product": on(ops.Mul(), (7,), (7,), dtype=I64),
    "integer reductions": lambda n: [
        n(kind((0, 2)), n.input(2, 5, 3, dtype=I32))
        for kind in (ops.Sum, ops.Mean, ops.ReduceProd, ops.ReduceMax)
    ],
    "integer moves": lambda n: [
        n(ops.Reshape(), n.input(2, 3, dtype=I32), n.ints([3, 2])),
        n(ops.Transpose((2, 0, 1)), n.input(2, 3, 4, dtype=I64)),
        n(ops.Pack(1), n.input(2, 3, dtype=I32), n.input(2, 3, dtype=I32)),
        n(ops.Pad(), n.input(2, 3, dtype=I32), n.ints([[1, 0], [2, 1]])),
        n(ops.Tile(), n.input(2, 3, dtype=I64), n.ints([2, 2])),
    ],
    "narrowing casts": lambda n: [n(ops.Cast(to), n.input(9)) for to in (BOOL, DType.INT16, I64)],
    "argmax as int64": on(ops.ArgMax(1), (3, 6)),
    **{
        f"cumsum {flags}": on(ops.Cumsum(1, *flags), (2, 5, 3))
        for flags in ((False, False), (True, False), (True, True))
    },
    "top k with ties": lambda n: list(
        n.node(ops.TopK(), [n(ops.Floor(), n.input(3, 12)), n.ints(5)]).outputs
    ),
    "gather in batches": lambda n: [n(ops.Gather(2, 1), n.input(2, 3, 5, 2), indices(n, 5, 2, 4))],
    "gather by int64": lambda n: [n(ops.Gather(), n.input(5, 2), indices(n, 5, 4, dtype=I64))],
    "gather by coordinates": on(ops.GatherNd(), (4, 3, 2), [[3, 0], [1, 2]]),
    "scatter": on(ops.ScatterNd(), [[3, 0], [1, 2], [3, 0]], (3, 2), [4, 3, 2]),
    "reverse sequence": on(ops.ReverseSequence(0, 2), (5, 2, 3), [4, 0, 5]),
    "atan2": on(ops.Atan2(), (9,), (9,)),
    "moving window": lambda n: [n(ops.Slice(), n.input(6, 5), indices(n, 3, 2), n.ints([3, 2]))],
    "rank 5 argmax": on(ops.ArgMax(2, I32), SIX_AXES[1:]),
    "rank 6 broadcast": on(ops.Mul(), SIX_AXES, (2, 1, 2, 1, 2, 1)),
}


class Quantized:
    """Builds in uint8 or int8. Zero points are given as for uint8."""

    def __init__(self, net, dtype):
        self.net, self.dtype = net, dtype
        self.shift = -128 if dtype is DType.INT8 else 0

    def form(self, scale, zero_point=120):
        return Quantization((float(np.float32(scale)),), (zero_point + self.shift,))

    def input(self, *shape, scale=0.05, zero_point=120):
        return self.net.input(*shape, dtype=self.dtype, quantization=self.form(scale, zero_point))

    def __call__(self, op, *inputs, scale=None, zero_point=110):
        return self.net(op, *inputs, quantization=scale and self.form(scale, zero_point))

    def layer(self, op, x, *shape, extra=(), per_channel=True):
        depth, random = shape[op.channel_axis], self.net.random
        scales = np.float32([0.004])
        if self.shift and per_channel:
            scales = random.uniform(0.002, 0.006, depth).astype(np.float32)
        zeros = (0,) * len(scales)
        form = Quantization(
            tuple(scales.tolist()), zeros if self.shift else (131,), op.channel_axis
        )
        elements = random.integers(1, 256, shape) + self.shift
        weights = self.net.constant(elements.astype(self.dtype.numpy), form)
        products = tuple((scales * np.float32(x.type.quantization.scales[0])).tolist())
        bias = random.integers(-3000, 3000, depth).astype(np.int32)
        bias = self.net.constant(bias, Quantization(products, zeros))
        return self(op, x, weights, *extra, bias, scale=0.06)


QUANTIZED = {
    "conv": lambda q: q.layer(
        ops.Conv2D(padding=SAME, activation=RELU6), q.input(*IMAGE), 5, 3, 3, 4
    ),
    "depthwise": lambda q: q.layer(ops.DepthwiseConv2D(stride=(2, 1)), q.input(*IMAGE), 1, 3, 3, 8),
    "grouped": lambda q: q.layer(ops.Conv2D(), q.input(*IMAGE), 6, 3, 3, 2),
    "transposed": lambda q: q.layer(
        ops.TransposeConv(stride=(2, 2)),
        *(q.input(*IMAGE), 3, 3, 3, 4),
        extra=[q.net.ints([2, 16, 13, 3])],
    ),
    "dense": lambda q: q.layer(ops.FullyConnected(), q.input(3, 20), 6, 20, per_channel=False),
    "dense per channel": lambda q: q.layer(ops.FullyConnected(), q.input(3, 20), 6, 20),
    "add": lambda q: q(ops.Add(), q.input(9, 5), q.input(5, scale=0.02), scale=0.07),
    "sub": lambda q: q(ops.Sub(), q.input(9, 5), q.input(5, scale=0.02), scale=0.07),
    "mul": lambda q: q(ops.Mul(), q.input(9, 5), q.input(9, 5), scale=0.2),
    "mul to a fine scale": lambda q: q(ops.Mul(), q.input(99), q.input(99), scale=0.002),
    "relu to a new scale": lambda q: q(ops.Relu(), q.input(99), scale=0.02, zero_point=0),
    "relu6 to a new scale": lambda q: q(ops.Relu6(), q.input(99), scale=0.021, zero_point=0),
    "leaky relu": lambda q: q(ops.LeakyRelu(0.2), q.input(99), scale=0.04, zero_point=40),
    "hard swish": lambda q: q(ops.HardSwish(), q.input(99), scale=0.03, zero_point=15),
    "gelu": lambda q: q(ops.Gelu(), q.input(99), scale=0.03, zero_point=9),
    "logistic": lambda q: q(ops.Logistic(), q.input(99), scale=1 / 256, zero_point=0),
    "tanh": lambda q: q(ops.Tanh(), q.input(99), scale=1 / 128, zero_point=128),
    "tanh to another scale": lambda q: q(ops.Tanh(), q.input(99), scale=1 / 100),
    "softmax": lambda q: q(ops.Softmax(), q.input(9, 5), scale=1 / 256, zero_point=0),
    "max pool": lambda q: q(ops.MaxPool2D(window=(2, 3), padding=SAME), q.input(*IMAGE)),
    "average pool": lambda q: q(ops.AveragePool2D(window=(3, 2), padding=SAME), q.input(*IMAGE)),
    "wide average pool": lambda q: q(ops.AveragePool2D(window=(17, 16)), q.input(1, 18, 16, 3)),
    "mean": lambda q: q(ops.Mean((1,)), q.input(*IMAGE)),
    "mean to a new scale": lambda q: q(ops.Mean((1, 2)), q.input(*IMAGE), scale=0.008),
    "sum": lambda q: q(ops.Sum((3,)), q.input(*IMAGE), scale=0.15),
    "pad": lambda q: q(ops.Pad(), q.input(3, 4), q.net.ints([[1, 0], [0, 2]])),
    "bilinear": lambda q: q(ops.ResizeBilinear(False, True), q.input(*IMAGE), q.net.ints([9, 8])),
    "requantize": lambda q: q(ops.Quantize(q.dtype), q.input(99), scale=0.03),
    "through float": lambda q: q(
        ops.Quantize(q.dtype), q(ops.Sin(), q(ops.Dequantize(), q.input(99))), scale=0.01
    ),
}

"""Seeded graphs in the IR, of small tensors with one to five axes."""

import math

import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, ShapeError
from tests.helpers.nets import Net

_SIZES = [1, 1, 2, 3, 4, 5, 8]
_MOST_ELEMENTS = 3000


class RandomGraph(Net):
    def __init__(self, seed, steps):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.values = [self.input(*self.shape()) for _ in range(2)]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        while len(self.graph) < steps:
            x = self.values[-1] if self.chance(0.7) else self.pick(self.values)
            try:
                y = self.pick(makers)(x)
            except ShapeError:
                y = None
            if y is not None and 0 < math.prod(y.shape) < _MOST_ELEMENTS:
                self.values.append(y)
            for node in reversed(self.graph.ordered()):
                if node.is_unused and node.outputs[0] not in self.values:
                    self.graph.remove_node(node)
        self.results = [y for y in self.values[2:] if not y.uses or self.chance(0.15)]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, share):
        return self.random.random() < share

    def shape(self):
        return [self.pick(_SIZES) for _ in range(self.pick([1, 2, 2, 3, 3, 4, 4, 4, 5]))]

    def axis(self, x):
        return int(self.random.integers(x.rank)) if x.rank else 0

    def tensor(self, shape):
        """A constant, an earlier result or a new input."""
        earlier = [y for y in self.values if y.shape == tuple(shape)]
        if earlier and self.chance(0.5):
            return self.pick(earlier)
        return self.weights(*shape) if self.chance(0.6) else self.input(*shape)

    def partner(self, x):
        """Something that broadcasts with x, and may be larger."""
        sizes = [self.pick([1, size, size if size > 1 else 3]) for size in (1, *x.shape)]
        return self.tensor(sizes[self.pick([0, 1, 1, 1, *range(1, x.rank + 2)]) :][-5:])

    def image(self, x):
        sizes = (1, 1, 1, 1, *x.shape)[-3:]
        return x if x.rank == 4 else self(ops.Reshape(), x, self.ints([-1, *sizes]))

    def indices(self, bound, *shape):
        if self.chance(0.5):
            return self.constant(self.random.integers(0, bound, shape).astype(np.int32))
        return self(ops.FloorMod(), self.input(*shape, dtype=DType.INT32), bound)

    def make_unary(self, x):
        kinds = [ops.Tanh, ops.Abs, ops.Neg, ops.Relu, ops.Relu0To1, ops.Logistic, ops.HardSwish]
        return self(self.pick(kinds)(), x)

    def make_binary(self, x):
        kind = self.pick([ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.SquaredDifference])
        return self(kind(), *[x, self.partner(x)][:: self.pick([1, -1])])

    def make_scaling(self, x):
        shape = self.pick([(), x.shape[-1:], (3,)])
        return self(self.pick([ops.Add, ops.Mul])(), x, self.weights(*shape))

    def make_selection(self, x):
        condition = self(ops.Less(), self.input(*self.partner(x).shape), self.weights())
        return self(ops.Select(), condition, *[x, self.partner(x)][:: self.pick([1, -1])])

    def make_reduction(self, x):
        kind = self.pick([ops.Sum, ops.Mean, ops.ReduceMax])
        return self(kind((self.axis(x), self.axis(x)), self.chance(0.5)), x)

    def make_along_an_axis(self, x):
        cumsum = ops.Cumsum(self.axis(x), self.chance(0.3), self.chance(0.3))
        options = [cumsum, ops.Reverse((self.axis(x),)), ops.Softmax(), ops.LogSoftmax()]
        return self(self.pick([*options, ops.L2Normalization()]), x) if x.rank else None

    def make_reshape(self, x):
        sizes = [int(size) for size in self.random.permutation([*x.shape, 1])]
        return self(ops.Reshape(), x, self.ints([-1, *sizes[self.pick([1, 2, 3]) :]][:6]))

    def make_transpose(self, x):
        return (
            self(ops.Transpose(tuple(map(int, self.random.permutation(x.rank)))), x)
            if x.rank
            else None
        )

    def make_slice(self, x):
        begin = [int(self.random.integers(size)) for size in x.shape]
        end, steps = ([self.pick(pool) for _ in begin] for pool in ([1, 3, 99], [1, 1, 1, 2, -1]))
        masks = (int(self.random.integers(2**x.rank)) for _ in range(2))
        op = ops.StridedSlice(*masks)
        return self(op, x, *map(self.ints, (begin, end, steps))) if x.rank else None

    def make_split_and_join(self, x):
        axis = self.axis(x)
        if not x.rank or x.shape[axis] < 2:
            return None
        count = 2 if x.shape[axis] % 2 == 0 else x.shape[axis]
        parts = self.node(self.pick([ops.Split, ops.Unpack])(axis, count), [x]).outputs[::-1]
        if count == 2 and self.chance(0.5):
            first = self.make_unary(parts[1]) if self.chance(0.5) else parts[1]
            return self(self.pick([ops.Add, ops.Sub, ops.Mul])(), first, parts[0])
        return self(self.pick([ops.Concat, ops.Pack])(self.axis(parts[0])), *parts)

    def make_join(self, x):
        zeros = self.like(x, np.zeros(x.shape))
        parts = [x, self.pick([zeros, self.tensor(x.shape)])][:: self.pick([1, -1])]
        return self(self.pick([ops.Concat, ops.Pack])(self.axis(x)), *parts)

    def make_padding(self, x):
        margins = np.int32([[self.pick([0, 0, 1]), self.pick([0, 0, 2])] for _ in x.shape])
        if not x.rank:
            return None
        if self.chance(0.2):
            mirror = ops.MirrorPad(self.pick(list(ops.Mirror)))
            return self(mirror, x, np.minimum(margins, np.int32(x.shape)[:, None] - 1))
        if self.chance(0.3):
            return self(ops.PadV2(), x, margins, self.scalar(1.5))
        return self(ops.Pad(), x, margins)

    def make_tiling(self, x):
        return (
            self(ops.Tile(), x, self.ints(self.pick([1, 1, 2]) for _ in x.shape))
            if x.rank
            else None
        )

    def make_gather(self, x):
        axis = self.axis(x)
        if not x.rank:
            return None
        paired = min(axis, self.pick([0, 0, 1]))
        shape = *x.shape[:paired], *self.pick([(), (3,), (2, 3)])
        if self.chance(0.2):
            return self(ops.GatherNd(), x, self.indices(min(x.shape), *shape, axis + 1))
        return self(ops.Gather(axis, paired), x, self.indices(x.shape[axis], *shape))

    def make_dense_layer(self, x):
        if not x.rank:
            return None
        keeps, units = self.chance(0.5), self.pick(_SIZES)
        width = x.shape[-1] if keeps or self.chance(0.5) else math.prod(x.shape[-2:])
        operands = [self.tensor((units, width)), self.tensor((units,))][: self.pick([1, 2])]
        return self(ops.FullyConnected(keep_num_dims=keeps), x, *operands)

    def make_product(self, x):
        if x.rank < 2:
            return None
        batch = [self.pick([1, size, size]) for size in x.shape[:-2]][self.pick([0, 0, 1]) :]
        other = self.tensor((*batch, self.pick(_SIZES), x.shape[-1]))
        return self(ops.BatchMatMul(adj_y=True), *[x, other][:: self.pick([1, -1])])

    def make_windowed(self, x):
        x = self.image(x)
        if self.chance(0.5):
            margins = self.ints([[0, 0], [1, self.pick([0, 1])], [0, 1], [0, 0]])
            x = self(ops.PadV2(), x, margins, self.scalar(self.pick([0, 0, 1.5])))
        depth, window = x.shape[3], (self.pick([1, 2, 3]), self.pick([1, 2]))
        form = {"padding": self.pick(list(ops.Padding)), "stride": (self.pick([1, 2]),) * 2}
        kind = self.pick([ops.Conv2D, ops.DepthwiseConv2D, ops.MaxPool2D, ops.AveragePool2D])
        if issubclass(kind, ops.Pool2D):
            return self(kind(window=window, **form), x)
        if kind is ops.DepthwiseConv2D:
            count = depth * self.pick([1, 2])
            return self(kind(**form), x, self.tensor((1, *window, count)), self.weights(count))
        groups = self.pick([1, 2]) if depth % 2 == 0 else 1
        count = groups * self.pick([1, 3, 4])
        shape = count, *window, depth // groups
        weights = self.weights(*shape) if groups > 1 else self.tensor(shape)
        return self(kind(**form), x, weights, self.tensor((count,)))

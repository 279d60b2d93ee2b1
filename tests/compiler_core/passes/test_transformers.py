"""The passes that take needless work out of transformers."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, Symbol
from compiler_core.ops import compose
from compiler_core.ops.bounds import bounds_of
from tests.helpers.nets import BATCH, Net
from tests.helpers.rewrites import ADD, MUL, RELU, SUB, also_inner, chain, check

LENGTH = Symbol.named("length")
DENSE, HEADS_FIRST = ops.FullyConnected(keep_num_dims=True), ops.Transpose((0, 2, 1, 3))
NORM = ops.LayerNorm(0.01)


def reshape(n, x, *shape):
    return n(ops.Reshape(), x, n.ints(shape))


def dense(n, x, width, op=DENSE):
    return n(op, x, n.constant(n.weights(width, x.shape[-1]).data / 8), n.weights(width))


def count(n, x, axis, start=0):
    return n(ops.Range(), start, compose.scalar(n, compose.size_of(n, x, axis)), 1)


def flags(n, *shape):
    return n(ops.Greater(), n.input(*shape), 0)


def as_ints(n, x):
    return n(ops.Cast(DType.INT32), x)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda n: n(SUB, 3, n(MUL, as_ints(n, flags(n, 4)), -2)), (3, 5)),
        (lambda n: n(ops.Cumsum(0), as_ints(n, flags(n, 4))), (0, 2**30 - 1)),
        (
            lambda n: n(ADD, n(ops.Maximum(), n.input(dtype=DType.INT32), 0), 1),
            (-(2**31), 2**31 - 1),
        ),
        (lambda n: n(ops.Cast(DType.INT8), n.ints([1, 200] * 40)), (-128, 127)),
        (lambda n: n(ops.Select(), flags(n, 4), n.scalar(1), -np.inf), (-np.inf, 1)),
        (lambda n: n(ops.Equal(), as_ints(n, flags(n, 4)), 2), (0, 0)),
        (lambda n: n(ops.Equal(), as_ints(n, flags(n, 4)), 1), (0, 1)),
        (lambda n: chain(n, flags(n, 4), ops.Cast(DType.FLOAT32), (MUL, 3e38), (ADD, 3e38)), None),
        (lambda n: chain(n, flags(n, 4), ops.Cast(DType.FLOAT32), (MUL, -np.inf)), None),
        (lambda n: chain(n, flags(n, 4), ops.Cast(DType.FLOAT32), (ops.Sub(RELU), 1)), None),
        (lambda n: n(ops.Concat(0), n.weights(2), np.float32([np.nan])), None),
        (lambda n: n(ops.Maximum(), n.input(4), 0), None),
    ],
)
def test_bounds(build, expected):
    assert bounds_of(build(Net())) == expected


def from_front(n, indices):
    return n(ops.Select(), n(ops.Less(), indices, 0), n(ADD, indices, 9), indices)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (
            lambda n: from_front(n, count(n, n.input(LENGTH), 0)),
            ["Shape", "StridedSlice", "Range"],
        ),
        (lambda n: n(ops.LogicalAnd(), np.ones(4, bool), flags(n, 4)), ["Greater"]),
        (lambda n: n(ops.LogicalOr(), flags(n, 4), np.zeros(4, bool)), ["Greater"]),
        (lambda n: n(ops.LogicalAnd(), np.ones((2, 4), bool), flags(n, 4)), "widens"),
        (lambda n: n(ops.LogicalOr(), flags(n, 4), np.ones(4, bool)), None),
        (lambda n: from_front(n, count(n, n.input(LENGTH), 0, start=-1)), None),
        (lambda n: from_front(n, n.input(8, dtype=DType.INT32)), None),
    ],
)
def test_fold_certain_conditions(build, outcome):
    check("fold_certain_conditions", build, outcome)


def into_heads(n, x):
    return compose.reshape(n, x, [*compose.sizes_of(n, x)[:2], 2, 2])


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (
            lambda n: into_heads(
                n, n(ops.Gather(), n.weights(2, 4), as_ints(n, flags(n, BATCH, LENGTH)))
            ),
            ["Greater", "Cast", "Gather", "Shape", "Concat", "Reshape"],
        ),
        (
            lambda n: count(n, n(ops.Concat(0), x := n.input(LENGTH), x, n.weights(1)), 0),
            ["Shape", "StridedSlice", "Mul", "Add", "Range"],
        ),
        (lambda n: into_heads(n, n.input(BATCH, LENGTH, 4)), None),
        (lambda n: count(n, n(ops.Where(), flags(n, 4)), 0), "does not follow"),
    ],
)
def test_share_size_arithmetic(build, outcome):
    check("share_size_arithmetic", build, outcome)


def looked_up(n, is_own=True, order=1, start=0):
    x = n.input(BATCH, LENGTH)
    model = x if is_own else n.input(Symbol.named("rows"), LENGTH)
    shape = compose.vector(n, [compose.size_of(n, model, 0), 1, compose.size_of(n, model, 1)])
    ranges = [reshape(n, count(n, model, 0), -1, 1, 1), count(n, model, 1, start)]
    parts = [n(ops.BroadcastTo(), part, shape) for part in ranges]
    return n(ops.GatherNd(), x, n(ops.Pack(-1), *parts[::order]))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: n(ops.GatherNd(), n.input(1, 2, 3), n.ints([[0, 0], [0, 1]])), ["Reshape"]),
        (lambda n: n(ops.Gather(1), n.input(BATCH, 2), n.ints([[0], [1]])), ["Reshape"]),
        (looked_up, ["Shape", "StridedSlice", "Shape", "StridedSlice", "Pack", "Reshape"]),
        (
            lambda n: looked_up(n, is_own=False),
            ["Shape", "Slice", "Shape", "StridedSlice", "Shape", "StridedSlice", "Pack", "Reshape"],
        ),
        (lambda n: looked_up(n, order=-1), None),
        (lambda n: looked_up(n, start=2), None),
        (lambda n: n(ops.GatherNd(), n.input(1, 2, 3), n.ints([[0, 1], [0, 0]])), None),
        (lambda n: n(ops.Gather(1), n.input(BATCH, 3), n.ints([0, 1])), None),
        (lambda n: n(ops.Gather(1, 1), n.input(2, 2), n.ints([0, 1])), None),
    ],
)
def test_convert_gather_to_slice(build, outcome):
    check("convert_gather_to_slice", build, outcome)


def masked(n, mask, batch=2):
    return n(ops.Attention(0.5), *(n.input(batch, 3, 4) for _ in range(3)), mask)


def triangle(n, op, offset):
    steps = n(ops.Range(), 0, n.ints(3), 1)
    rows = n(ops.Maximum(), n.input(3, 1, dtype=DType.INT32), offset)
    return n(op, steps, rows)


@pytest.mark.parametrize(
    ("build", "mask", "is_guarded"),
    [
        (lambda n: np.zeros((3, 3), np.float32), None, True),
        (lambda n: np.ones(3, bool), None, True),
        (lambda n: np.tri(3, dtype=bool), "bool[3,3]", False),
        (lambda n: np.tri(3, k=-1, dtype=bool), "bool[3,3]", True),
        (lambda n: n(ops.Select(), flags(n, 3, 3), n.scalar(0), -np.inf), "bool[3,3]", True),
        (lambda n: n(ops.Select(), flags(n, 3, 3), n.scalar(1), -np.inf), "float32[3,3]", True),
        (lambda n: n(ops.Select(), flags(n, 3, 3), n.scalar(0), -1e9), "float32[3,3]", False),
        (lambda n: triangle(n, ops.LessEqual(), 0), "bool[3,3]", False),
        (lambda n: triangle(n, ops.LessEqual(), -1), "bool[3,3]", True),
        (lambda n: triangle(n, ops.GreaterEqual(), 0), "bool[3,3]", True),
        (lambda n: n(ops.LogicalAnd(), np.tri(3, dtype=bool), flags(n, 3)), "bool[3,3]", True),
        (lambda n: n(ops.LogicalOr(), np.tri(3, dtype=bool), flags(n, 3)), "bool[3,3]", False),
        (lambda n: n(ops.LogicalAnd(), np.ones((3, 1), bool), flags(n, 3)), "bool[3]", True),
        (
            lambda n: n(MUL, n(ops.BroadcastTo(), n.input(2, 1, 3), n.ints([2, 3, 3])), 2),
            "float32[2,1,3]",
            True,
        ),
    ],
)
def test_simplify_attention_mask(build, mask, is_guarded):
    net = Net()
    node = net.optimize("simplify_attention_mask", masked(net, build(net))).nodes[-1]
    assert [str(x.type).replace(" ", "") for x in node.inputs[3:]] == ([mask] if mask else [])
    assert node.op.zeroes_masked_rows == is_guarded


def test_a_mask_that_widens_the_batch_stays_wide():
    def build(n):
        return masked(n, n(ops.BroadcastTo(), flags(n, 3), n.ints([2, 3, 3])), batch=1)

    check("simplify_attention_mask", build, "widen")


def repeated(n, heads=2, is_interleaved=True):
    copies = 6 // heads
    x = n(ops.ExpandDims(2 if is_interleaved else 1), n.input(1, heads, 5, 4))
    wide = [1, heads, copies, 5, 4] if is_interleaved else [1, copies, heads, 5, 4]
    return reshape(n, n(ops.BroadcastTo(), x, n.ints(wide)), 1, 6, 5, 4)


def gathered(n, order=(0, 0, 0, 1, 1, 1)):
    return n(HEADS_FIRST, n(ops.Gather(2), n.input(1, 5, 2, 4), n.ints(order)))


def tiled(n, heads):
    return n(ops.Tile(), n.input(1, heads, 5, 4), n.ints([1, 6 // heads, 1, 1]))


@pytest.mark.parametrize(
    ("key", "value", "heads", "outcome"),
    [
        (repeated, gathered, 6, ["ExpandDims", "Reshape", "Transpose", "Attention"]),
        (lambda n: tiled(n, 1), lambda n: tiled(n, 1), 6, ["Attention"]),
        (repeated, lambda n: repeated(n, 3), 6, "repeated differently"),
        (repeated, repeated, 1, "query heads"),
        (repeated, lambda n: repeated(n, is_interleaved=False), 6, None),
        (repeated, lambda n: gathered(n, (0, 1, 0, 1, 0, 1)), 6, None),
        (repeated, lambda n: tiled(n, 2), 6, None),
    ],
)
def test_remove_head_repeats(key, value, heads, outcome):
    def build(n):
        return n(ops.Attention(0.5), n.input(1, heads, 3, 4), key(n), value(n))

    check("remove_head_repeats", build, outcome)


def projected(n, op=DENSE):
    return n(HEADS_FIRST, reshape(n, dense(n, n.input(1, 3, 5), 8, op), 1, 3, 2, 4))


def plain(n):
    return n.input(1, 2, 3, 4)


def attend(n, query, key=None, scale=0.3, softcap=0.0):
    return n(ops.Attention(scale, softcap=softcap), query, key or plain(n), plain(n))


def jointly(n, last=DENSE):
    parts = n.node(ops.Split(2, 3), [dense(n, n.input(1, 3, 5), 12)]).outputs
    result = reshape(n, n(ops.Attention(0.3), *parts), 3, 4)
    return dense(n, result, 2, last) if last else result


def turned(n, x):
    return n(ops.RotaryEmbedding(), x, n.weights(3, 4), n.weights(3, 4))


@pytest.mark.parametrize(
    ("build", "scale", "products"),
    [
        (lambda n: attend(n, turned(n, projected(n))), 1, 0),
        (lambda n: attend(n, plain(n), projected(n), softcap=2.0), 2, 0),
        (lambda n: attend(n, n(MUL, plain(n), n.weights(4))), 1, 1),
        (lambda n: attend(n, n(MUL, plain(n), 2), n(MUL, plain(n), 0.25), scale=1), 0.5, 0),
        (lambda n: jointly(n, ops.FullyConnected(activation=RELU)), 1, 0),
        (lambda n: jointly(n, None), 0.3, 0),
        (lambda n: also_inner(jointly(n)), 0.3, 0),
        (lambda n: also_inner(attend(n, projected(n))), 0.3, 0),
        (lambda n: attend(n, x := projected(n), x), 0.3, 0),
        (
            lambda n: attend(n, projected(n, ops.FullyConnected(activation=ops.Activation.RELU6))),
            0.3,
            0,
        ),
        (lambda n: attend(n, projected(n), scale=1e-9), 1e-9, 0),
    ],
)
def test_fuse_attention_scale(build, scale, products):
    net = Net()
    outputs = build(net)
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    result = net.optimize("fuse_attention_scale", *outputs)
    assert result.nodes[result.ops.index("Attention")].op.scale == scale
    assert result.ops.count("Mul") == products


def unpacked(n, perm=(2, 0, 3, 1, 4), shape=(-1, 5, 3, 2, 4)):
    x = n(ops.Transpose(perm), reshape(n, n.input(BATCH, 5, 24), *shape))
    return tuple(n.node(ops.Unpack(0, 3), [x]).outputs)


def indexed(n, pick):
    x = n(ops.Transpose((2, 0, 3, 1, 4)), reshape(n, n.input(2, 5, 24), 2, 5, 3, 2, 4))
    return tuple(pick(n, x, index) for index in (0, 1, 2))


def item(n, x, index, axis=0):
    """x[..., index, ...]"""
    others, ones = (1 << x.rank) - 1 - (1 << axis), n.ints([1] * x.rank)
    begin = n.ints([index] * x.rank)
    return n(ops.StridedSlice(others, others, 1 << axis), x, begin, n.ints(begin.data + 1), ones)


def cut_first(n, spans, last=HEADS_FIRST):
    x = n.input(2, 5, 24)
    parts = [n(ops.Slice(), x, n.ints([0, 0, a]), n.ints([2, 5, b - a])) for a, b in spans]
    *others, final = (reshape(n, part, 2, 5, -1, 4) for part in parts)
    return (*(n(HEADS_FIRST, part) for part in others), n(last, final))


ONE_SPLIT = ["Reshape", "Transpose", "Split"]


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (unpacked, ONE_SPLIT),
        (lambda n: indexed(n, item), ONE_SPLIT),
        (lambda n: indexed(n, lambda n, x, at: item(n, x, at - 3)), ONE_SPLIT),
        (lambda n: indexed(n, lambda n, x, at: n(ops.Gather(), x, n.ints(at))), ONE_SPLIT),
        (lambda n: cut_first(n, [(16, 24), (0, 8), (8, 16)]), ONE_SPLIT),
        (
            lambda n: cut_first(n, [(0, 16), (16, 20), (20, 24)]),
            ONE_SPLIT[:2] + ["StridedSlice"] * 3,
        ),
        (
            lambda n: cut_first(n, [(0, 12), (12, 24)], ops.Transpose((0, 2, 3, 1))),
            ["Reshape", "Split", "Transpose", "Transpose"],
        ),
        (lambda n: cut_first(n, [(0, 8), (12, 20)]), None),
        (lambda n: cut_first(n, [(0, 8), (8, 16)]), None),
        (lambda n: cut_first(n, [(0, 12), (8, 20)]), None),
        (lambda n: also_inner(unpacked(n)[0]), None),
        (lambda n: unpacked(n, (4, 0, 2, 1, 3), (-1, 5, 2, 4, 3)), None),
        (lambda n: tuple(n.node(ops.Split(1, 2), [n.input(2, 4, 3)]).outputs), None),
    ],
)
def test_split_heads_once(build, outcome):
    check("split_heads_once", build, outcome)


def read_twice(n, gain=None, offset=None, norm=NORM, then=ops.Identity):
    x = n(MUL, n(norm, n.input(2, 8)), np.float32(gain or np.linspace(0.5, 1, 8)))
    x = x if offset is None else n(ADD, x, np.float32(offset))
    return n(then(), dense(n, x, 3)), dense(n, x, 5)


FOLDED = ["LayerNorm", "FullyConnected", "Identity", "FullyConnected"]


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (read_twice, FOLDED),
        (lambda n: read_twice(n, offset=np.arange(8)), FOLDED),
        (lambda n: read_twice(n, gain=[9] + [1] * 7), "spoil"),
        (lambda n: read_twice(n, gain=[[1], [1.1]]), "other than the channels"),
        (lambda n: read_twice(n, offset=[1e5] * 8), "loses precision"),
        (lambda n: read_twice(n, then=ops.Floor), "last bit"),
        (lambda n: also_inner(read_twice(n)[1]), "not only dense layers"),
        (lambda n: read_twice(n, norm=ops.Tanh()), None),
    ],
)
def test_fuse_gain_into_layers(build, outcome):
    check("fuse_gain_into_layers", build, outcome)


def residual(n, x, blocks=2, layer=DENSE, norm=NORM, add=ADD):
    for _ in range(blocks):
        x = n(add, x, dense(n, n(norm, x), 4, layer))
    return n(norm, x)


def embedded(n):
    tokens = n(ops.Concat(1), n.weights(1, 1, 4), dense(n, n.input(1, 2, 5), 4))
    return n(ADD, tokens, n.weights(3, 4))


@pytest.mark.parametrize(
    ("build", "layer_norms", "means"),
    [
        (lambda n: residual(n, embedded(n)), 0, 0),
        (lambda n: residual(n, n.input(BATCH, 4)), 0, 1),
        (lambda n: residual(n, n(ops.Concat(1), n.input(3, 2), n.input(3, 2))), 0, 1),
        (lambda n: residual(n, n(ADD, embedded(n), n.input(3, 1))), 0, 1),
        (lambda n: n(NORM, n.linear("conv")), 0, 0),
        (lambda n: n(NORM, item(n, n.linear("conv"), 1, axis=2)), 0, 0),
        (lambda n: n(NORM, item(n, n.linear("conv"), 1, axis=3)), 1, 0),
        (lambda n: n(NORM, n.linear("depthwise")), 1, 0),
        (lambda n: n(NORM, n(ops.Conv2D(), n.input(1, 2, 2, 4), n.weights(4, 1, 1, 2))), 1, 0),
        (lambda n: residual(n, n.input(3, 4), layer=ops.FullyConnected(activation=RELU)), 3, 0),
        (lambda n: residual(n, n.input(3, 4), add=ops.Add(RELU)), 3, 0),
        (lambda n: residual(n, n.input(3, 4), norm=ops.LayerNorm(0.01, (0, 1))), 3, 0),
        (lambda n: also_inner(residual(n, n.input(3, 4))), 3, 0),
        (lambda n: n(ops.Floor(), residual(n, n.input(3, 4))), 3, 0),
        (lambda n: n(NORM, n(ops.Transpose((1, 0)), dense(n, n.input(4, 5), 4))), 1, 0),
    ],
)
def test_fuse_mean_into_layers(build, layer_norms, means):
    net = Net()
    outputs = build(net)
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    names = net.optimize("fuse_mean_into_layers", *outputs).ops
    assert (names.count("LayerNorm"), names.count("Mean")) == (layer_norms, means)

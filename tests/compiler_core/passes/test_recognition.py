"""The passes that find composite operators in arithmetic."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType
from compiler_core.passes import PASSES
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from tests.helpers.compiling import assert_close
from tests.helpers.nets import BATCH, Net, Optimized, run_module
from tests.helpers.rewrites import ADD, DIV, MUL, RELU, SUB, also_inner, chain, check

LAST = ops.Mean((-1,), keep_dims=True)
WITH_GAIN = ["GroupNorm", "Mul", "Add"]
LOWEST = float(np.finfo(np.float32).min)


def centred(n, mean=LAST):
    return n(SUB, x := n.input(BATCH, 3, 4), n(mean, x))


def variance(n, x, epsilon=0.01, mean=LAST):
    return chain(n, x, ops.Square(), mean, (ADD, epsilon))


def normalized(n, x, last=MUL, **options):
    return n(last, x, n(ops.Rsqrt(), variance(n, x, **options)))


def divided(n, x):
    return n(DIV, x, n(ops.Sqrt(), variance(n, x)))


def by_squared_difference(n):
    mean = n(LAST, x := n.input(3, 4))
    factor = chain(n, n(ops.SquaredDifference(), x, mean), LAST, (ADD, 0.01), ops.Rsqrt())
    return n(MUL, factor, n(SUB, x, mean))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: normalized(n, n.input(3, 4)), ["RmsNorm"]),
        (lambda n: divided(n, centred(n)), ["LayerNorm"]),
        (
            lambda n: n(
                ops.Mul(RELU), x := centred(n), chain(n, variance(n, x), ops.Rsqrt(), (MUL, 3))
            ),
            ["LayerNorm", "Mul"],
        ),
        (by_squared_difference, ["LayerNorm"]),
        (
            lambda n: n(MUL, x := n.input(3, 4), n(DIV, 1, n(ops.Sqrt(), variance(n, x)))),
            ["RmsNorm"],
        ),
        (lambda n: normalized(n, centred(n, ops.Mean((1,), True))), ["Mean", "Sub", "RmsNorm"]),
        (lambda n: also_inner(normalized(n, centred(n))), ["Mean", "Sub", "RmsNorm"]),
        (
            lambda n: normalized(n, n(SUB, n.input(3, 4), n(LAST, n.input(3, 4)))),
            ["Mean", "Sub", "RmsNorm"],
        ),
        (lambda n: also_inner(normalized(n, n.input(3, 4)), 1), "used elsewhere"),
        (lambda n: normalized(n, n.input(3, 4), ops.Mul(RELU)), "activation"),
        (lambda n: normalized(n, n.input(3, 4), epsilon=0), "epsilon"),
        (lambda n: n(ops.Floor(), divided(n, n.input(3, 4))), "last bit"),
        (lambda n: normalized(n, n.input(4, 4), mean=ops.Mean((1,))), None),
        (lambda n: n(MUL, n.input(3, 4), n(ops.Rsqrt(), variance(n, n.input(3, 4)))), None),
    ],
)
def test_fuse_normalization(build, outcome):
    check("fuse_normalization", build, outcome)


def grouped(n, shape, groups, axes, result=None, gain=None):
    rows = n(ops.LayerNorm(0.01, axes), n(ops.Reshape(), n.input(*shape), n.ints(groups)))
    if gain:
        rows = n(ADD, n(MUL, rows, n.weights(*gain)), n.weights(*gain))
    return n(ops.Reshape(), rows, n.ints(result or shape))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: grouped(n, (2, 6, 4, 5), (2, 3, 40), (2,)), ["GroupNorm"]),
        (lambda n: grouped(n, (2, 4, 5, 6), (2, 4, 5, 3, 2), (1, 2, 4)), ["GroupNorm"]),
        (lambda n: grouped(n, (2, 5, 6), (2, 5, 3, 2), (1, 3), gain=(3, 2)), WITH_GAIN),
        (lambda n: grouped(n, (2, 6, 4), (2, 3, 8), (2,), gain=(3, 1)), WITH_GAIN),
        (lambda n: grouped(n, (2, 6, 4), (2, 3, 2, 4), (2, 3), gain=(2, 1)), WITH_GAIN),
        (lambda n: grouped(n, (2, 6, 4), (2, 3, 8), (2,), gain=(3, 8)), "for each channel"),
        (lambda n: grouped(n, (2, 5, 6), (2, 5, 3, 2), (1, 3), gain=(5, 1, 1)), "for each channel"),
        (lambda n: grouped(n, (2, 6, 4, 5), (2, 4, 30), (2,)), "not runs of channels"),
        (lambda n: grouped(n, (2, 4, 5, 6), (2, 40, 3), (1,)), "not runs of channels"),
        (lambda n: also_inner(grouped(n, (2, 6, 4), (2, 3, 8), (2,))), "used elsewhere"),
        (lambda n: grouped(n, (2, 6, 4), (2, 3, 8), (0, 2)), None),
        (lambda n: grouped(n, (2, 6, 4), (2, 3, 2, 4), (3,)), None),
        (lambda n: grouped(n, (2, 6, 4), (4, 3, 4), (2,)), None),
        (lambda n: grouped(n, (2, 6, 4), (2, 3, 8), (2,), (2, 4, 6)), None),
    ],
)
def test_fuse_group_norm(build, outcome):
    check("fuse_group_norm", build, outcome)


def gained(n, shape=(2, 3, 4), factors=(2, 1, 4)):
    factor = chain(n, n.input(*factors), ops.Square(), (ADD, 1), ops.Rsqrt())
    return n(MUL, n(MUL, n.input(*shape), factor), n.weights(4))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (gained, ["Square", "Add", "Rsqrt", "Mul", "Mul"]),
        (lambda n: gained(n, factors=(2, 3, 1)), None),
        (lambda n: also_inner(gained(n)), "used elsewhere"),
        (lambda n: n(ADD, gained(n, (1, 2, 3, 4), (4,)), n.weights(4)), "batch norm"),
        (lambda n: n(ops.Floor(), gained(n)), "last bit"),
    ],
)
def test_fuse_gain_into_factor(build, outcome):
    check("fuse_gain_into_factor", build, outcome)


def rotated(n, halves=None, negated=1, angles=(3, 4), is_own=True):
    x = n.input(2, 3, 4)
    if halves is None:
        parts = list(n.node(ops.Split(2, 2), [x]).outputs)
    else:
        parts = [n(ops.Slice(), x, n.ints([0, 0, at]), n.ints([2, 3, 2])) for at in halves]
    parts[negated] = n(ops.Neg(), parts[negated])
    turned = n(MUL, n.input(*angles), n(ops.Concat(2), *parts[::-1]))
    return n(ADD, n(MUL, x if is_own else n.input(2, 3, 4), n.input(*angles)), turned)


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({}, ["RotaryEmbedding"]),
        ({"halves": (0, 2)}, ["RotaryEmbedding"]),
        ({"angles": (3, 1)}, "for each feature"),
        ({"angles": (5, 1, 3, 4)}, "widen"),
        ({"halves": (0, 1)}, None),
        ({"halves": (2, 0)}, None),
        ({"negated": 0}, None),
        ({"is_own": False}, None),
    ],
)
def test_fuse_rotary_embedding(options, outcome):
    check("fuse_rotary_embedding", lambda n: rotated(n, **options), outcome)


def attended(n, *steps, guard=lambda n, p: p, queries=3, softmax=None):
    scores = n(ops.BatchMatMul(adj_y=True), n.input(2, queries, 4), n.input(2, 5, 4))
    for step in steps:
        scores = step(scores) if callable(step) else chain(n, scores, step)
    weights = guard(n, n(softmax or ops.Softmax(), scores))
    return n(ops.BatchMatMul(), weights, n.input(2, 5, 6))


def sees(n):
    """The first query sees no key."""
    return n(ops.Greater(), n(ADD, n.input(3, 5), np.float32([[-9], [2], [2]])), 0)


def filled(n, level):
    return lambda scores: n(ops.Select(), sees(n), scores, level)


def nan_guard(n, p, also=None):
    lost = n(ops.NotEqual(), p, p)
    return n(ops.Select(), n(ops.LogicalOr(), lost, also) if also else lost, 0, p)


def guarded(n, level=-np.inf, tested=None):
    bias = n(ops.Select(), sees(n), n.scalar(0), level)
    hidden = n(ops.LessEqual(), tested or bias, -np.inf)
    rows = n(ops.ReduceAll((1,), keep_dims=True), hidden)
    return attended(n, (ADD, bias), guard=lambda n, p: nan_guard(n, p, rows))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: attended(n), {"scale": 1, "zeroes_masked_rows": False}),
        (lambda n: attended(n, (DIV, 4), (ADD, n.input(3, 5)), (ADD, n.input(5))), {"scale": 0.25}),
        (lambda n: attended(n, (MUL, 0.25), ops.Tanh(), (MUL, 2)), {"scale": 0.5, "softcap": 2}),
        (lambda n: attended(n, filled(n, LOWEST)), {}),
        (guarded, {"zeroes_masked_rows": True}),
        (lambda n: guarded(n, LOWEST), {}),
        (lambda n: guarded(n, tested=n.input(3, 5)), "mask does not explain"),
        (lambda n: also_inner(attended(n)), "used elsewhere"),
        (lambda n: also_inner(attended(n, guard=nan_guard)), "used elsewhere"),
        (lambda n: attended(n, (ADD, n.input(3, 5)), queries=1), "widens"),
        (lambda n: attended(n, filled(n, -5.0)), None),
        (lambda n: attended(n, (ADD, n.input(3, 5)), (MUL, 2)), None),
        (lambda n: attended(n, (ops.Add(RELU), n.input(3, 5))), None),
        (lambda n: attended(n, softmax=ops.Softmax(2.0)), None),
        (lambda n: attended(n, guard=lambda n, p: n(ops.Select(), sees(n), 0, p)), None),
    ],
)
def test_fuse_attention(build, outcome):
    if not isinstance(outcome, dict):
        check("fuse_attention", build, outcome)
        return
    # On finite inputs only: the guard that goes would also hide a NaN among the queries.
    net = Net()
    before = net.module(build(net))
    run_rules(after := before.clone(), [PASSES["fuse_attention"]], log := PassLog())
    result, inputs = Optimized(after, log.events), net.sample_inputs()
    assert not {"Softmax", "BatchMatMul", "NotEqual"} & set(result.ops)
    assert outcome.items() <= vars(result.nodes[-1].op).items()
    assert_close(run_module(after, inputs)["y0"], run_module(before, inputs)["y0"])


def test_attention_on_transposed_keys_and_values():
    def build(n):
        weights = n(ops.Softmax(), n(ops.BatchMatMul(), n.input(3, 4), n.input(4, 5)))
        return n(ops.BatchMatMul(adj_y=True), weights, n.input(6, 5))

    check("fuse_attention", build, ["Transpose", "Transpose", "Attention"])


def there_and_back(n, op, perm, shape, *others):
    x = n(ops.Transpose(perm), n.input(*shape))
    return n(ops.Transpose(tuple(np.argsort(perm).tolist())), n(op, x, *others))


def cache_write(n, start):
    swap = ops.Transpose((1, 0, 2))
    return there_and_back(
        n, ops.CacheUpdate(2), swap.perm, (2, 3, 5), n(swap, n.input(2, 3, 2)), start
    )


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (
            lambda n: there_and_back(n, ops.LayerNorm(0.1, (2,)), (2, 0, 1), (2, 3, 4)),
            ["LayerNorm"],
        ),
        (
            lambda n: there_and_back(n, ops.GroupNorm(0.1, 2, 1), (0, 2, 1), (2, 3, 16)),
            ["GroupNorm"],
        ),
        (lambda n: there_and_back(n, ops.GroupNorm(0.1, 2, 1), (0, 2, 1), (2, 3, 4)), None),
        (lambda n: there_and_back(n, ops.GroupNorm(0.1, 2, 1), (1, 2, 0), (2, 3, 16)), None),
        (
            lambda n: there_and_back(
                n, ops.RotaryEmbedding(), (1, 0, 2), (2, 3, 4), n.weights(2, 4), n.weights(2, 4)
            ),
            ["RotaryEmbedding"],
        ),
        (
            lambda n: there_and_back(
                n, ops.RotaryEmbedding(), (0, 2, 1), (2, 4, 4), n.weights(4), n.weights(4)
            ),
            None,
        ),
        (lambda n: cache_write(n, n.input(dtype=DType.INT32)), ["CacheUpdate"]),
        (lambda n: cache_write(n, n.input(3, dtype=DType.INT32)), None),
    ],
)
def test_transposes_move_through_composites(build, outcome):
    check("move_transposes", build, outcome)


def on_rows(n, rows=(6, 4), norm=(-1,), is_undone=True):
    x = n(ops.Reshape(), n.input(2, 3, 4), n.ints(rows))
    wide = n(ops.FullyConnected(), n(ops.RmsNorm(0.1, norm), x), n.weights(12, rows[-1]))
    y = n(ops.FullyConnected(), n(MUL, wide, n.weights(12)), n.weights(rows[-1], 12))
    y = n(ADD, x, y)
    return n(ops.Reshape(), y, n.ints([2, 3, 4])) if is_undone else y


@pytest.mark.parametrize(
    ("options", "reshapes"),
    [({}, 0), ({"rows": (4, 6)}, 2), ({"norm": (0, 1)}, 2), ({"is_undone": False}, 1)],
)
def test_reshapes_that_keep_the_rows_cancel_across_layers(options, reshapes):
    net = Net()
    names = net.optimize("move_reshapes", on_rows(net, **options)).ops
    assert names.count("Reshape") == reshapes
    assert names[0] == ("Reshape" if reshapes else "RmsNorm")

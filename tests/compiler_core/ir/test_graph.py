import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, ShapeError, Symbol
from compiler_core.ir.check import BrokenGraph, check_module
from compiler_core.ir.pool import ArrayPool
from tests.helpers.nets import BATCH, LINEAR_KINDS, Net


def test_a_constant_is_a_read_only_view():
    array = np.arange(6, dtype=np.float32)
    data = Net().constant(array).data
    assert np.shares_memory(data, array) and not data.flags.writeable


def test_a_clone_shares_arrays_and_nothing_else():
    net = Net()
    module = net.module(net.linear())
    (original,), (copy,) = module.nodes(), module.clone().nodes()
    assert copy.inputs[1].data is original.inputs[1].data
    assert copy.inputs[1].users == [copy] and original.inputs[1].users == [original]


def test_the_check_finds_a_stale_use_and_a_cycle():
    net = Net()
    first = net(ops.Relu(), net.input(2))
    second = net(ops.Tanh(), first)
    module = net.module(second)
    check_module(module)
    first.producer.set_input(0, second)
    with pytest.raises(BrokenGraph, match="cycle"):
        check_module(module)


def test_shape_arithmetic_keeps_symbols():
    net, length = Net(), Symbol.named("length")
    x = net.input(BATCH, length, 12)
    rows = net(ops.Reshape(), x, net.ints([-1, 12]))
    leading = net(ops.Slice(), net(ops.Shape(), x), net.ints([0]), net.ints([2]))
    back = net(ops.Reshape(), rows, net(ops.Concat(0), leading, net.ints([3, -1])))
    assert (rows.shape, back.shape) == ((BATCH * length, 12), (BATCH, length, 3, 4))


def test_two_open_sizes_may_differ_when_they_broadcast():
    net, other = Net(), Symbol.named("other")
    (size,) = net(ops.Add(), net.input(BATCH), net.input(other)).shape
    assert size not in (BATCH, other)


@pytest.mark.parametrize("kind", LINEAR_KINDS)
def test_a_bias_must_match_the_depth(kind):
    net = Net()
    node = net.linear(kind).producer
    with pytest.raises(ShapeError, match="bias has 3 elements, but the depth is 4"):
        net(node.op, *node.inputs[:-1], net.weights(3))


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda n: n(ops.Add(), n.input(2, 3), n.input(4)), "do not broadcast"),
        (lambda n: n(ops.Add(), n.input(2), n.input(2, dtype=DType.INT32)), "dtype"),
        (lambda n: n(ops.Reshape(), n.input(2, 3), n.ints([4, -1])), "cannot be reshaped"),
        (lambda n: n(ops.Concat(0), n.input(2, 3), n.input(2, 4)), "other axes differ"),
        (lambda n: n(ops.Mean((2,)), n.input(2, 3)), "out of range"),
        (lambda n: n(ops.Transpose((0, 0)), n.input(2, 3)), "not a permutation"),
        (lambda n: n(ops.Conv2D(), n.input(1, 4, 4, 3), n.weights(2, 1, 1, 2)), "3 channels"),
        (lambda n: n(ops.MaxPool2D(window=(9, 9)), n.input(1, 4, 4, 3)), "does not fit"),
        (lambda n: n(ops.BatchMatMul(), n.input(2, 3), n.input(2, 3)), "inner dimensions"),
        (lambda n: n(ops.Slice(), n.input(4), n.ints([2]), n.ints([3])), "past the end"),
    ],
)
def test_rules_refuse_what_cannot_be(build, fault):
    with pytest.raises(ShapeError, match=fault):
        build(Net())


def test_the_pool_tells_apart_arrays_that_differ_where_it_does_not_sample():
    pool, zeros = ArrayPool(), np.zeros(10_000, np.float32)
    almost = zeros.copy()
    almost[1] = 1
    assert [pool.first(a, i) for i, a in enumerate([zeros, almost, zeros.copy(), -zeros])] == [
        0,
        1,
        0,
        3,
    ]

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, Quantization, Symbol
from tests.helpers.nets import BATCH, Net

LENGTH = Symbol.named("length")


def test_nested_concats_merge_in_order():
    net = Net()
    a, b, c = (net.input(BATCH, n) for n in (1, 2, 3))
    inner = net(ops.Concat(1), net(ops.Concat(-1), a, b), c)
    (node,) = net.optimize("merge_concat_nodes", net(ops.Concat(1), c, inner, a)).nodes
    assert [value.name for value in node.inputs] == ["x2", "x0", "x1", "x2", "x0"]


@pytest.mark.parametrize(
    ("axis", "shared", "reason"), [(0, False, "another axis"), (1, True, "elsewhere")]
)
def test_other_concats_stay(axis, shared, reason):
    net = Net()
    inner = net(ops.Concat(axis), net.input(2, 2), net.input(2, 2))
    outer = net(ops.Concat(1), inner, net.input(inner.shape[0], 3))
    result = net.optimize("merge_concat_nodes", outer, *[inner] * shared)
    assert not result.changed and reason in result.reasons


def test_a_concat_that_rescales_stays():
    net, fine, coarse = Net(), Quantization((0.5,), (0,)), Quantization((3.0,), (0,))
    x = net.input(4, dtype=DType.UINT8, quantization=fine)
    outer = net(ops.Concat(0), x, net(ops.Concat(0), x, x, quantization=coarse))
    assert "another scale" in net.optimize("merge_concat_nodes", outer).reasons


@pytest.mark.parametrize(
    "widen",
    [
        lambda net, x: net(ops.BroadcastTo(), net.input(1, 4), net(ops.Shape(), x)),
        lambda net, x: net(ops.Tile(), net.input(1, 4), net.ints([3, 1])),
        lambda net, x: net(ops.Fill(), net(ops.Shape(), x), net.input()),
    ],
)
def test_an_explicit_broadcast_becomes_implicit(widen):
    net = Net()
    x = net.input(BATCH, 3, 4)
    assert net.optimize("convert_tensor_broadcast", net(ops.Sub(), widen(net, x), x)).ops == ["Sub"]


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda net, wide: net(ops.Add(), wide, net.input(4)), "would be smaller"),
        (lambda net, wide: net(ops.Mul(), wide, wide), "would be smaller"),
        (lambda net, wide: net(ops.BatchMatMul(), wide, net.weights(4, 2)), "does not broadcast"),
    ],
)
def test_a_broadcast_that_sets_the_shape_stays(use, reason):
    net = Net()
    y = use(net, net(ops.BroadcastTo(), net.input(1, 4), net.ints([3, 4])))
    result = net.optimize("convert_tensor_broadcast", y)
    assert not result.changed and reason in result.reasons


def test_a_tile_of_a_longer_axis_is_no_broadcast():
    net = Net()
    y = net(ops.Add(), net.input(4), net(ops.Tile(), net.input(2), net.ints([2])))
    assert not net.optimize("convert_tensor_broadcast", y).changed


@pytest.mark.parametrize(
    ("shape", "perms", "left"),
    [
        ((2, 2, 2, 2), [(0, 3, 1, 2), (0, 2, 3, 1)], []),
        ((2, 2, 2, 2), [(0, 3, 1, 2), (1, 0, 3, 2)], ["Transpose"]),
        ((BATCH, 1, 1, 5), [(0, 3, 1, 2)], ["Reshape"]),
        ((BATCH, 2, 1, 5), [(0, 3, 1, 2)], ["Transpose"]),
        ((BATCH, 1, LENGTH), [(0, 2, 1)], ["Transpose"]),
    ],
)
def test_transposes_merge_cancel_or_become_reshapes(shape, perms, left):
    net = Net()
    y = net.input(*shape)
    for perm in perms:
        y = net(ops.Transpose(perm), y)
    assert net.optimize("convert_tensor_transpose", y).ops == left


def whole(net, x, stride):
    bounds = net.ints([0, 0]), net.ints([0, 0]), net.ints([1, stride])
    return net(ops.StridedSlice(begin_mask=3, end_mask=3), x, *bounds)


@pytest.mark.parametrize(
    ("build", "removed"),
    [
        (lambda net, x: net(ops.Identity(), x), True),
        (lambda net, x: net(ops.Cast(DType.FLOAT32), x), True),
        (lambda net, x: net(ops.Pad(), x, net.ints([[0, 0], [0, 0]])), True),
        (lambda net, x: net(ops.Concat(0), x), True),
        (lambda net, x: net(ops.Slice(), x, net.ints([0, 0]), net.ints([-1, 4])), True),
        (lambda net, x: whole(net, x, 1), True),
        (lambda net, x: whole(net, x, -1), False),
        (lambda net, x: net(ops.Cast(DType.INT32), x), False),
        (lambda net, x: net(ops.Slice(), x, net.ints([1, 0]), net.ints([-1, 4])), False),
    ],
)
def test_identities(build, removed):
    net = Net()
    assert net.optimize("remove_identities", build(net, net.input(BATCH, 4))).changed == removed


def test_a_chain_of_reshapes_collapses():
    net = Net()
    x = net(ops.Reshape(), net.input(BATCH, 2, 3), net.ints([-1, 1, 6]))
    assert net.optimize("remove_redundant_reshapes", net(ops.Squeeze((1,)), x)).ops == ["Reshape"]


@pytest.mark.parametrize(("shapes", "left"), [([[2, 3]], []), ([[6], [3, 2]], ["Reshape"])])
def test_only_the_last_shape_matters(shapes, left):
    net = Net()
    y = net.input(2, 3)
    for shape in shapes:
        y = net(ops.Reshape(), y, net.ints(shape))
    assert net.optimize("remove_redundant_reshapes", y).ops == left


def test_reshapes_that_undo_each_other_vanish_whatever_is_open():
    net = Net()
    y = net(ops.Squeeze((1,)), net(ops.ExpandDims(1), net.input(BATCH, LENGTH)))
    assert net.optimize("remove_redundant_reshapes", y).ops == []


def test_a_reshape_cannot_keep_two_dimensions_open():
    net = Net()
    y = net(ops.ExpandDims(0), net(ops.ExpandDims(1), net.input(BATCH, LENGTH)))
    assert "two dimensions open" in net.optimize("remove_redundant_reshapes", y).reasons


def test_dead_nodes_go_and_a_half_used_one_stays():
    net = Net()
    x = net.input(4)
    net(ops.Tanh(), net(ops.Exp(), x))
    half, _ = net.node(ops.Split(0, 2), [x]).outputs
    assert net.optimize("remove_dead_nodes", half).ops == ["Split"]


def test_common_subexpressions_merge_only_when_equal():
    net = Net()
    a, b = net.input(4), net.input(4)
    same = [net(ops.Tanh(), net(ops.Add(), *pair)) for pair in ((a, b), (b, a))]
    different = [
        net(ops.Sub(), a, b),
        net(ops.Sub(), b, a),
        net(ops.Add(ops.Activation.RELU), a, b),
    ]
    result = net.optimize("merge_common_subexpressions", *same, *different)
    assert result.ops == ["Add", "Tanh", "Sub", "Sub", "Add"]


def test_constants_merge_only_when_type_and_bytes_are_equal():
    net = Net()
    x, numbers = net.input(2, 2), np.float32([1, 2])
    constants = [numbers, numbers.copy(), numbers[::-1], numbers.reshape(2, 1)]
    result = net.optimize("merge_duplicate_constants", *(net(ops.Add(), x, c) for c in constants))
    first, *rest = (node.inputs[1] for node in result.nodes)
    assert [value is first for value in rest] == [True, False, False]

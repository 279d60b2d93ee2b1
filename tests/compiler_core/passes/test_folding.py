import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Quantization, Symbol
from compiler_core.ops import compose
from compiler_core.passes import PASSES
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from tests.helpers.nets import BATCH, Net

SHAPES = "fold_shape_arithmetic fold_constants"


def test_constants_fold_through_a_chain():
    net = Net()
    factor = net(ops.Rsqrt(), net(ops.Add(), net(ops.Square(), net.weights(4)), net.scalar(0.1)))
    assert net.optimize("fold_constants", net(ops.Mul(), net.input(4), factor)).ops == ["Mul"]


def test_a_fold_may_not_grow_the_file_much():
    net = Net()
    outer = net(ops.Mul(), net.weights(100, 1), net.weights(100))
    result = net.optimize("fold_constants", net(ops.Add(), net.input(100), outer))
    assert not result.changed and "would add 39,200 bytes" in result.reasons


def test_compressed_weights_stay_compressed():
    net = Net()
    halves = net(ops.Dequantize(), net.constant(np.float16([1, 2, 3])))
    scaled = net.constant(np.int8([1, 2, 3]), Quantization((0.5,), (1,)))
    doubled = net(ops.Dequantize(), net(ops.Add(), scaled, scaled))
    y = net(ops.Add(), net(ops.Add(), net.input(3), halves), doubled)
    result = net.optimize("fold_constants", y)
    assert not result.changed and "quantized" in result.reasons


def test_an_index_out_of_range_is_not_wrapped_around():
    net, log = Net(), PassLog()
    module = net.module(net(ops.Gather(), net.weights(3), net.ints([-1])))
    assert run_rules(module, [PASSES["fold_constants"]], log) == []
    assert "not defined" in log.events[0]["reason"]


def test_a_transposed_constant_has_its_own_knob_and_is_not_copied():
    def optimized(passes):
        net = Net()
        weights = net.weights(2, 3, 4)
        y = net(ops.Add(), net.input(4, 2, 3), net(ops.Transpose((2, 0, 1)), weights))
        return weights, net.optimize(passes, y)

    assert not optimized("fold_constants")[1].changed
    weights, result = optimized("fold_transpose_of_const")
    assert np.shares_memory(result.nodes[0].inputs[1].data, weights.data)


def test_a_per_channel_constant_is_not_transposed():
    net, log = Net(), PassLog()
    weights = net.constant(np.int8([[1, 2], [3, 4]]), Quantization((0.5, 2.0), (0, 0)))
    module = net.module(net(ops.Transpose((1, 0)), weights))
    assert run_rules(module, [PASSES["fold_transpose_of_const"]], log) == []
    assert "per channel" in log.events[0]["reason"]


def test_a_flatten_folds_and_the_batch_stays_open():
    net = Net()
    x = net.input(BATCH, 2, 3, 4)
    target = compose.vector(net, [compose.element(net, net(ops.Shape(), x), 0), -1, 4])
    (node,) = net.optimize(SHAPES, net(ops.Reshape(), x, target)).nodes
    assert node.inputs[1].data.tolist() == [-1, 6, 4] and node.output.shape == (BATCH, 6, 4)


def test_fixed_dimensions_fold_beside_an_open_one():
    net = Net()
    x = net.input(BATCH, 2, 3, 1)
    sides = net(ops.Slice(), net(ops.Shape(), x), net.ints([1]), net.ints([2]))
    y = net(ops.ResizeNearestNeighbor(), x, net(ops.Mul(), sides, net.ints(2)))
    assert net.optimize(SHAPES, y).ops == ["ResizeNearestNeighbor"]


def test_two_open_dimensions_keep_their_arithmetic():
    net = Net()
    x = net.input(BATCH, Symbol.named("length"), 4)
    leading = net(ops.Slice(), net(ops.Shape(), x), net.ints([0]), net.ints([2]))
    y = net(ops.Reshape(), x, net(ops.Concat(0), leading, net.ints([2, 2])))
    result = net.optimize(SHAPES, y)
    assert not result.changed and "more than one open dimension" in result.reasons


def test_an_open_size_is_not_taken_for_a_number():
    net = Net()
    size = net(ops.Cast(DType.FLOAT32), net(ops.Shape(), net.input(BATCH)))
    assert net.optimize(SHAPES, size).ops == ["Shape", "Cast"]

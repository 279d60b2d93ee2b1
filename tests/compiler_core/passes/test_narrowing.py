"""The passes that compute less: only what is read, and before a tensor is enlarged."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, Symbol
from compiler_core.ir.costs import macs
from compiler_core.ir.sharing import Freedom, SharedWeights
from compiler_core.nn.loops import stacking_loop
from compiler_core.ops import compose
from tests.helpers.nets import BATCH, Net
from tests.helpers.rewrites import ADD, MUL, RELU, SAME, also_inner, check, int8

LENGTH = Symbol.named("length")
DENSE, HEADS_FIRST = ops.FullyConnected(keep_num_dims=True), ops.Transpose((0, 2, 1, 3))
NARROW = "compute_only_what_is_read"


def scaled_weights(n, *shape):
    return n.constant(n.weights(*shape).data / np.float32(np.prod(shape[1:])))


def dense(n, x, width, op=DENSE):
    return n(op, x, scaled_weights(n, width, x.shape[-1]), n.weights(width))


def conv(n, x, width, window=1, **attributes):
    kernel = scaled_weights(n, width, window, window, x.shape[3])
    return n(ops.Conv2D(**attributes), x, kernel, n.weights(width))


def cut(n, x, axis, start, stop=None):
    return compose.slice_axes(n, x, {axis: slice(start, stop)})


def token(n, x, index):
    bounds = [0, index, 0], [0, index + 1, 0], [1, 1, 1]
    return n(ops.StridedSlice(0b101, 0b101, 0b010), x, *map(n.ints, bounds))


def tokens(n, length=32):
    return dense(n, n.input(2, length, 64), 64)


def block(n, x, *masks, causal=False):
    def heads():
        return n(HEADS_FIRST, n(ops.Reshape(), dense(n, normed, 64), n.ints([2, -1, 4, 16])))

    normed = n(ops.LayerNorm(0.01), x)
    mixed = n(ops.Attention(0.25, causal), heads(), heads(), heads(), *masks)
    x = n(ADD, x, dense(n, n(ops.Reshape(), n(HEADS_FIRST, mixed), n.ints([2, -1, 64])), 64))
    return n(ADD, x, dense(n, n(ops.Gelu(), dense(n, n(ops.RmsNorm(0.01), x), 512)), 64))


def rows_of_layers(result):
    layers = (node for node in result.nodes if isinstance(node.op, ops.FullyConnected))
    return [node.output.shape[1] for node in layers]


def last_token_kept(n, x):
    """x[:, -1:], as PyTorch exports it."""
    begin = compose.vector(n, [0, n(ADD, compose.size_of(n, n.graph.inputs[0], 1), -1), 0])
    return n(ops.Slice(), x, begin, n.ints([-1, 1, -1]))


def visible(n, *shape):
    return n(ops.Greater(), n.input(*shape), 0)


@pytest.mark.parametrize(
    ("length", "mask", "causal", "read", "rows"),
    [
        (16, None, False, lambda n, y: token(n, y, 0), 1),
        (16, lambda n: n.input(2, 1, 16, 16), False, lambda n, y: cut(n, y, 1, 3, 7), 4),
        (16, lambda n: visible(n, 2, 1, 1, 16), True, lambda n, y: token(n, y, 5), 1),
        (16, None, True, lambda n, y: n(ops.Gather(1), y, n.ints([9, 2])), 2),
        (16, None, False, lambda n, y: n(ADD, token(n, y, 0), token(n, y, 1)), 2),
        (16, None, True, lambda n, y: n(ops.Gather(1), y, n(ops.ArgMax(0), n.input(16))), 1),
        (LENGTH, None, True, lambda n, y: token(n, y, -1), 1),
        (LENGTH, None, False, last_token_kept, 1),
        (LENGTH, lambda n: n.input(LENGTH, LENGTH), False, lambda n, y: token(n, y, 1), 1),
    ],
)
def test_the_last_block_runs_on_the_tokens_that_are_read(length, mask, causal, read, rows):
    n = Net()
    result = block(n, n.input(2, length, 64), *([mask(n)] if mask else []), causal=causal)
    found = rows_of_layers(n.optimize(NARROW, read(n, result)))
    # The keys and the values need every token.
    assert found.count(rows) == 4 and len(found) == 6


def last_of_each(n, x, count=None):
    """As a decoder's classifier reads the last token before each sample's padding."""
    last = n(ops.ArgMax(1), n.input(count or x.shape[0], x.shape[1]))
    samples = n(ops.ArgMax(1), n.input(count or x.shape[0], x.shape[0]))
    return n(ops.GatherNd(), x, n(ops.Pack(1), samples, last))


@pytest.mark.parametrize("length", [16, LENGTH])
def test_the_layers_after_the_last_attention_run_on_a_token_of_each_sample(length):
    n = Net()
    result = n.optimize(NARROW, last_of_each(n, block(n, n.input(2, length, 64), causal=True)))
    assert rows_of_layers(result) == [length] * 3 + [1] * 3


def test_coordinates_stop_at_what_only_one_of_their_axes_spans():
    n = Net()
    placed = n(ADD, dense(n, n.input(BATCH, 32, 64), 64), n.weights(32, 64))
    result = n.optimize(NARROW, last_of_each(n, dense(n, n(MUL, placed, n.weights(64)), 64)))
    assert rows_of_layers(result) == [32, 1]


def recurrent(n, steps=20, **attributes):
    constants = scaled_weights(n, 24, 3), scaled_weights(n, 24, 8), n.weights(24), n.weights(24)
    lengths = [n.ints([steps, 7])] if attributes.get("has_lengths") else []
    inputs = [n.input(steps, 2, 3), *constants, n.input(2, 8), *lengths]
    return n.node(ops.Gru(**attributes), inputs).outputs


def step(n, x, index):
    bounds = [index, 0, 0], [index + 1, 0, 0], [1, 1, 1]
    return n(ops.StridedSlice(0b110, 0b110, 0b001), x, *map(n.ints, bounds))


def gathered_last(n, x):
    """As ONNX counts from the end."""
    return n(ops.Gather(0), x, n(ADD, compose.size_of(n, n.graph.inputs[0], 0), -1))


@pytest.mark.parametrize(
    ("steps", "backwards", "read", "steps_left"),
    [
        (20, False, lambda n, y: step(n, y, 19), 20),
        (20, False, lambda n, y: step(n, y, 0), 1),
        (20, True, lambda n, y: step(n, y, 19), 1),
        (20, True, lambda n, y: step(n, y, 0), 20),
        (20, False, lambda n, y: cut(n, n(ops.Pack(0), y, n.input(20, 2, 8)), 1, 19), 20),
        (LENGTH, False, lambda n, y: step(n, y, -1), LENGTH),
        (LENGTH, True, lambda n, y: step(n, y, -1), 1),
        (LENGTH, False, gathered_last, LENGTH),
    ],
)
def test_one_end_of_a_recurrent_layer_needs_no_stack_of_steps(steps, backwards, read, steps_left):
    n = Net()
    result = n.optimize(NARROW, read(n, recurrent(n, steps, backwards=backwards)[0]))
    ((every_step, _),) = (node.outputs for node in result.nodes if isinstance(node.op, ops.Gru))
    assert every_step.shape[0] == steps_left
    assert steps_left == 1 or not every_step.uses


def padded_conv(n, before, after, **attributes):
    margins = n.ints([[0, 0], [before, after], [1, 1], [0, 0]])
    return conv(n, n(ops.Pad(), n.input(1, 16, 8, 16), margins), 16, 3, **attributes)


def product(n, adj_x=False, adj_y=False):
    return n(ops.BatchMatMul(adj_x, adj_y), n.input(4, 48, 48), n.input(1, 48, 48))


def gated(n):
    gate, up = n.node(ops.Split(2, 2), [tokens(n)]).outputs
    return n(MUL, n(ops.Logistic(), gate), up)


def rotated(n):
    return n(ops.RotaryEmbedding(), tokens(n), n.input(32, 64), n.input(32, 64))


def looked_up(n):
    return dense(n, n(ops.Gather(), n.weights(9, 64), n.ints(np.arange(32) % 9)), 64)


@pytest.mark.parametrize(
    ("build", "axis", "span"),
    [
        (tokens, 2, (8, 16)),
        (lambda n: n(DENSE, n.input(64, 64), n.weights(32, 64), n.weights(1, 32)), 1, (8, 16)),
        (tokens, 0, (1, 2)),
        (gated, 1, (0, 2)),
        (rotated, 1, (30, 32)),
        (looked_up, 0, (3, 5)),
        (lambda n: n(ops.Softmax(), tokens(n)), 1, (4, 8)),
        (lambda n: n(MUL, n(ADD, tokens(n), n.input(32, 1)), n.input(64)), 1, (4, 8)),
        (lambda n: n(ops.Sum((0,)), tokens(n)), 0, (4, 8)),
        (lambda n: n(ops.Mean((2,), True), tokens(n)), 1, (4, 8)),
        (lambda n: n(ops.Concat(2), tokens(n), tokens(n)), 1, (4, 8)),
        (lambda n: n(ops.Tanh(), cut(n, tokens(n), 2, 0, 63)), 1, (4, 8)),
        (lambda n: n(ops.Transpose((1, 2, 0)), tokens(n)), 0, (4, 8)),
        (lambda n: n(ops.Reshape(), tokens(n), n.ints([2, 4, 8, 64])), 1, (1, 2)),
        (product, 0, (1, 2)),
        (product, 1, (4, 8)),
        (product, 2, (4, 8)),
        (lambda n: product(n, True, True), 1, (4, 8)),
        (lambda n: product(n, True, True), 2, (4, 8)),
        (lambda n: padded_conv(n, 2, 2), 1, (0, 5)),
        (lambda n: padded_conv(n, 2, 2), 1, (14, 18)),
        (lambda n: padded_conv(n, 9, 0), 1, (0, 2)),
        (lambda n: padded_conv(n, 1, 2, stride=(2, 1), dilation=(2, 1)), 1, (2, 4)),
        (lambda n: padded_conv(n, 0, 0), 3, (2, 4)),
        (lambda n: n(ops.MaxPool2D(window=(3, 2), stride=(2, 2)), padded_conv(n, 1, 1)), 1, (1, 3)),
    ],
)
def test_a_slice_moves_up(build, axis, span):
    n = Net()
    output = cut(n, build(n), axis, *span)
    before = sum(map(macs, n.graph))
    assert sum(map(macs, n.optimize(NARROW, output).nodes)) <= before / 2


def shared(layer):
    layer.producer.inputs[1].shared = SharedWeights(0, Freedom.FUSE)
    return layer


def grouped(n):
    return n(ops.Conv2D(), n.input(1, 16, 16, 32), n.weights(32, 1, 1, 16))


def attended(n):
    return n(ops.Attention(0.1), *(n.input(4, 32, 32) for _ in range(3)))


def stacked_by_a_loop(n):
    def body(inner, variables, shared):
        return [inner(ops.Tanh(), variables[1])] * 2

    return stacking_loop(n, 32, [n.input(2, 64)], [], body)[1]


def reversed_batch(n):
    bounds = [0, 0, 0], [0, 1, 0], [-1, 1, 1]
    return n(ops.StridedSlice(0b101, 0b101, 0b010), tokens(n, LENGTH), *map(n.ints, bounds))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: also_inner(cut(n, tokens(n), 1, 0, 1)), None),
        (lambda n: (cut(n, y := tokens(n), 1, 0, 1), cut(n, y, 1, 31)), None),
        (lambda n: (cut(n, y := tokens(n), 1, 0, 1), cut(n, y, 0, 1)), None),
        (lambda n: cut(n, n(ops.Softmax(), tokens(n)), 2, 0, 1), None),
        (lambda n: cut(n, n(ops.LayerNorm(0.1, (1, 2)), tokens(n)), 1, 0, 1), None),
        (lambda n: cut(n, n(ops.Cumsum(1), tokens(n)), 1, 5, 6), None),
        (lambda n: cut(n, n(ops.Floor(), n.input(64, 512)), 0, 5, 6), None),
        (lambda n: cut(n, rotated(n), 2, 0, 8), None),
        (lambda n: cut(n, attended(n), 2, 0, 8), None),
        (lambda n: cut(n, n(ops.Reshape(), tokens(n), n.ints([2, 8, 4, 64])), 2, 0, 1), None),
        (lambda n: cut(n, conv(n, n.input(1, 16, 16, 16), 16, 3, padding=SAME), 1, 0, 1), None),
        (lambda n: cut(n, grouped(n), 3, 16), None),
        (lambda n: cut(n, shared(tokens(n)), 2, 0, 8), None),
        (lambda n: cut(n, n(ADD, x := int8(n, 64, 512), x), 0, 0, 1), None),
        (lambda n: token(n, n(ADD, n.input(2, LENGTH, 4), n.input(2, BATCH, 4)), 1), None),
        (reversed_batch, None),
        (lambda n: step(n, recurrent(n)[0], 18), None),
        (lambda n: step(n, recurrent(n, has_lengths=True)[0], 19), None),
        (lambda n: cut(n, recurrent(n)[1], 0, 0, 1), None),
        (lambda n: (step(n, (results := recurrent(n))[0], 0), results[1]), None),
        (lambda n: last_of_each(n, n(ops.LayerNorm(0.1, (1, 2)), tokens(n))), None),
        (lambda n: last_of_each(n, n(ops.Transpose((1, 0, 2)), tokens(n))), None),
        (lambda n: last_of_each(n, n(ops.Reshape(), tokens(n), n.ints([2, 32, 8, 8]))), None),
        (lambda n: n(ops.GatherNd(), tokens(n), n.ints([[1, 2, 3]])), None),
        (lambda n: last_of_each(n, tokens(n), LENGTH), "may be 0"),
        (lambda n: n(ops.Gather(1), tokens(n), n(ops.ArgMax(1), n.input(LENGTH, 9))), "may be 0"),
        (lambda n: cut(n, stacked_by_a_loop(n), 0, 31), None),
        (lambda n: cut(n, n(ADD, n.input(8), n.input(8)), 0, 0, 1), "gains nothing"),
        (lambda n: n(ops.Gather(1), tokens(n), n.ints([0, 2] * 20)), "gains nothing"),
    ],
)
def test_a_slice_stays(build, outcome):
    check(NARROW, build, outcome)


def test_an_uploaded_tflite_file_keeps_its_slices():
    n = Net()
    n.graph.from_tflite = True
    assert "not made larger" in n.optimize(NARROW, cut(n, tokens(n), 1, 0, 1)).reasons


def joint_heads(n, layer=dense, tanh=False):
    joint = layer(n, n.input(1, 256, 16), 96)
    joint = n(ops.Tanh(), joint) if tanh else joint
    heads = n(HEADS_FIRST, n(ops.Reshape(), joint, n.ints([1, 256, 6, 16])))
    return n.node(ops.Split(1, 3), [heads]).outputs


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (joint_heads, ["FullyConnected", "Reshape", "Transpose"] * 3),
        (lambda n: joint_heads(n, tanh=True), None),
        (lambda n: joint_heads(n, lambda *given: shared(dense(*given))), None),
        (lambda n: (*(parts := joint_heads(n)), parts[0].producer.inputs[0]), None),
        (lambda n: n.node(ops.Split(1, 2), [tokens(n)]).outputs, None),
        (lambda n: n.node(ops.Split(1, 4), [dense(n, n.input(1, 8), 8)]).outputs, "gains nothing"),
    ],
)
def test_split_joint_layer(build, outcome):
    check("split_joint_layer", build, outcome)


def enlarged(n, op=ops.ResizeBilinear(half_pixel_centers=True), width=32):  # noqa: B008
    return n(op, n.input(BATCH, 4, 5, width), n.ints([16, 16]))


def head(n, axis=3, **attributes):
    maps = (
        enlarged(n, width=128),
        enlarged(n, ops.ResizeNearestNeighbor(), 128),
        n.input(BATCH, 16, 16, 128),
    )
    return conv(n, n(ops.Concat(axis), *maps), 16, **attributes)


HEAD = ["Conv2D", "ResizeBilinear", "Conv2D", "ResizeNearestNeighbor", "Conv2D", "Add", "Add"]


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: conv(n, enlarged(n), 32), ["Conv2D", "ResizeBilinear"]),
        (lambda n: dense(n, enlarged(n), 32), ["FullyConnected", "ResizeBilinear"]),
        (
            lambda n: conv(n, enlarged(n, ops.ResizeBilinear(True)), 32, activation=RELU),
            ["Conv2D", "ResizeBilinear", "Relu"],
        ),
        (head, HEAD),
        (lambda n: head(n, activation=RELU), [*HEAD, "Relu"]),
        (lambda n: head(n, axis=1), None),
        (lambda n: conv(n, enlarged(n), 32, 3), None),
        (lambda n: conv(n, enlarged(n), 32, stride=(2, 2)), None),
        (lambda n: also_inner(conv(n, enlarged(n), 32)), "used elsewhere"),
        (lambda n: shared(head(n)), "shared"),
        (lambda n: n(ops.Conv2D(), enlarged(n), n.input(4, 1, 1, 32), n.weights(4)), "constant"),
        (lambda n: n(ops.Cast(DType.INT32), conv(n, enlarged(n), 32)), "last bit"),
        (
            lambda n: conv(n, n(ops.ResizeBilinear(), n.input(1, 16, 16, 32), n.ints([4, 4])), 32),
            "gains nothing",
        ),
    ],
)
def test_move_layer_before_resize(build, outcome):
    check("move_layer_before_resize", build, outcome)


def test_a_head_merges_with_the_dense_layer_that_widens_its_map():
    def build(n):
        wide = dense(n, n.input(1, 4, 4, 8), 64)
        return conv(n, n(ops.ResizeBilinear(), wide, n.ints([16, 16])), 64)

    check(
        "move_layer_before_resize merge_linear_layers", build, ["FullyConnected", "ResizeBilinear"]
    )

"""Composite operators, decomposed and run in LiteRT, against their formulas in NumPy."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.devices.knobs import enabled_passes
from compiler_core.ir import DType, ShapeError, Symbol
from compiler_core.nn import attention, norms, rnn
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from tests.helpers import litert
from tests.helpers.compiling import assert_close, normal
from tests.helpers.nets import Net, write_module


def check(folder, build, arrays, *expected, open_axes=()):
    """With no pass and with all, on both sets of kernels. Returns the optimized graph's nodes."""
    net = Net()

    def input_for(array):
        shape = [
            Symbol.named(f"n{size}") if axis - array.ndim in open_axes and size > 1 else size
            for axis, size in enumerate(array.shape)
        ]
        return net.input(*shape, dtype=DType.of(array.dtype))

    results = build(net, *map(input_for, arrays))
    plain = net.module(*(results if isinstance(results, list) else [results]))
    optimized = plain.clone()
    run_rules(optimized, enabled_passes({}), PassLog())
    inputs = {f"x{at}": array for at, array in enumerate(arrays)}
    for name, module in (("plain", plain), ("optimized", optimized)):
        path = write_module(module, folder / f"{name}.tflite")
        for xnnpack in (False, True):
            actual = litert.run(path, inputs, xnnpack=xnnpack)
            for at, array in enumerate(expected):
                assert_close(actual[f"y{at}"], array.astype(np.float32))
    nodes = list(optimized.nodes())
    assert all(value.rank <= 4 for node in nodes for value in node.outputs)
    return nodes


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)


def test_layer_and_rms_norm(tmp_path):
    x, gain, offset = normal(2, 3, 4) + 2, normal(3, 4), normal(4)

    def build(net, x):
        g, b = net.constant(gain), net.constant(offset)
        return [norms.layer_norm(net, x, (1, 2), 0.1, g, b), norms.rms_norm(net, x, [-1], 0.1, b)]

    rms = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 0.1) * offset
    check(tmp_path, build, [x], standardized(x, (1, 2)) * gain + offset, rms)


@pytest.mark.parametrize(("axis", "groups"), [(1, 2), (-1, 3), (2, 2), (1, 6), (-1, 1)])
@pytest.mark.parametrize("is_open", [False, True])
def test_group_norm(tmp_path, axis, groups, is_open):
    first, gain, offset = normal(2, 6, 4, 5) + 1, normal(6), normal(6, seed=1)
    rows = standardized(first.reshape(2, groups, -1), -1).reshape(first.shape)
    expected = rows * gain[:, None, None] + offset[:, None, None]

    def build(net, x):
        return norms.group_norm(net, x, groups, axis, 0.1, net.constant(gain), net.constant(offset))

    x, expected = (np.moveaxis(array, 1, axis).copy() for array in (first, expected))
    others = [other - 4 for other in range(4) if other != axis % 4]
    check(tmp_path, build, [x], expected, open_axes=others if is_open else ())


def attended(q, k, v, mask=None, causal=False, softcap=0.0):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.astype(float) @ k.mT / np.sqrt(q.shape[-1])
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def mask_of(kind, *shape):
    """Its first row hides every key."""
    sees = normal(*shape) > -0.5
    sees[(0,) * (len(shape) - 1)] = len(shape) == 1 and sees
    return sees if kind is bool else np.where(sees, normal(*shape, seed=1), np.float32(-np.inf))


@pytest.mark.parametrize(
    ("key_heads", "mask", "options"),
    [
        (6, None, {}),
        (1, None, {"causal": True}),
        (3, None, {"causal": True, "softcap": 0.7}),
        (6, mask_of(bool, 5, 7), {}),
        (3, mask_of(bool, 2, 1, 1, 7), {}),
        (3, mask_of(bool, 2, 1, 5, 7), {"causal": True}),
        (3, mask_of(float, 6, 5, 7), {}),
        (3, mask_of(float, 6, 1, 7), {"causal": True}),
        (6, mask_of(float, 7), {"softcap": 2.0}),
    ],
)
@pytest.mark.parametrize("open_axes", [(), (-4, -2)])
def test_attention(tmp_path, key_heads, mask, options, open_axes):
    arrays = [normal(2, 6, 5, 4), normal(2, key_heads, 7, 4), normal(2, key_heads, 7, 3)]
    arrays += [] if mask is None else [mask]

    def build(net, *inputs):
        return attention.attention(net, *inputs, **options)

    nodes = check(tmp_path, build, arrays, attended(*arrays, **options), open_axes=open_axes)
    cache_readers = [n for n in nodes if {"x1", "x2"} & {x.name for x in n.inputs}]
    assert {node.op.name for node in cache_readers} <= {"BatchMatMul", "Shape"}


def test_an_open_number_of_queries_broadcasts_against_the_mask():
    net, queries, rows = Net(), Symbol.named("queries"), Symbol.named("rows")
    query, keys, mask = net.input(queries, 4), net.input(7, 4), net.input(rows, 7)
    assert attention.attention(net, query, keys, keys, mask).shape[0] not in (queries, rows)


def test_layers_that_share_a_mask_prepare_it_once(tmp_path):
    x, mask = normal(2, 3, 5, 4), mask_of(bool, 2, 1, 5, 5)

    def build(net, x, mask):
        for _ in range(3):
            x = attention.attention(net, x, x, x, mask, causal=True)
        return x

    expected = x
    for _ in range(3):
        expected = attended(expected, expected, expected, mask, causal=True)
    names = [node.op.name for node in check(tmp_path, build, [x, mask], expected)]
    assert names.count("Select") == names.count("ReduceAny") == 1


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("pairs", [2, 4])
def test_rotary_embedding(tmp_path, interleaved, pairs):
    x, angles = normal(2, 3, 5, 8), normal(5, pairs)
    first = np.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    expected = x.copy()
    expected[..., first], expected[..., second] = turned.real, turned.imag

    def build(net, *inputs):
        return attention.rotary_embedding(net, *inputs, interleaved=interleaved)

    check(tmp_path, build, [x, np.cos(angles), np.sin(angles)], expected, open_axes=(-4, -2))


@pytest.mark.parametrize("starts", [3, 9, [4, 0], [-1, 9]])
def test_cache_update(tmp_path, starts):
    cache, update, starts = normal(2, 3, 7, 4), normal(2, 3, 2, 4), np.array(starts, np.int64)
    expected = cache.copy()
    for item, start in enumerate(np.broadcast_to(starts, 2).clip(0, 5)):
        expected[item, :, start : start + 2] = update[item]

    def build(net, *inputs):
        return attention.update_cache(net, *inputs, axis=-2)

    nodes = check(tmp_path, build, [cache, update, starts], expected)
    if not starts.ndim:
        assert [node.op.name for node in nodes if node.output.rank == 4] == ["DynamicUpdateSlice"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(of_input, of_state, h, c):
    i, f, g, o = np.split(of_input + of_state, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(of_input, of_state, h):
    (xr, xz, xn), (hr, hz, hn) = np.split(of_input, 3, -1), np.split(of_state, 3, -1)
    z = sigmoid(xz + hz)
    return ((1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * h,)


def rnn_step(of_input, of_state, h):
    return (np.tanh(of_input + of_state),)


@pytest.mark.parametrize(
    ("cell", "step"), [(ops.Lstm(), lstm_step), (ops.Gru(), gru_step), (ops.Rnn(), rnn_step)]
)
@pytest.mark.parametrize("steps", [3, 20])
def test_both_directions_of_a_recurrent_layer(tmp_path, cell, step, steps):
    x, rows = normal(steps, 2, 5), 3 * cell.gate_count
    shapes = [(rows, 5), (rows, 3), (rows,), (rows,)]
    sides = [[normal(*s, seed=4 * side + at) / 2 for at, s in enumerate(shapes)] for side in (0, 1)]
    outputs, finals = np.zeros((steps, 2, 2, 3)), []
    for side, (w, r, input_bias, state_bias) in enumerate(sides):
        states = [np.zeros((2, 3))] * cell.state_count
        for at in range(steps)[:: -1 if side else 1]:
            states = step(x[at] @ w.T + input_bias, states[0] @ r.T + state_bias, *states)
            outputs[at, :, side] = states[0]
        finals += states

    def build(net, x):
        weights = [rnn.Weights(*map(net.constant, side)) for side in sides]
        outputs, (forward, backward) = rnn.bidirectional(net, cell, x, weights)
        return [outputs, *forward, *backward]

    nodes = check(tmp_path, build, [x], outputs.reshape(steps, 2, 6), *finals, open_axes=[-2])
    assert any(node.op.name == "While" for node in nodes) == (steps == 20)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (ops.GroupNorm(0.1, 4), [(2, 6)], "6 channels do not make 4 equal groups"),
        (ops.Attention(1), [(5, 2, 4), (2, 3, 4), (2, 3, 4)], "5 query heads cannot share 2"),
        (ops.Attention(1), [(2, 4), (3, 5), (3, 4)], "the features of queries and keys differ"),
        (ops.RotaryEmbedding(), [(2, 4), (2, 3), (2, 3)], "3 of 4 features cannot be turned"),
        (ops.CacheUpdate(0), [(2, 4), (3, 4), ()], "3 positions do not fit into a cache of 2"),
    ],
)
def test_inputs_that_do_not_fit(op, shapes, message):
    net = Net()
    with pytest.raises(ShapeError, match=message):
        net(op, *(net.input(*shape) for shape in shapes))

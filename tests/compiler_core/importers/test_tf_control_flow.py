"""Branches, loops and lists, as TF2 functions and as TF1 frames."""

from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf

from compiler_core.importers.tensorflow.control import MAX_UNROLLED_TRIPS
from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import concrete, save_graph

v1 = tf.compat.v1
W = normal(4, 4) / 2
LONG = MAX_UNROLLED_TRIPS + 1


@contextmanager
def dialect(name):
    if name == "tf1":
        v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def loop(count, body, *initial, invariants=None):
    shapes = invariants and tuple(map(tf.TensorShape, [[], *invariants]))
    return tf.while_loop(
        lambda i, *_: i < count, lambda i, *rest: (i + 1, *body(i, *rest)), (0, *initial), shapes
    )[1:]


def branches(x):
    is_up = x[0, 0] > 0.5
    first, second = tf.cond(is_up, lambda: (x @ W, x), lambda: (tf.sin(x), tf.constant(W)))
    # The same predicate again, and a branch within a branch.
    inner = lambda: tf.cond(x[0, 1] > 0.5, lambda: first * 2, lambda: first[:1] - 1)  # noqa: E731
    return tf.cond(is_up, inner, lambda: -first), second


def cases(x):
    arms = [lambda k=k: x * (k + 2.0) for k in range(3)]
    return [tf.switch_case(tf.cast(x[0, column] * 3, tf.int32), arms) for column in range(4)]


def recurrence(x):
    length = tf.shape(x)[0]
    rows = tf.TensorArray(tf.float32, length).unstack(x)

    def step(i, state, history):
        state = tf.tanh(state @ W + rows.read(i))
        return state, history.write(i, state)

    history = tf.TensorArray(tf.float32, length, clear_after_read=False)
    state, history = loop(length, step, tf.zeros([1, 4]), history)
    return (
        state,
        history.stack(),
        history.read(0),
        history.concat() * tf.cast(history.size(), tf.float32),
    )


def growing(x):
    def step(i, joined, pieces):
        piece = tf.boolean_mask(x, x[:, 0] > tf.cast(i, tf.float32) / 3)
        return tf.concat([joined, x[i : i + 1] * 2], 0), pieces.write(i, piece)

    pieces = tf.TensorArray(
        tf.float32, 0, dynamic_size=True, infer_shape=False, clear_after_read=False
    )
    joined, pieces = loop(tf.shape(x)[0], step, x[:1], pieces, invariants=[[None, 4], None])
    return joined, pieces.concat(), pieces.size()


def nested(x):
    def step(i, total):
        (inner,) = loop(i, lambda j, y: [tf.sin(y @ W)], total)
        return [tf.cond(i % 2 > 0, lambda: inner + x, lambda: inner - x)]

    return loop(tf.shape(x)[0] + 1, step, x)


def swapping(x):
    return loop(tf.shape(x)[0], lambda i, a, b, c: (b, a + c, tf.constant(2.0)), x, -x, x[0, 0])[:2]


def written_in_a_branch(x):
    def step(i, rows):
        return [tf.cond(x[i, 0] > 0.5, lambda: rows.write(rows.size(), x[i]), lambda: rows)]

    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x[0] * 2)
    return [loop(tf.shape(x)[0], step, rows)[0].stack()]


def higher_order(x):
    return (
        tf.map_fn(lambda row: tf.sort(row) * row, x),
        tf.scan(lambda total, row: total / 2 + row, x, reverse=True),
        tf.foldl(lambda total, row: total / 2 - row, x),
    )


def until_small(x):
    return tf.while_loop(lambda y: tf.reduce_max(abs(y)) > 0.7, lambda y: [y * 0.8], [x])


def calling(x):
    layer = tf.function(lambda y: tf.tanh(y @ W) + 1, autograph=False)
    return loop(tf.shape(x)[0], lambda i, y: [layer(y)], x)


MODELS = [
    branches,
    cases,
    recurrence,
    growing,
    nested,
    swapping,
    written_in_a_branch,
    higher_order,
    until_small,
    calling,
]


def check(compiled, model, rows):
    source = concrete(model, (rows, 4))
    for seed in range(6):
        x = normal(rows or seed + 1, 4, seed=seed) + 0.5
        expected = tf.nest.flatten(source(tf.constant(x)))
        actual = litert.run(compiled.model, {"x0": x}, xnnpack=seed % 2)
        for index, wanted in enumerate(expected):
            assert_close(actual[f"y{index}"], wanted)


@pytest.mark.parametrize("rows", [None, 3])
@pytest.mark.parametrize("name", ["tf1", "tf2"])
@pytest.mark.parametrize("model", MODELS)
def test_control_flow(tmp_path, model, name, rows):
    with dialect(name):
        path = save_graph(tmp_path, model, (rows, 4))
    compiled = compile_file(path)
    check(compiled, model, rows)
    assert all(output["name"][0] == "y" for output in compiled.report["interface"][0]["outputs"])


@pytest.mark.parametrize(("rows", "stays"), [(5, False), (LONG, True), (None, True)])
def test_only_a_short_loop_of_fixed_length_is_unrolled(tmp_path, rows, stays):
    compiled = compile_file(save_graph(tmp_path, recurrence, (rows, 4)))
    assert ("WHILE" in compiled.operators) == stays
    # The weights stay a constant inside the loop, and the list needs no growing.
    assert "FULLY_CONNECTED" in compiled.operators and "PAD" not in compiled.operators
    check(compiled, recurrence, rows)


@pytest.mark.parametrize("name", ["tf1", "tf2"])
def test_a_fixed_predicate_leaves_one_side(tmp_path, name):
    def model(x):
        is_training = v1.placeholder_with_default(False, [])
        return tf.cond(is_training, lambda: tf.nn.dropout(x, 0.5), lambda: tf.tanh(x))

    with dialect(name):
        path = save_graph(tmp_path, model, (2, 4))
    assert compile_file(path).operators == ["TANH"]


def test_lists_outside_loops(tmp_path):
    raw, floats = tf.raw_ops, {"element_dtype": tf.float32, "element_shape": [4]}

    def model(x):
        rows = tf.TensorArray(tf.float32, 5, element_shape=[4]).scatter([3, 0, 1], x)
        pushed = raw.EmptyTensorList(max_num_elements=-1, **floats)
        for row in tf.unstack(x):
            pushed = raw.TensorListPushBack(input_handle=pushed, tensor=row * 2)
        rest, last = raw.TensorListPopBack(input_handle=pushed, **floats)
        longer = raw.TensorListResize(input_handle=rest, size=4)
        shape = raw.TensorListElementShape(input_handle=longer, shape_type=tf.int32)
        stacked = raw.TensorListStack(input_handle=longer, **floats)
        return rows.stack(), rows.gather([3, 1]), last, stacked, shape

    check(compile_file(save_graph(tmp_path, model, (3, 4))), model, 3)


def in_a_loop(effect):
    def step(i, y):
        with tf.control_dependencies([effect(y)]):
            return [tf.sin(y)]

    return lambda x: loop(tf.shape(x)[0], step, x)


@pytest.mark.parametrize("name", ["tf1", "tf2"])
def test_a_loop_that_writes_a_file_never_runs(tmp_path, name):
    target = tmp_path / "written"
    with dialect(name):
        model = in_a_loop(lambda y: tf.io.write_file(str(target), "ran"))
        path = save_graph(tmp_path, model, (None, 4))
    assert "WriteFile" in refusal(path, "unsafe_model").error.message
    assert not target.exists()


@pytest.mark.parametrize("name", ["tf1", "tf2"])
def test_prints_and_checks_in_a_loop_are_dropped(tmp_path, capfd, name):
    with dialect(name):
        model = in_a_loop(lambda y: tf.group(tf.print("printed", y), tf.assert_less(y, 1e9)))
        path = save_graph(tmp_path, model, (None, 4))
    x = normal(2, 4)
    assert_close(compile_file(path).run(x0=x)["y0"], np.sin(np.sin(x)))
    assert "printed" not in capfd.readouterr().err


@pytest.mark.parametrize("name", ["tf1", "tf2"])
def test_an_operator_that_we_lack_is_named_inside_a_branch(tmp_path, name):
    with dialect(name):
        path = save_graph(
            tmp_path,
            lambda x: tf.cond(x[0] > 0, lambda: tf.math.zeta(x, x, "rare"), lambda: x),
            (3,),
        )
    message = refusal(path, "unsupported_operator").error.message
    assert "Zeta at" in message and "rare" in message


def test_an_output_inside_a_tf1_loop_is_refused(tmp_path):
    with dialect("tf1"):
        path = save_graph(tmp_path, until_small, (3, 4))
    message = refusal(path, "invalid_settings", outputs=["while/mul"]).error.message
    assert "inside a branch or a loop" in message

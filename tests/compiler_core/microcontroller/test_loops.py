"""The tuning `remove_loop_variables`, and TensorFlow's loops."""

import keras
import pytest
import tensorflow as tf

from compiler_core import ops
from compiler_core.nn.loops import while_loop
from tests.helpers.compiling import compile_file
from tests.helpers.micro import ON_MICRO
from tests.helpers.nets import Net


@pytest.mark.parametrize(
    ("second_start", "second_step", "rounds", "carried"),
    [(0, 1, 3, 2), (1, 1, 3, 3), (0, 2, 3, 3), (0, 1, 0, 3)],
    ids=["both go", "another start", "another step", "no round"],
)
def test_only_what_is_carried_twice_goes(second_start, second_step, rounds, carried):
    def goes_on(build, variables, _):
        return [build(ops.Less(), variables[0], rounds)]

    def body(build, variables, _):
        first, second, state, _ = variables
        state = build(ops.Add(), build(ops.Sin(), state), build(ops.Cast(state.dtype), second))
        counters = build(ops.Add(), first, 1), build(ops.Add(), second, second_step)
        return [*counters, state, build(ops.ExpandDims(0), state)]

    net = Net()
    starts = [net.ints(0), net.ints(second_start), net.input(4), net.weights(1, 4)]
    result = net.optimize("remove_loop_variables", *while_loop(net, starts, [], goes_on, body)[1:])
    (loop,) = (node for node in result.nodes if isinstance(node.op, ops.While))
    assert len(loop.inputs) == carried


@pytest.mark.slow
def test_a_keras_layer_stays_a_loop_with_one_counter(tmp_path):
    keras.Sequential([keras.Input((6, 3)), keras.layers.GRU(4)]).save(path := tmp_path / "m.keras")
    operators = compile_file(path, **ON_MICRO).operators
    assert [operators.count(name) for name in ("WHILE", "TANH", "LESS")] == [1, 1, 1]


@pytest.mark.slow
def test_a_loop_that_grows_is_unrolled_and_one_signature_is_kept(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([2])])
    def grow(x):
        def body(i, y):
            return i + 1, tf.concat([y, tf.sin(y)], 0)

        shapes = tf.TensorShape([]), tf.TensorShape([None])
        return tf.while_loop(lambda i, _: i < 3, body, (0, x), shape_invariants=shapes)[1]

    tf.saved_model.save(tf.Module(), path := tmp_path / "m", {"serving_default": grow, "b": grow})
    compiled = compile_file(path, **ON_MICRO)
    assert compiled.operators.count("SIN") == 3
    assert list(compiled.report["dropped_signatures"]) == ["b"]

"""Operators that TensorFlow's converter imports for us."""

import pytest
import tensorflow as tf

from compiler_core.importers.tensorflow.bridge import BRIDGED
from compiler_core.importers.tensorflow.nodes import op_def
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import save_graph


def long_tail(x):
    ids = tf.cast(x[:, 0] > 0.5, tf.int32)
    sums = tf.math.segment_sum(x, tf.cumsum(ids, exclusive=True), name="sums")
    # Beside them, one that the converter itself lacks.
    spectrum = tf.signal.irfft(tf.complex(x, x))
    return (
        tf.tanh(sums),
        *tf.unique(ids * 7),
        tf.linalg.diag(x),
        tf.math.lgamma(x[0] ** 2 + 1),
        spectrum,
    )


def test_bridged_nodes_mix_with_native_ones_and_are_reported(tmp_path):
    compiled, x = compile_file(save_graph(tmp_path, long_tail, (None, 3))), normal(9, 3)
    actual = compiled.run(x0=x)
    for index, expected in enumerate(long_tail(x)):
        assert_close(actual[f"y{index}"], expected)
    assert compiled.report["importer"] == "bridge"
    assert "TensorFlow's converter imported SegmentSum at 'sums'." in compiled.report["notes"]
    assert compiled.report["verification"]["status"] == "passed"


def test_a_bridged_node_of_constants_is_a_constant(tmp_path):
    def model(x):
        return tf.transpose(x, tf.dynamic_stitch([[1, 0], [2]], [[2, 1], [0]]))

    compiled, x = compile_file(save_graph(tmp_path, model, (2, 3, 4))), normal(2, 3, 4)
    assert_close(compiled.run(x0=x)["y0"], x.transpose(1, 2, 0))
    assert compiled.operators == ["TRANSPOSE"]


def test_the_setting_turns_it_off(tmp_path):
    path = save_graph(tmp_path, long_tail, (None, 3))
    message = refusal(path, "unsupported_operator", bridge=False).error.message
    assert "SegmentSum at 'sums'" in message and "`bridge`" in message


def test_a_model_that_does_not_need_it_is_native(tmp_path):
    path = save_graph(tmp_path, lambda x: tf.reduce_sum(x, 1), (2, 3))
    assert compile_file(path).report["importer"] == "native"


def test_what_the_converter_refuses_too_names_the_node(tmp_path):
    path = save_graph(tmp_path, lambda x: tf.linalg.diag(x, "band", k=1), (3,))
    message = refusal(path, "unsupported_operator").error.message
    assert "refuses too at 'band'" in message


@pytest.mark.parametrize("op", sorted(BRIDGED))
def test_a_listed_operator_has_no_state_text_or_function(op):
    definition = op_def(op)
    assert not definition.is_stateful
    assert not any("func" in attribute.type for attribute in definition.attr)
    assert not {tf.string, tf.resource} & {
        tf.as_dtype(a.type) for a in definition.input_arg if a.type
    }

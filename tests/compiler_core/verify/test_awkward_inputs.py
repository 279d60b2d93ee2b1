"""Faults that only an awkward input shows. Each model also passes without its fault."""

import numpy as np
import pytest
import tensorflow as tf

from compiler_core import ops
from compiler_core.backends.tflite.runner import LiteRtRunner
from compiler_core.ir import DType
from compiler_core.ops import compose
from compiler_core.passes import PASSES
from compiler_core.rewrite import rule
from compiler_core.verify.running import Kernels
from tests.helpers import onnx_models
from tests.helpers.compiling import compile_file, normal, refusal
from tests.helpers.planting import nudged, wrong_where
from tests.helpers.tf_models import save_graph


def saved(folder, *arguments, **options):
    return onnx_models.saved(onnx_models.model(*arguments, **options), folder)


def assert_caught(path, plant, fault, samples=None):
    compile_file(path, samples)
    plant(fault)
    failed = refusal(path, "verification_failed", samples)
    assert failed.report["verification"]["pass"] == "planted"
    return failed.error.message


def length(edit, x):
    return compose.size_of(edit, x, 1)


def not_a_multiple_of(step):
    def condition(edit, x):
        rest = edit(ops.FloorMod(), length(edit, x), edit.ints(step))
        return edit(ops.NotEqual(), rest, edit.ints(0))

    return condition


@pytest.mark.parametrize(
    "condition",
    [
        not_a_multiple_of(32),
        not_a_multiple_of(2),
        lambda edit, x: edit(ops.Equal(), length(edit, x), edit.ints(1)),
        lambda edit, x: edit(ops.Greater(), length(edit, x), edit.ints(700)),
        lambda edit, x: edit(ops.Less(), edit(ops.Add(), x, edit.like(x, 20)), edit.like(x, 0)),
        lambda edit, x: edit(ops.Equal(), edit(ops.Mul(), x, x), edit(ops.Floor(), x)),
    ],
)
def test_a_fault_at_some_sizes_or_values(tmp_path, plant, condition):
    path = saved(tmp_path, "y = Sin(x)", "float[b,n] x")
    assert_caught(path, plant, wrong_where(condition))


def test_a_fault_at_a_size_that_no_sample_has(tmp_path, plant):
    path = saved(tmp_path, "y = Sin(x)", "float[b,n] x")
    message = assert_caught(path, plant, wrong_where(not_a_multiple_of(32)), {"x": normal(4, 64)})
    assert "cut short" in message


def test_a_clamp_that_only_large_values_reach(tmp_path, plant, monkeypatch):
    monkeypatch.setattr("compiler_core.verify.inputs.plan._FURTHER_EFFORT", 0)  # A heavy model.
    path = saved(tmp_path, "s = Mul(x, scale) y = Sin(s)", "float[400] x", {"scale": 0.002})
    assert_caught(path, plant, lambda edit, x: nudged(1)(edit, edit(ops.ReluN1To1(), x)))


def test_a_fault_on_negative_integers(tmp_path, plant):
    path = saved(tmp_path, "f = Cast<to=1>(x) y = Sin(f)", "int32[9] x")
    assert_caught(path, plant, lambda edit, x: nudged(1)(edit, edit(ops.Abs(), x)))


@pytest.mark.parametrize("fill", [-1e4, -1e9, 1e9])
def test_a_fault_beside_masked_positions(tmp_path, plant, fill):
    mask = np.float32(fill) * (np.indices((6, 6)).sum(0) % 2)
    path = saved(tmp_path, "s = Sin(x) y = Add(s, mask)", "float[6,6] x", {"mask": mask})
    assert_caught(path, plant, nudged(-1))


def test_a_nan_in_one_output_excuses_no_other(tmp_path, plant):
    text = "root = Sqrt(x) y = ReduceMax(root) z = Sin(x)"
    path = saved(tmp_path, text, "float[40] x", outputs="y, z")
    negative = wrong_where(lambda edit, x: edit(ops.Less(), x, edit.like(x, 0)))
    assert_caught(path, plant, negative)


def test_a_guarded_nan_excuses_nothing(tmp_path, plant):
    text = "r = Sqrt(x) ok = Greater(x, zero) safe = Where(ok, r, x) y = Sin(safe)"
    path = saved(tmp_path, text, "float[40] x", {"zero": 0.0})
    negative = wrong_where(lambda edit, x: edit(ops.Less(), x, edit.like(x, 0)))
    assert_caught(path, plant, negative)


BRANCH = """
    total = ReduceSum<keepdims=0>(x)
    wave = Cos(total)
    rare = Greater(wave, limit)
    y = If<then_branch = a () => (float[4] s) { s = Sin(x) },
           else_branch = b () => (float[4] t) { t = Tanh(x) }>(rare)
"""


@pytest.mark.parametrize("samples", [None, {"x": normal(3, 4)}])
def test_a_fault_in_a_branch_that_no_input_takes(tmp_path, plant, samples):
    path = saved(tmp_path, BRANCH, "float[4] x", {"limit": 2.0})
    assert compile_file(path, samples).finding["untaken_branches"] == []
    assert "the then branch" in assert_caught(path, plant, nudged(1.1), samples)


def test_a_fault_in_the_branch_of_a_flag_that_all_samples_clear(tmp_path, plant):
    path = saved(tmp_path, BRANCH[BRANCH.index("y = If") :], "float[4] x, bool rare")
    assert_caught(path, plant, nudged(1.1), {"0/x": normal(4), "0/rare": False})


@pytest.mark.parametrize("rows", [[0], [-1], [31_234]])
@pytest.mark.parametrize("samples", [None, {"ids": np.arange(5, 13).reshape(2, 4)}])
def test_zeroed_rows_of_a_large_embedding(tmp_path, monkeypatch, rows, samples):
    @rule(ops.Gather)
    def planted(node, edit):
        table = np.array(node.inputs[0].data)
        if table[rows].any():
            table[rows] = 0
            edit.rebuild(node, inputs=[table, node.inputs[1]])

    path = saved(tmp_path, "y = Gather(table, ids)", "int64[1,4] ids", {"table": normal(50_000, 3)})
    compile_file(path, samples)
    monkeypatch.setitem(PASSES, "planted", planted)
    refusal(path, "verification_failed", samples)


def test_one_surviving_case_is_not_enough(tmp_path):
    text = "shifted = Sub(x, limit) root = Sqrt(shifted) y = ReduceMin(root)"
    path = saved(tmp_path, text, "float[1] x", {"limit": 5000.0})
    samples = {"x": np.float32([[5001]] + [[1]] * 7)}
    assert "too few inputs" in refusal(path, "unverified", samples).error.message
    compile_file(path, {"x": np.float32([[5001], [5002], [5003], [1]])})


@pytest.mark.parametrize("kernels", Kernels)
def test_an_interpreter_that_goes_wrong_when_it_grows(tmp_path, monkeypatch, kernels):
    run = LiteRtRunner.run

    def stale_after_growing(self, signature, calls, used, taps=(), overrides=None):
        runs = run(self, signature, calls, used, taps, overrides)
        if used is kernels and calls[-1]["x"].size > calls[0]["x"].size:
            runs[-1].outputs["y"][1:] = 0
        return runs

    path = saved(tmp_path, "y = Sin(x)", "float[b,3] x")
    monkeypatch.setattr(LiteRtRunner, "run", stale_after_growing)
    assert "had run a smaller one" in refusal(path, "verification_failed").error.message


def test_a_fault_in_state_after_many_calls(tmp_path, plant):
    class Counter(tf.Module):
        def __init__(self):
            self.calls = tf.Variable(0.0)

        @tf.function(input_signature=[tf.TensorSpec([3])])
        def __call__(self, x):
            return tf.sin(self.calls.assign_add(1.0)) * tf.tanh(x)

    tf.saved_model.save(Counter(), path := tmp_path / "model")
    late = wrong_where(lambda edit, x: edit(ops.Greater(), x, edit.like(x, 100)))
    assert_caught(path, plant, late)


def test_a_last_bit_is_no_tie_right_after_an_input(tmp_path, monkeypatch):
    @rule(ops.Div)
    def planted(node, edit):
        x, divisor = node.inputs
        edit.replace(node.output, edit(ops.Mul(), x, np.float32(1) / divisor.data))

    path = saved(tmp_path, "q = Div(x, step) y = Floor(q)", "float[500] x", {"step": 0.3})
    compile_file(path)
    monkeypatch.setitem(PASSES, "planted", planted)
    refusal(path, "verification_failed")


@pytest.mark.parametrize(
    "model", [lambda x: tf.constant([1.0, 2.0]), lambda x: tf.zeros([1, 10, 4])]
)
def test_outputs_that_ignore_the_inputs_never_pass(tmp_path, model):
    stub = tf.Module()
    stub.function = tf.function(model, input_signature=[tf.TensorSpec([1, 3])])
    tf.saved_model.save(stub, path := tmp_path / "model", stub.function)
    assert "no output depends on the inputs" in refusal(path, "unverified").error.message


def test_a_shape_is_not_ignorant_of_its_tensor(tmp_path):
    compile_file(saved(tmp_path, "y = Shape(x)", "float[2,3] x"))
    compile_file(save_graph(tmp_path, lambda x: tf.shape(x) * 2, (None, 3)))


def test_timestamps_in_float64_ask_for_samples(tmp_path):
    path = saved(
        tmp_path,
        "y = Sub(later, earlier)",
        "double[4] later, double[4] earlier",
        outputs="double[4] y",
    )
    assert "upload `samples`" in refusal(path, "unverified").error.message
    small = {"later": np.arange(12.0).reshape(3, 4), "earlier": np.ones((3, 4))}
    assert compile_file(path, small).run(later=np.ones(4), earlier=np.ones(4))["y"].dtype == float
    large = {name: array + 1.7e9 for name, array in small.items()}
    assert "Subtract any large offset" in refusal(path, "unverified", large).error.message


def test_float64_without_a_small_difference_needs_no_samples(tmp_path):
    path = saved(tmp_path, "y = Add(x, x)", "double[4] x", outputs="double[4] y")
    assert "timestamps" in [case["label"] for case in compile_file(path).finding["cases"]]


def test_integers_that_are_narrowed_ask_for_samples(tmp_path, monkeypatch):
    @rule(ops.Cast)
    def planted(node, edit):
        if node.inputs[0].dtype is DType.INT64 and node.op.to is DType.FLOAT32:
            edit.rebuild(node, inputs=[edit(ops.Cast(DType.INT32), node.inputs[0])])

    path = saved(tmp_path, "y = Cast<to=1>(x)", "int64[9] x")
    compile_file(path)
    monkeypatch.setitem(PASSES, "planted", planted)
    assert "'timestamps'" in refusal(path, "unverified").error.message

"""Wrong compilers are caught and named; right ones are not failed by ties."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from compiler_core import ops
from compiler_core.backends.tflite import legalize
from compiler_core.importers.tensorflow.lowerings import LOWERINGS
from compiler_core.passes import PASSES
from compiler_core.rewrite import rule
from compiler_core.verify.inputs.recipes import FIRST
from tests.helpers.compiling import compile_file, normal, refusal
from tests.helpers.onnx_models import model, saved
from tests.helpers.planting import nudged
from tests.helpers.tf_models import concrete, conv_chain, convert_with_google, save_graph


def wave(x):
    return tf.sin(tf.tanh(x), "wave")


def test_a_wrong_pass_is_named_among_right_ones(tmp_path, plant):
    plant(nudged(1.01))
    path = save_graph(tmp_path, lambda x: conv_chain(wave(conv_chain(x))[..., :3]), (None, 6, 6, 3))
    failed = refusal(path, "verification_failed", allow_unverified=True)
    verification = failed.report["verification"]
    assert (verification["status"], verification["pass"], verification["tensor"]) == (
        "failed",
        "planted",
        "wave",
    )
    assert "The pass planted" in failed.error.message


@pytest.mark.parametrize("ending", ["Identity (a)", "Softmax (far)"])
def test_a_pass_that_breaks_a_composite_is_named(tmp_path, monkeypatch, ending):
    @rule(ops.Attention)
    def planted(node, edit):
        if not node.op.causal:
            edit.rebuild(node, replace(node.op, causal=True))

    monkeypatch.setitem(PASSES, "planted", planted)
    text = f"n = RMSNormalization (x, g)  a = Attention (n, n, x)  far = Add (a, c)  y = {ending}"
    constants = {"g": normal(4), "c": [0.0, 0.0, 0.0, 99.0]}
    path = saved(model(text, "float[1,2,5,4] x", constants, opset=23), tmp_path)
    verification = refusal(path, "verification_failed").report["verification"]
    assert (verification["pass"], verification["tensor"]) == ("planted", "a")


def test_a_pass_that_is_right_passes(tmp_path, plant):
    plant(nudged(1))
    compiled = compile_file(save_graph(tmp_path, wave, (None, 9)))
    assert "COS" in compiled.operators and compiled.report["verification"]["status"] == "passed"


def test_a_wrong_import_names_the_tensor(tmp_path, monkeypatch):
    monkeypatch.setitem(LOWERINGS, "Sin", lambda b, node, x: b(ops.Cos(), x))
    failed = refusal(save_graph(tmp_path, lambda x: wave(x) * 2, (9,)), "verification_failed")
    assert (failed.report["verification"]["pass"], failed.report["verification"]["tensor"]) == (
        None,
        "wave",
    )


@pytest.mark.parametrize(
    "hide",
    [
        lambda y: tf.nn.softmax(y + np.float32([0, 0, 99])),
        lambda y: tf.argmax(y, 1),
        lambda y: tf.sigmoid(y + 20),
        lambda y: tf.concat([y * 1e-4, y[:, :1] * 0 + 1e6], 1),
    ],
)
def test_a_fault_does_not_hide_behind_the_last_operator(tmp_path, plant, hide):
    plant(nudged(1.5))
    refusal(save_graph(tmp_path, lambda x: hide(wave(x)), (1, 3)), "verification_failed")


def test_a_fault_that_needs_a_second_batch_size(tmp_path, plant):
    def first_row_only(edit, x):
        row = edit(ops.Slice(), nudged(1)(edit, x), edit.ints([0, 0]), edit.ints([1, -1]))
        return edit(ops.BroadcastTo(), row, edit(ops.Shape(), x))

    plant(first_row_only)
    refusal(save_graph(tmp_path, wave, (None, 3)), "verification_failed")


def test_a_fault_that_only_the_users_samples_reach(tmp_path, plant):
    plant(lambda edit, x: nudged(1)(edit, edit(ops.Minimum(), x, edit.like(x, 1))))
    path = save_graph(tmp_path, lambda x: tf.sin(tf.abs(x) / 3000 + 0.5), (None, 3))
    assert compile_file(path).finding["inputs"] == "generated"
    refusal(path, "verification_failed", samples={"x0": np.full((2, 3), 9000)})


def test_samples_are_taken_from_all_over_the_file_and_in_a_larger_batch(tmp_path):
    cases = compile_file(save_graph(tmp_path, wave, (None, 3)), {"x0": normal(100, 3)}).finding[
        "cases"
    ]
    assert [case["label"] for case in cases[:4]] == [
        "sample 0",
        "samples 0 and 99 in one batch",
        "sample 50",
        "sample 25",
    ]
    assert cases[1]["shapes"] == {"x0": [2, 3]}


def test_a_fault_in_an_early_layer_whose_signal_fades(tmp_path, plant):
    def model(x):
        x = wave(x)
        for seed in range(8):
            x = tf.nn.relu(x @ (normal(8, 8, seed=seed) / 100) + np.abs(normal(8, seed=seed)))
        return x

    path = save_graph(tmp_path, model, (None, 8))
    assert "never varied" in compile_file(path).finding["notes"][0]
    plant(nudged(3))
    assert refusal(path, "verification_failed").report["verification"]["pass"] == "planted"


def test_a_fault_in_a_small_signal_on_a_large_offset(tmp_path, plant):
    path = save_graph(tmp_path, lambda x: wave(x) * 0.02 + 290, (None, 4))
    compile_file(path)
    plant(nudged(3))
    refusal(path, "verification_failed")


def test_a_layer_that_never_fires_is_no_evidence_for_what_follows(tmp_path):
    def model(x):
        return tf.nn.relu(x @ normal(4, 5) - 1e5) @ normal(5, 3) + normal(3)

    assert "samples" in refusal(save_graph(tmp_path, model, (None, 4)), "unverified").error.message


def test_a_random_output_does_not_excuse_a_wrong_one(tmp_path, plant):
    tf.random.set_seed(None)
    path = convert_with_google(
        tmp_path, [concrete(lambda x: (wave(x), x + tf.random.uniform([4])), (4,))]
    )
    assert "'output_1' are random" in refusal(path, "unverified").error.message
    plant(nudged(1.1))
    refusal(path, "verification_failed", allow_unverified=True)


@pytest.mark.parametrize(
    "model", [lambda x: tf.reduce_max(tf.sqrt(x), 1), lambda x: tf.cast(x * 9, tf.uint8)]
)
def test_generated_inputs_outside_the_domain_do_not_fail_a_right_model(tmp_path, model):
    assert compile_file(save_graph(tmp_path, model, (None, 64))).finding["cases"]


def test_a_loop_on_floats_gets_no_input_on_which_it_never_ends(tmp_path):
    def model(x):
        return tf.while_loop(lambda a: tf.reduce_sum(a) < 100, lambda a: (a * 2,), [x])[0]

    assert compile_file(convert_with_google(tmp_path, [concrete(model, (3,))])).finding["cases"]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda x: tf.nn.conv1d(x, normal(1024, 1, 2), 512, "VALID"), (None, None, 1)),
        (lambda x: x @ normal(10, 2), (None, None)),
    ],
)
def test_sizes_are_found_that_the_graph_demands(tmp_path, model, shape):
    assert len(compile_file(save_graph(tmp_path, model, shape)).finding["cases"]) >= 4


def test_rounding_that_the_model_magnifies_is_neither_a_fault_nor_a_proof(tmp_path, plant):
    plant(nudged(1 + 2e-6))

    def model(ids):
        x = tf.cast(ids, tf.float32) / 300
        return (tf.sin(x) - tf.cos(x - np.pi / 2)) * 1e4 + x / 100

    path = save_graph(tmp_path, model, tf.TensorSpec((40,), tf.uint8))
    assert "magnifies their rounding" in refusal(path, "unverified").error.message


def test_one_sample_is_enough_though_its_repeat_changes_nothing(tmp_path):
    path = save_graph(tmp_path, lambda x: tf.reduce_max(x, 0), (None, 4))
    assert len(compile_file(path, {"x0": normal(1, 4)}).finding["cases"]) == 2


def test_a_fault_that_reading_inner_tensors_would_hide(tmp_path, monkeypatch):
    def model(x):
        middle = tf.tanh(x) * 2
        return tf.cos(tf.reshape(middle, [16]) + 5), tf.sigmoid(middle)

    path, settings = save_graph(tmp_path, model, (4, 4)), {"optimization": "none"}
    compile_file(path, **settings)
    kernels = legalize.TFLITE_KERNELS
    unguarded = [rule for rule in kernels.workarounds if rule.name != "copy_before_overwriting"]
    monkeypatch.setattr(kernels, "workarounds", unguarded)
    assert "With builtin kernels" in refusal(path, "verification_failed", **settings).error.message


def tied(x):
    """Two equal channels, computed so that folding the scale rounds them differently."""
    weights = normal(16, 1)
    both = (x @ np.concatenate([weights * 3, weights], 1)) * np.float32([1 / 3, 1])
    return tf.cast(tf.argmax(both, 1), tf.float32) + tf.floor(both[:, 0] - both[:, 1])


def test_ties_do_not_fail_a_right_model(tmp_path):
    compiled = compile_file(save_graph(tmp_path, tied, (200, 16)))
    assert any("met a tie" in note for note in compiled.finding["notes"])


def test_a_tie_does_not_excuse_a_fault_behind_it(tmp_path, plant):
    plant(nudged(1.01))
    refusal(save_graph(tmp_path, lambda x: wave(tied(x)), (200, 16)), "verification_failed")


def test_an_infinity_that_litert_saturates_is_no_tie(tmp_path, monkeypatch):
    path = save_graph(tmp_path, lambda x: tf.math.is_inf(1 / tf.nn.relu(x)), (9,))
    compile_file(path)
    monkeypatch.setitem(LOWERINGS, "IsInf", lambda b, _, x: b(ops.Equal(), x, b.like(x, np.inf)))
    assert "before any pass runs" in refusal(path, "verification_failed").error.message


def test_an_output_that_never_varies_asks_for_samples(tmp_path):
    path = save_graph(tmp_path, lambda x: tf.nn.relu(x @ np.eye(3, dtype="f") - 1000), (None, 3))
    assert "samples" in refusal(path, "unverified").error.message
    assert compile_file(path, allow_unverified=True).report["verification"]["status"] == "skipped"
    assert compile_file(path, samples={"x0": normal(4, 3) + 1000}).finding["inputs"] == "samples"


def test_generated_indices_are_in_range_and_sizes_suit_the_model(tmp_path):
    def model(ids, image):
        return tf.gather(normal(3, 2), ids), tf.nn.space_to_depth(image, 48)

    path = save_graph(tmp_path, model, tf.TensorSpec((None, 50), tf.int64), (None, None, None, 1))
    cases = compile_file(path).finding["cases"]
    assert [case["label"] for case in cases[:4]] == [recipe.label for recipe in FIRST]
    assert len({tuple(case["shapes"]["x1"]) for case in cases}) >= 2

"""Weights that several operators read are in the file once, whatever folds around them."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.compiling import assert_close, compile_file, normal
from tests.helpers.onnx_models import check, model
from tests.helpers.tf_models import spec

SIDE = 128
MATRIX = normal(SIDE, SIDE) / 8
CONSTANTS = {
    "matrix": MATRIX,
    "flipped": MATRIX.T.copy(),
    "kernel": MATRIX.reshape(64, 64, 2, 2),
    "plane": MATRIX.reshape(1, 64, 16, 16),
    "gain": normal(SIDE),
    "offset": normal(SIDE, seed=1),
    "scale": normal(64, 1, 1),
    "tap": normal(64, 64, 1, 1) / 8,
    "wide": [64, 256],
    "half": 0.5,
}
INPUTS = {
    "ids": np.int64([[3, 127, 0]]),
    "rows": normal(2, SIDE),
    "image": normal(1, 64, 16, 16),
    "flag": np.array(True),
}
EMBEDDED = "e = Gather(matrix, ids) n = LayerNormalization(e, gain, offset)"

# The nodes, and operators that the file must still have.
CASES = {
    "a tied head": (f"{EMBEDDED} t = Transpose(matrix) y = MatMul(n, t)", ["FULLY_CONNECTED"]),
    "a head that the exporter transposed": (
        f"{EMBEDDED} y = MatMul(n, flipped)",
        ["FULLY_CONNECTED"],
    ),
    "a head in the table's own layout": (f"{EMBEDDED} y = MatMul(n, matrix)", []),
    "a scaled table": (
        "s = Mul(matrix, half) e = Gather(s, ids) t = Transpose(matrix) y = MatMul(e, t)",
        ["FULLY_CONNECTED"],
    ),
    "scaled rows": (
        "e = Gather(matrix, ids) s = Mul(e, half) h = Tanh(s) y = MatMul(h, flipped)",
        ["FULLY_CONNECTED"],
    ),
    "a tied autoencoder": (
        "a = MatMul(rows, matrix) h = Tanh(a) y = Gemm <transB = 1> (h, matrix)",
        ["FULLY_CONNECTED"],
    ),
    "two gains on one layer": (
        "a = MatMul(rows, matrix) b = Mul(a, gain) h = Tanh(b) c = MatMul(h, matrix) "
        "y = Mul(c, offset)",
        ["FULLY_CONNECTED"] * 2,
    ),
    "another shape": (
        "a = Gemm <transB = 1> (rows, matrix) w = Reshape(matrix, wide) "
        "f = Concat <axis = 1> (a, rows) y = Gemm <transB = 1> (f, w)",
        ["FULLY_CONNECTED"] * 2,
    ),
    "a kernel at two scales": (
        "a = Conv(image, kernel) b = Mul(a, scale) h = Tanh(b) y = Conv(h, kernel)",
        ["CONV_2D"] * 2,
    ),
    "an addend in two layouts": (
        "s = Add(image, plane) a = Conv(s, tap) b = Mul(a, plane) c = Conv(b, tap) y = Softmax(c)",
        [],
    ),
    "a branch": (
        "a = MatMul(rows, matrix) h = Tanh(a) y = If (flag) <"
        "then_branch = yes () => (p) { m = MatMul(h, matrix) p = Mul(m, gain) }, "
        "else_branch = no () => (q) { k = MatMul(h, matrix) q = Mul(k, offset) }>",
        ["IF"],
    ),
}


def copies(compiled):
    """How many times the matrix would fit into the file."""
    return compiled.model.stat().st_size // MATRIX.nbytes


@pytest.mark.parametrize("name", CASES)
def test_shared_weights_are_stored_once(tmp_path, name):
    text, kept = CASES[name]
    inputs, constants = ({k: v for k, v in d.items() if k in text} for d in (INPUTS, CONSTANTS))
    compiled = check(tmp_path, model(text, inputs, constants), inputs)
    assert copies(compiled) == 1
    assert [operator for operator in compiled.operators if operator in kept] == kept


@pytest.mark.parametrize(("second_gain", "products_left"), [("gain", 0), ("offset", 2)])
def test_signatures_fold_into_shared_weights_only_if_they_fold_alike(
    tmp_path, second_gain, products_left
):
    module = tf.Module()
    module.matrix = tf.Variable(MATRIX)
    functions = {
        "first": lambda x: {"y": tf.tanh((x @ module.matrix) * CONSTANTS["gain"])},
        "second": lambda x: {"y": tf.sin((x @ module.matrix) * CONSTANTS[second_gain])},
    }
    signatures = {
        key: tf.function(function).get_concrete_function(spec((None, SIDE)))
        for key, function in functions.items()
    }
    tf.saved_model.save(module, tmp_path / "model", signatures)
    compiled = compile_file(tmp_path / "model")
    assert copies(compiled) == 1
    assert compiled.operators.count("FULLY_CONNECTED") == 2
    assert compiled.operators.count("MUL") == products_left
    for key, function in functions.items():
        assert_close(compiled.run(key, x=INPUTS["rows"])["y"], function(INPUTS["rows"])["y"])


def test_other_weights_still_take_their_folds(tmp_path):
    text = f"{EMBEDDED} a = MatMul(n, own) b = Mul(a, offset) h = Tanh(b) y = MatMul(h, flipped)"
    constants = {k: v for k, v in CONSTANTS.items() if k in text} | {"own": MATRIX * 0.9}
    inputs = {"ids": INPUTS["ids"]}
    compiled = check(tmp_path, model(text, inputs, constants), inputs)
    assert copies(compiled) == 2
    assert compiled.operators[-3:] == ["FULLY_CONNECTED", "TANH", "FULLY_CONNECTED"]

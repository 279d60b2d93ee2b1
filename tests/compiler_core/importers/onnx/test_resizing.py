"""One interpreter, called at growing sizes. A fault here corrupts the heap, so it runs apart."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from compiler_core.backends.tflite.legalize import control_flow
from tests.helpers import litert
from tests.helpers.compiling import assert_close, normal
from tests.helpers.onnx_models import converted, converted_file, model, source_outputs

CONSTANTS = {"w": normal(8, 64), "k": normal(1, 64), "zero": 0, "row": [0], "column": [1]}
PRODUCT = "m = MatMul (x, w)  r = Relu (m)"


def branches(first, second):
    graphs = f"then_branch = a () => (r) {{ {first} }}, else_branch = b () => (r) {{ {second} }}"
    return f"c = Greater (n, zero)  y = If <{graphs}> (c)"


def loop(body):
    graph = f"b (int64 i, bool go, float[?,?] s) => (on, r) {{ on = Identity (go)  {body} }}"
    return f"y = Loop <body = {graph}> (n, , k)"


def run_in_turn(path, calls, xnnpack):
    runner = litert.interpreter(path, xnnpack).get_signature_runner()
    return [runner(**inputs)["y"] for inputs in calls]


@pytest.fixture(scope="module")
def apart():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize(
    "text",
    [
        branches(PRODUCT, "r = Identity (k)"),
        branches("r = Identity (k)", PRODUCT),
        branches(PRODUCT, "m = MatMul (x, w)  r = ReduceSum (m, row)"),
        branches(PRODUCT, "m = MatMul (x, w)  r = Tanh (m)"),
        loop("m = MatMul (x, w)  t = Add (m, s)  r = Tanh (t)"),
        loop("m = MatMul (x, w)  t = ReduceSum (s, row)  r = Add (m, t)"),
        # The size that changes is not the first.
        "u = Transpose (k)  "
        + loop("m = MatMul (x, w)  t = Transpose (m)  r = Add (t, s)").replace(", k)", ", u)"),
        "m = MatMul (x, w)  u = Transpose (m)  "
        + loop("r = ReduceMax (s, column)").replace(", k)", ", u)"),
        "big = MatMul (x, w)  " + loop("r = ReduceSum (s, row)").replace(", k)", ", big)"),
    ],
)
def test_results_that_agree_at_first_and_then_differ(tmp_path, apart, text):
    proto = model(text, "float[B,8] x, int64 n", CONSTANTS)
    assert_survives_resizing(apart, proto, converted(tmp_path, proto))


def test_a_tflite_upload_with_such_branches_is_mended(tmp_path, apart, monkeypatch):
    proto = model(branches(PRODUCT, "r = Identity (k)"), "float[B,8] x, int64 n", CONSTANTS)
    with monkeypatch.context() as patch:
        patch.setattr(control_flow, "_may_come_to_differ", lambda *graphs: False)
        upload = converted(tmp_path, proto)
    assert_survives_resizing(apart, proto, converted_file(upload))


def assert_survives_resizing(apart, proto, path):
    sizes = [(1, 2), (1, 0), (300, 2), (300, 0), (1, 1), (3, 0), (3, 3)]
    calls = [{"x": normal(batch, 8), "n": np.array(n)} for batch, n in sizes]
    for xnnpack in (False, True):
        results = apart.submit(run_in_turn, path, calls, xnnpack).result()
        for inputs, actual in zip(calls, results, strict=True):
            assert_close(actual, source_outputs(proto, inputs)["y"])

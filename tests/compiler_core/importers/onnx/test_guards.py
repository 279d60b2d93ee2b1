"""Tests for infinity and NaN, and integers at the ends of their range, against onnxruntime."""

import numpy as np
import pytest

from tests.helpers import litert
from tests.helpers.onnx_models import check, converted, model, source_outputs

LOWEST = np.finfo(np.float32).min
CONSTANTS = {"one": 1.0, "half": 0.5, "root": -0.5, "lowest": LOWEST, "top": np.inf, "w": [[2.0]]}
X = np.array([0, -0.0, 1, 4, -4, np.inf, -np.inf, np.nan], np.float32)[:, None]
GUARDS = """both = IsInf (t)  above = IsInf <detect_negative = 0> (t)  lost = IsNaN (t)
below = IsInf <detect_positive = 0> (t)  same = Equal (t, top)  less = Less (t, top)"""


def assert_same(folder, proto, inputs):
    path, expected = converted(folder, proto), source_outputs(proto, inputs)
    for xnnpack in (False, True):
        for name, actual in litert.run(path, inputs, xnnpack=xnnpack).items():
            np.testing.assert_array_equal(actual, expected[name], f"{name}, {xnnpack=}")


@pytest.mark.parametrize(
    "text",
    [
        "t = Identity (x)",
        "t = Div (one, x)",
        "a = Abs (x)  t = Pow (a, root)",
        "s = Sqrt (x)  t = Reciprocal (s)",
        "q = Reciprocal (x)  t = Mul (q, half)",
        "q = Reciprocal (x)  t = Mul (q, x)",
        "q = Reciprocal (x)  n = Neg (q)  t = Transpose (n)",
        "q = Reciprocal (x)  a = Abs (q)  t = Sub (q, a)",
        "q = Reciprocal (x)  t = Sqrt (q)",
        "l = Log (x)  t = Mul (x, l)",
        "s = Sub (x, one)  t = Mul (s, half)",
        "t = Exp (x)",
        "t = Relu (x)",
        "t = Max (x, half)",
        "t = MatMul (x, w)",
        # The lowest float is a number, until it is doubled.
        "t = Mul (x, lowest)",
        "t = Add (x, lowest)",
        "m = Mul (x, lowest)  t = Add (m, half)",
        "m = Mul (x, lowest)  t = Add (m, lowest)",
    ],
)
def test_guards_see_what_the_source_sees(tmp_path, text):
    outputs = "both, above, below, lost, same, less"
    proto = model(f"{text}  {GUARDS}", "float[N,1] x", CONSTANTS, outputs=outputs)
    assert_same(tmp_path, proto, {"x": X})


FAR = np.array([0, 2, -1, 2**32, 2**32 + 1, -(2**32), 2**31, 2**63 - 1, -(2**63)])


def test_one_hot_does_not_wrap(tmp_path):
    proto = model("y = OneHot (x, depth, values)", {"x": FAR}, {"depth": 3, "values": [0.0, 1.0]})
    assert_same(tmp_path, proto, {"x": FAR})


@pytest.mark.parametrize("text", ["y = Trilu (m, x)", "y = Slice (m, x, end)"])
@pytest.mark.parametrize("far", [2**32 + 1, -(2**32) + 1])
def test_a_far_offset_does_not_wrap(tmp_path, text, far):
    constants = {"m": np.arange(1.0, 10).reshape(3, 3), "end": [3]}
    proto = model(text.replace("y =", "t =") + "  y = ReduceSum (t)", "int64[1] x", constants)
    assert_same(tmp_path, proto, {"x": np.array([far])})


def test_size_arithmetic_does_not_wrap(tmp_path):
    text = "n = Shape (x)  scaled = Mul (n, new)  y = Div (scaled, old)"
    proto = model(text, "float[N] x", {"new": [16000], "old": [44100]})
    assert_same(tmp_path, proto, {"x": np.zeros(441_000, np.float32)})


def test_a_range_over_a_size_may_be_empty(tmp_path):
    text = """t = Shape <start = 1, end = 2> (x)  u = Sub (t, two)  n = Squeeze (u)
    r = Range (zero, n, one)  g = Gather <axis = 1> (x, r)  y = Concat <axis = 1> (x, g)
    size = Shape (y)"""
    constants = {"two": [2], "zero": 0, "one": 1}
    proto = model(text, "float[B,T,4] x", constants, outputs="y, size")
    calls = ({"x": np.arange(4 * n, dtype=np.float32).reshape(1, n, 4)} for n in (5, 2, 1))
    check(tmp_path, proto, *calls)


SHARE = "share = Constant <value = double {0.7}> ()"
LENGTH = f"{SHARE}  s = Shape (x)  d = Cast <to = 11> (s)  n = Gather (d, zero)  p = Mul (n, share)"


@pytest.mark.parametrize("size", ["N", "90"])
@pytest.mark.parametrize(
    "text",
    [
        "y = Cast <to = 7> (p)",
        "f = Floor (p)  e = Cast <to = 7> (f)  y = Range (zero, e, one)",
        "c = Round (p)  y = Less (p, c)",
        "g = Sub (n, p)  u = Unsqueeze (g, first)  c = Ceil (u)  y = Cast <to = 1> (c)",
    ],
)
def test_float64_arithmetic_on_a_size(tmp_path, text, size):
    """90 · 0.7 is just below 63 in float64, and 63 in float32."""
    proto = model(f"{LENGTH}  {text}", f"float[{size}] x", {"zero": 0, "one": 1, "first": [0]})
    assert_same(tmp_path, proto, {"x": np.zeros(90, np.float32)})


def test_float64_stays_float32_where_no_last_bit_decides(tmp_path):
    text = f"{LENGTH}  f = Cast <to = 1> (p)  y = Mul (x, f)"
    path = converted(tmp_path, model(text, "float[N] x", {"zero": 0}))
    assert "BITCAST" not in litert.operators(path)


def test_a_difference_of_timestamps(tmp_path):
    text = "s = Cast <to = 11> (a)  e = Cast <to = 11> (b)  d = Sub (e, s)  y = Cast <to = 1> (d)"
    start = np.array([1_700_000_000_000, 5])
    inputs = {"a": start, "b": start + 7}
    assert_same(tmp_path, model(text, inputs), inputs)

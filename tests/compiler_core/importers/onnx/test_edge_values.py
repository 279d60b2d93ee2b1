"""Every lowering at 0, -0, ±∞, NaN and on empty tensors, in both sets of kernels."""

import itertools

import numpy as np
import pytest

from tests.compiler_core.importers.onnx.test_operators import CASES, CONSTANTS, IMAGE
from tests.helpers import litert
from tests.helpers.compiling import normal
from tests.helpers.onnx_models import converted, model, source_outputs

INF, NAN, LARGEST = np.inf, np.nan, np.finfo(np.float32).max
EDGES = [0, -0.0, INF, -INF, NAN, 1, -1, 0.5, -2.5, 100, -100]


def outputs(path, inputs, xnnpack):
    runner = litert.interpreter(path, xnnpack).get_signature_runner()
    try:
        return runner(**inputs)["y"]
    except ValueError:  # LiteRT calls an empty tensor unallocated.
        slot = runner.get_output_details()["y"]
        if 0 not in slot["shape"]:
            raise
        return np.zeros(slot["shape"], slot["dtype"])


def assert_agrees(folder, proto, inputs):
    """The largest float stands for ∞, as it does in the builtin kernels."""

    def clamped(array):
        return np.clip(array.astype(float), -LARGEST, LARGEST)

    path, expected = converted(folder, proto), source_outputs(proto, inputs)["y"]
    for xnnpack in (False, True):
        actual = outputs(path, inputs, xnnpack)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(
            clamped(actual), clamped(expected), 1e-4, 1e-6, True, f"{xnnpack=}"
        )


def edges(left_out=()):
    values = np.array(EDGES, np.float32)
    return values[[not any(np.array_equal(v, w, equal_nan=True) for w in left_out) for v in values]]


UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Elu Erf Floor Gelu HardSigmoid
HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
Sqrt Tan Tanh ThresholdedRelu"""
NUMBERS = {"half": 0.5, "minus": -0.5, "nought": 0.0, "three": 3.0, "low": np.int8(-100)}
# With the values at which LiteRT's kernels differ, as docs/onnx.md lists them.
ONE_INPUT = {
    **{f"y = {name} (x)": () for name in UNARY.split()},
    "y = Exp (x)": [NAN],
    "y = Cosh (x)": [NAN],
    "y = Softsign (x)": [INF, -INF],
    "y = Cast <to = 9> (x)": (),
    "y = Elu <alpha = 0.3> (x)": (),
    "y = Clip (x, minus, half)": (),
    "y = Max (x, half)": (),
    "y = Min (x, half)": (),
    "y = PRelu (x, nought)": (),
    "y = Pow (x, three)": (),
    "y = Pow (x, nought)": (),
    "y = Pow (nought, x)": (),
    "a = Abs (x)  y = Pow (a, minus)": (),
    "s = Sqrt (x)  y = Reciprocal (s)": (),
    "y = Mul (x, nought)": (),
    "y = Div (nought, x)": (),
    "y = Sub (x, x)": (),
    "y = Div (x, x)": (),
    "y = QuantizeLinear (x, half)": [NAN],
    "q = QuantizeLinear (x, half)  y = DequantizeLinear (q, half)": [NAN],
    "q = QuantizeLinear (x, half, low)  y = DequantizeLinear (q, half, low)": [NAN],
}
TWO_INPUTS = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Pow", "Sum", "PRelu", "Mod <fmod = 1>"], ()),
    **dict.fromkeys(["Equal", "Less", "GreaterOrEqual"], ()),
    "Max": [NAN],
    "Min": [NAN],
    "Mean": [INF, -INF],
}
ROWS = {
    **{f"y = Reduce{n} (x, last)": () for n in ("Sum", "Mean", "Prod", "LogSum")},
    **{f"y = Reduce{n} (x, last)": () for n in ("L1", "L2", "SumSquare")},
    **{f"y = Reduce{n} (x, last)": [NAN] for n in ("Max", "Min", "LogSumExp")},
    **{f"y = {n} (x)": () for n in ("Softmax", "LogSoftmax", "LpNormalization", "Trilu")},
    **{f"y = {n} (x)": [NAN] for n in ("Hardmax", "ArgMax <axis = 1>", "ArgMin <axis = 1>")},
    "y, i = TopK (x, last)": [NAN],
    "y = CumSum (x, one)": (),
    "y = LayerNormalization (x, gain)": (),
    "y = MatMul (x, w)": (),
}


@pytest.mark.parametrize("text", ONE_INPUT)
def test_one_input(tmp_path, text):
    assert_agrees(tmp_path, model(text, "float[N] x", NUMBERS), {"x": edges(ONE_INPUT[text])})


@pytest.mark.parametrize("operator", TWO_INPUTS)
def test_two_inputs(tmp_path, operator):
    values = edges([*TWO_INPUTS[operator], 100, -100])
    a, b = (grid.flatten() for grid in np.meshgrid(values, values))
    proto = model(f"y = {operator} (a, b)", "float[N] a, float[N] b")
    assert_agrees(tmp_path, proto, {"a": a, "b": b})


@pytest.mark.parametrize("text", ROWS)
def test_rows(tmp_path, text):
    values = edges([*ROWS[text], 100, -100])
    rows = np.array(list(itertools.product(values, values)))
    constants = {"last": [1], "one": 1, "gain": [1.0, 2.0], "w": [[1.0, 0.0], [2.0, 3.0]]}
    assert_agrees(tmp_path, model(text, "float[N,2] x", constants), {"x": rows})


def test_a_normalization_with_no_epsilon(tmp_path):
    """Its reciprocal root is ∞ for a constant row, and not NaN."""
    proto = model(
        "z, m, y = LayerNormalization <epsilon = 0.0> (x, g)", "float[N,2] x", {"g": [1.0, 2]}
    )
    assert_agrees(tmp_path, proto, {"x": np.array([[1, 1], [1, 3]], np.float32)})


@pytest.mark.parametrize("divisor", [0.1, 0.3, 3.0, 7.0, 49.0, 255.0])
@pytest.mark.parametrize(
    "text",
    [
        "q = Div (x, d)  y = Floor (q)",
        "q = Div (x, d)  y = Cast <to = 7> (q)",
        "y = Mod <fmod = 1> (x, d)",
    ],
)
def test_division_of_round_values(tmp_path, text, divisor):
    whole = np.arange(-300, 300, dtype=np.float32)
    x = np.concatenate([whole, whole * np.float32(divisor), whole / 10])
    assert_agrees(tmp_path, model(text, "float[N] x", {"d": divisor}), {"x": x})


LAYERS = [
    "y = Conv (x, line)",
    f"{IMAGE}  p = Conv (image, patch)  y = MaxPool <kernel_shape = [2, 2]> (p)",
    "y = AveragePool <kernel_shape = [2]> (x)",
    'y = Resize <mode = "linear"> (x, , twice)',
    "y = Softmax <axis = 0> (x)",
    "y = LogSoftmax <axis = 0> (x)",
    "y = Slice (x, last, back, first, last)",
]
WEIGHTS = {"line": normal(3, 4, 2), "patch": normal(3, 4, 2, 2), "twice": [1.0, 1, 2]}
# These need an item, or have no value without one.
NOT_ON_EMPTY = ["ArgMax  (", "ArgMin  (", "ReduceMean", "GatherND", "ReverseSequence", "STFT"]
# onnxruntime refuses these.
NOT_ON_EMPTY += ["Pad <mode", "Reshape (t, keep)", "GroupNormalization"]


def selecting(text):
    constants = {k: v for k, v in (CONSTANTS | WEIGHTS).items() if k in text or k == "half"}
    selection = "kept = Greater (score, half)  x = Compress <axis = 0> (all, kept)  "
    return model(selection + text, "float[3,4,6] all, float[3] score", constants)


@pytest.mark.parametrize(
    "text",
    [text for text in CASES + LAYERS if not any(name in text for name in NOT_ON_EMPTY)],
    ids=lambda text: text.rpartition("y = ")[2][:40],
)
def test_nothing_is_selected(tmp_path, text):
    assert_agrees(tmp_path, selecting(text), {"all": normal(3, 4, 6), "score": np.zeros(3, "f4")})


@pytest.mark.parametrize("text", [*LAYERS, "y = MatMul (c, x)"])
def test_a_spare_item_changes_no_other(tmp_path, text):
    inputs = {"all": normal(3, 4, 6) / 4, "score": np.array([1, 0, 1], "f4")}
    assert_agrees(tmp_path, selecting(text), inputs)

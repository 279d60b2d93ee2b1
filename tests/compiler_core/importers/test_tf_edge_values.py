"""TensorFlow's lowerings at 0, -0, ±∞, NaN and empty tensors, with and without XNNPACK.

LiteRT may store ∞ as the largest float. Where TensorFlow gives NaN, its kernels give no one answer.
"""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow import raw_ops as raw

from compiler_core.nn.formulas import FORMULAS
from tests.helpers import litert
from tests.helpers.compiling import compile_file
from tests.helpers.tf_models import save_graph

INF, NAN = np.inf, np.nan
EDGES = np.float32([0, -0.0, INF, -INF, NAN, 1, -1, 0.1, -2.5, 3, 100, -100])
PAIRS = [side.ravel() for side in np.meshgrid(EDGES[:10], EDGES[:10])]
ROWS = np.stack(PAIRS, 1)
TENTHS = np.arange(-300, 300, dtype=np.float32) / 10
EXTREMES = np.int32([0, 1, -1, 7, -7, 2**31 - 1, -(2**31)])
DIVISIONS = [side.ravel() for side in np.meshgrid(EXTREMES, EXTREMES[[1, 3, 4, 5, 6]])]
BOXES = np.float32([[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3], [4, 4, 4, 4], [0, 0, INF, INF]])

UNARY = """Abs Ceil Cos Erf Erfc Exp Floor Log Neg Reciprocal Round Rsqrt Sigmoid Sign Sin Sqrt
Square Tanh"""
ACTIVATIONS = "Elu LeakyRelu Relu Relu6 Selu Softplus Softsign"
BINARY = """AddV2 ApproximateEqual Atan2 DivNoNan Equal FloorDiv FloorMod GreaterEqual Less Maximum
Minimum Mod Mul MulNoNan Pow RealDiv SquaredDifference Sub TruncateDiv Xdivy Xlog1py Xlogy"""
REDUCTIONS = """cumsum log_softmax reduce_euclidean_norm reduce_max reduce_mean reduce_min
reduce_prod reduce_sum softmax"""


def each(names, *parameters, module=raw, **options):
    def function(*inputs):
        given = dict(zip(parameters, inputs, strict=False)) | options
        positional = inputs[len(parameters) :]
        return {name: getattr(module, name)(*positional, **given) for name in names.split()}

    return function


def guards(x, y):
    results = {"plain": x, "quotient": x / y, "scaled": x / y * 0.5, "sum": x + y}
    tests = {"inf": tf.math.is_inf, "finite": tf.math.is_finite, "nan": tf.math.is_nan}
    tests["below inf"] = lambda z: z < INF
    return {f"{t} of {r}": test(z) for t, test in tests.items() for r, z in results.items()}


def roundings(x):
    return {
        "//": x // 0.1,
        "%": x % 0.1,
        "scaled //": x * 3 // 0.3,
        "shifted //": (x + 0.1) // 0.3,
        "floor": tf.floor(x / 0.3),
        "round": tf.round(x / 0.2),
        "cast": tf.cast(x / 0.7, tf.int32),
        "truncated": tf.truncatediv(x, 0.3),
    }


def placements(x):
    places, bounds = tf.range(tf.size(x)), tf.constant([[-INF, 0, 1, INF]])
    return {
        "buckets": raw.Bucketize(input=x, boundaries=[-1, 0, 1]),
        "left": tf.searchsorted(bounds, x[None], "left"),
        "right": tf.searchsorted(bounds, x[None], "right"),
        "weighted count": raw.DenseBincount(input=places, size=14, weights=x + 0),
        "roll": tf.roll(x, 2, 0),
        "update": tf.tensor_scatter_nd_update(tf.ones(14), places[:, None], x),
        "segments": tf.math.unsorted_segment_max(x, places, 14),
        "bool": tf.cast(x, tf.bool),
        "masked grid": tf.quantization.fake_quant_with_min_max_args(x * 1e9, -2, 6),
    }


def ranges(x):
    size = tf.size(x)
    return {
        "up": tf.range(size),
        "down": tf.range(size, 0, -1),
        "strided": tf.range(3, 3 + size, 2),
        "float": tf.range(0.0, tf.cast(size, tf.float32), 0.25),
    }


def sparse_loss(x):
    labels = tf.zeros(tf.shape(x)[:1], tf.int32)
    return {"loss": raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels).loss}


def suppression(boxes, scores):
    return {"kept": tf.image.non_max_suppression(boxes, scores, 5)}


def diagonals(x):
    return {equation: tf.einsum(equation, x) for equation in ("bii->bi", "bii->b", "bij->jb")}


# name: (function, inputs). The function gives a dictionary.
CASES = {
    "unary": (each(UNARY, "x"), EDGES),
    "formulas": (each(" ".join(FORMULAS), "x"), EDGES),
    "activations": (each(ACTIVATIONS, "features"), EDGES),
    "binary": (each(BINARY, "x", "y"), *PAIRS),
    "reductions": (each(REDUCTIONS, module=tf.math, axis=1), ROWS),
    "guards": (guards, *PAIRS),
    "roundings": (roundings, TENTHS),
    "integers": (each("Div FloorDiv FloorMod TruncateDiv TruncateMod", "x", "y"), *DIVISIONS),
    "placements": (placements, EDGES),
    "one-hot": (lambda x: {"y": tf.one_hot(x, 3)}, np.int64([0, 2, -1, 2**32, 2 - 2**32])),
    "ranges": (ranges, EDGES),
    "sparse loss": (sparse_loss, ROWS),
    "suppression": (suppression, BOXES, np.float32([INF, 0, -0.0, -INF, 0.5])),
    "suppression of NaN": (suppression, BOXES, np.float32([NAN, 1, NAN, 3, 2])),
    "diagonals": (diagonals, np.float32([[[1, INF], [NAN, 2]], [[-INF, 0], [1, 2]]])),
}


def run(path, arrays, xnnpack):
    """LiteRT's Python binding cannot copy out a tensor that became empty as the model ran."""
    runtime = litert.interpreter(path, xnnpack)
    slots = runtime.get_input_details()
    for slot, array in zip(slots, arrays, strict=True):
        runtime.resize_tensor_input(slot["index"], array.shape)
    runtime.allocate_tensors()
    for slot, array in zip(slots, arrays, strict=True):
        runtime.set_tensor(slot["index"], array)
    runtime.invoke()
    return [
        runtime.get_tensor(y["index"]) if y["shape"].all() else np.empty(y["shape"], y["dtype"])
        for y in runtime.get_output_details()
    ]


def assert_agrees(actual, expected, label):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, label)
        return
    is_number = ~np.isnan(expected)
    actual, expected = (np.nan_to_num(x[is_number], nan=NAN) for x in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, err_msg=label)


@pytest.mark.parametrize("name", CASES)
def test_edge_values(name, tmp_path):
    function, *arrays = CASES[name]
    specs = [tf.TensorSpec((None, *x.shape[1:]), x.dtype) for x in arrays]
    path = save_graph(tmp_path, lambda *inputs: list(function(*inputs).values()), *specs)
    count = len(function(*map(tf.constant, arrays)))
    ordinary = (np.nan_to_num(x, nan=1, posinf=2, neginf=-2) for x in arrays)
    samples = {f"0/x{i}": np.where(x == 0, 1, x) for i, x in enumerate(ordinary)}
    # No guard fires on ordinary numbers, so the job itself has no proof of those.
    outputs, is_guard = [f"y{i}" for i in range(count)], function is guards
    compiled = compile_file(path, samples, outputs=outputs, allow_unverified=is_guard)
    for inputs in (arrays, [x[:0] for x in arrays]):
        expected = function(*map(tf.constant, inputs))
        for xnnpack in (False, True):
            results = run(compiled.model, inputs, xnnpack)
            for actual, (key, wanted) in zip(results, expected.items(), strict=True):
                assert_agrees(actual, wanted.numpy(), f"{key}, {len(inputs[0])} rows, {xnnpack=}")

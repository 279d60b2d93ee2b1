"""Each operator against onnxruntime, on an input of open size. ONNX's own tests have fixed ones."""

import numpy as np
import pytest

from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.onnx_models import call, check, model, saved

CONSTANTS = {
    "zero": 0,
    "one": 1,
    "three": 3,
    "minus": -1,
    "first": [0],
    "second": [1],
    "last": [-1],
    "ends": [0, -1],
    "far": [2**63 - 1],
    "back": [-(2**63)],
    "two": [2],
    "half": 0.5,
    "big": 3.0,
    "never": -np.inf,
    "c": normal(4),
    "d": normal(4, seed=1),
    "positive": np.abs(normal(4, seed=2)) + 0.1,
    "column": normal(4, 1),
    "w": normal(4, 5),
    "picks": [[-1, 0], [1, -2]],
    "margins": [1, 0, 2, 0, 3, -1],
    "wide": [0, 0, 7, 0, 0, 9],
    "keep": [0, -1, 2],
    "stretch": [2, 1, 1, 1],
    "repeats": [2, 1, 3],
    "c3": normal(1, 2, 6),
    "lengths": [2, 1, 2, 1],
    "parts": [1, 3],
}
SWAP = "t = Transpose <perm = [0, 2, 1]> (x)"
IMAGE = "u = Unsqueeze (x, last)  image = Concat <axis = 3> (u, u, u, u)"
INTS = "t = Mul (x, big)  i = Cast <to = 6> (t)  f = Floor (t)  j = Cast <to = 6> (f)"
BOOLS = "a = Greater (x, half)  b = LessOrEqual (column, x)"

UNARY = """Abs Asinh Atan Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Hardmax
Identity LeakyRelu LogSoftmax Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
Softmax
Softplus Softsign Tan Tanh ThresholdedRelu Dropout Flatten Transpose GlobalAveragePool GlobalMaxPool
GlobalLpPool LpNormalization ArgMax ArgMin Trilu NonZero Shape Size"""
BINARY = "Add Sub Mul Div Max Min Sum Mean PRelu Less GreaterOrEqual"
REDUCTIONS = "Max Min Mean Sum Prod L1 L2 SumSquare LogSumExp"

# x is float[N, 4, L].
CASES = [
    *(call(name) for name in UNARY.split()),
    *(call(name, "x, column") for name in BINARY.split()),
    *(call(f"Reduce{name}", "x, ends", keepdims=0) for name in REDUCTIONS.split()),
    *(f"t = Tanh (x)  y = {name} (t)" for name in ("Asin", "Acos", "Atanh")),
    *(f"t = Cosh (x)  y = {name} (t)" for name in ("Acosh", "Log", "Sqrt", "ReduceLogSum")),
    *(f"{BOOLS}  y = {name} (a, b)" for name in ("And", "Or", "Xor", "Equal")),
    *(
        f"{INTS}  k = BitwiseNot (j) l = Mul (k, k) y = Bitwise{n} (i, l)"
        for n in ("And", "Or", "Xor")
    ),
    f"{BOOLS}  n = Not (a)  y = Where (n, x, column)",
    f"{INTS}  y = CastLike (i, x)",
    "t = Log (x)  y = IsNaN (t)",
    "m = Less (x, half)  t = Where (m, never, x)  y = IsInf <detect_positive = 0> (t)",
    "y = Pow (x, big)",
    "t = Abs (x)  y = Pow (t, column)",
    "y = Mod <fmod = 1> (x, column)",
    "y = Clip (x, , half)",
    "y = Clip (x, half, big)",
    call("Celu", alpha=2.0),
    call("Elu", alpha=0.3),
    call("Gelu", approximate="tanh"),
    call("Softmax", axis=1),
    call("ArgMax", axis=1, select_last_index=1, keepdims=0),
    call("ReduceSum", noop_with_empty_axes=1),
    call("CumSum", "x, minus", exclusive=1, reverse=1),
    "v, y = TopK <axis = 1, largest = 0> (x, two)",
    "y = Slice (x, second, far, last)",
    "y = Slice (x, last, back, last, last)",
    "n = Shape <start = 2> (x)  h = Div (n, two)  y = Slice (x, h, far, last)",
    "y = Gather <axis = 2> (x, picks)",
    "i = ArgMax <axis = 1> (x)  n = Sub (minus, i)  y = GatherElements <axis = 1> (x, n)",
    "i = ArgMax <axis = 2> (x)  y = GatherElements <axis = 2> (x, i)",
    "y = GatherND (x, picks)",
    "i = ArgMax <axis = 1> (x)  y = OneHot <axis = 1> (i, three, ends)",
    "i = ArgMax <axis = 1> (x)  u = ReduceSum (x, second)  "
    "y = ScatterElements <axis = 1> (x, i, u)",
    'u = GatherND (x, picks)  y = ScatterND <reduction = "mul"> (x, picks, u)',
    "u = GatherND (x, picks)  n = Neg (u)  y = ScatterND (x, picks, n)",
    "m = Greater (c, d)  y = Compress <axis = 1> (x, m)",
    "y = Pad (x, margins, half)",
    *(call("Pad", "x, margins", mode=mode) for mode in ("reflect", "edge", "wrap")),
    call("Pad", "x, wide", mode="edge"),
    "t = Concat <axis = 1> (x, x)  y = Reshape (t, keep)",
    "y = Expand (x, stretch)",
    "s = Shape (x)  e = Equal (s, minus)  t = Where (e, one, s)  y = Expand (column, t)",
    "s = Shape (x)  k = ConstantOfShape <value = float[1] {2}> (s)  y = Add (k, x)",
    "s = Size (x)  y = Range (three, s, three)",
    "m = ReduceSum <keepdims = 0> (x, first)  e = EyeLike <k = 1> (m)  y = Add (e, m)",
    "y = Tile (x, repeats)",
    "a, y = Split <axis = 1> (x, parts)",
    "a, y = Split <axis = 2, num_outputs = 2> (x)",
    "u = Unsqueeze (x, ends)  y = Squeeze (u, first)",
    f'{IMAGE}  y = DepthToSpace <blocksize = 2, mode = "CRD"> (image)',
    f"{IMAGE}  d2 = DepthToSpace <blocksize = 2> (image)  y = SpaceToDepth <blocksize = 2> (d2)",
    f"{IMAGE}  y = LRN <size = 3, alpha = 0.5> (image)",
    "p, i = MaxPool <kernel_shape = [2], strides = [2]> (c3)  u = MaxUnpool <kernel_shape = [2], "
    "strides = [2]> (p, i)  m = ReduceSum (x)  y = Add (u, m)",
    "y = ReverseSequence <batch_axis = 1, time_axis = 0> (x, lengths)",
    "y = LpPool <kernel_shape = [2], p = 3> (x)",
    "y = BatchNormalization (x, c, d, c, positive)",
    "y = InstanceNormalization (x, c, d)",
    "y = GroupNormalization <num_groups = 2> (x, c, d)",
    "y = MeanVarianceNormalization <axes = [0, 2]> (x)",
    f"{SWAP}  y = LayerNormalization (t, c, d)",
    f"{SWAP}  y = MatMul (t, w)",
    "y = MatMul (c, x)",
    "m = ReduceSum <keepdims = 0> (x, first)  "
    "y = Gemm <transA = 1, alpha = 0.5, beta = 2.0> (m, w, half)",
    'y = Einsum <equation = "bci,bcj->bij"> (x, x)',
    "s = SplitToSequence <axis = 1, keepdims = 0> (x)  y = SequenceAt (s, minus)",
    "s = SplitToSequence <axis = 1> (x, three)  e = SequenceErase (s, zero)  "
    "t = SequenceInsert (e, x, zero)  y = ConcatFromSequence <axis = 1> (t)",
    "s = SequenceConstruct (x, x)  n = SequenceLength (s)  y = Gather <axis = 1> (x, n)",
    "u = Unsqueeze (x, last)  y = DFT (u, , one)",
    "m = ReduceSum <keepdims = 0> (x, second)  u = Unsqueeze (m, last)  y = STFT (u, one, c)",
]


@pytest.mark.parametrize("text", CASES, ids=lambda text: text.rpartition("y = ")[2][:40])
def test_operator(tmp_path, text):
    calls = {"x": normal(2, 4, 6)}, {"x": normal(3, 4, 5)}
    constants = {name: array for name, array in CONSTANTS.items() if name in text}
    check(tmp_path, model(text, "float[N,4,L] x", constants), *calls)


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (7, "y = Slice <starts = [1, -2], ends = [99, 99], axes = [1, 2]> (x)"),
        (7, "y = Pad <pads = [0, 1, 0, 0, 0, 2], value = 2.0> (x)"),
        (7, "y = Clip <min = 0.25> (x)"),
        (7, "y, i = TopK <k = 2> (x)"),
        (7, "y, mask = Dropout <ratio = 0.3> (x)"),
        (11, "y = Softmax (x)"),
        (11, "y = LogSoftmax <axis = 0> (x)"),
        (11, "y = Hardmax (x)"),
        (11, "y = ReduceSum <axes = [-1]> (x)"),
        (11, "u = Unsqueeze <axes = [3, 0]> (x)  y = Squeeze (u)"),
        (11, "a, y = Split <axis = 1, split = [1, 3]> (x)"),
        (13, "y = ReduceMean <axes = [1]> (x)"),
        (13, "a, y = Split <axis = 2> (x)"),
    ],
)
def test_an_older_opset_keeps_its_own_meaning(tmp_path, opset, text):
    inputs = {"x": normal(2, 4, 6)}
    check(tmp_path, model(text, inputs, opset=opset), inputs)


@pytest.mark.parametrize(
    "text",
    [
        "y = Attention <is_causal = 1> (x, x, x)",
        "y = Attention (x, x, x, mask)",
        "y = RMSNormalization (x, c)",
        "y = RotaryEmbedding (x, cos, sin, places)",
        # PyTorch's attention, on a mask that hides a whole row.
        "bias = Where (mask, nothing, never)  t = Transpose <perm = [0, 1, 3, 2]> (x)  "
        "scores = MatMul (x, t)  masked = Add (scores, bias)  p = Softmax (masked)  "
        "lost = IsNaN (p)  y = Where (lost, nothing, p)",
    ],
)
def test_transformer_operators(tmp_path, text):
    def inputs(length):
        return {"x": normal(1, 2, length, 4), "mask": np.tri(length, k=-1, dtype=bool)} | {
            "places": np.arange(length)[None, ::-1].copy()
        }

    constants = {"c": normal(4), "cos": normal(9, 2), "sin": normal(9, 2, seed=1)}
    constants |= {"nothing": 0.0, "never": -np.inf}
    declared = "float[1,2,L,4] x, bool[L,L] mask, int64[1,L] places"
    check(tmp_path, model(text, declared, constants, opset=23), inputs(5), inputs(3))


@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_on_joined_heads_with_a_cache(tmp_path, opset, is_causal):
    inputs = {"q": normal(2, 3, 16), "k": normal(2, 3, 8), "v": normal(2, 3, 8, seed=1)}
    inputs |= {"mask": normal(3, 8), "pk": normal(2, 2, 5, 4), "pv": normal(2, 2, 5, 4, seed=1)}
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": is_causal, "scale": 0.7}
    text = call("Attention", ", ".join(inputs), "y, keys, values", **heads)
    proto = model(text, inputs, opset=opset, outputs="y, keys, values")
    compiled = check(tmp_path, proto, inputs, optimization="none" if is_causal else "default")
    assert compiled.report["before"]["operators_by_type"]["Attention"] == 1


def test_a_rotary_embedding_of_some_features_of_joined_heads(tmp_path):
    inputs = {"x": normal(2, 3, 12), "cos": normal(2, 3, 2), "sin": normal(2, 3, 2, seed=1)}
    options = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1}
    proto = model(call("RotaryEmbedding", "x, cos, sin", **options), inputs, opset=23)
    check(tmp_path, proto, inputs)


@pytest.mark.parametrize(
    ("text", "count", "places", "is_one_write"),
    [
        ("y = TensorScatter <axis = 2> (cache, new, at)", 2, [[3], [0], [5]], True),
        ("i = Unsqueeze (at, one)  {scatter}", 1, [[3], [0], [-2]], True),
        (
            "s = Clip (at, low, high)  r = Add (s, steps)  i = Unsqueeze (r, one)  {scatter}",
            2,
            [[5]],
            True,
        ),
        ("r = Add (at, steps)  i = Unsqueeze (r, one)  {scatter}", 2, [[3], [-1]], False),
        ("i = Unsqueeze (at, one)  {scatter}", 2, [[3, 4], [5, 1]], False),
        ("i = Unsqueeze (steps, one)  {scatter}", 2, [[0]], False),
    ],
)
def test_a_write_into_a_cache(tmp_path, text, count, places, is_one_write):
    scatter = """c = Transpose <perm = [2, 1, 0, 3]> (cache)
        n = Transpose <perm = [2, 1, 0, 3]> (new)
        w = ScatterND (c, i, n)  y = Transpose <perm = [2, 1, 0, 3]> (w)"""
    arrays = {"cache": normal(1, 3, 7, 4), "new": normal(1, 3, count, 4)}
    calls = [arrays | {"at": np.array(at)} for at in places]
    constants = {"one": [1], "low": 0, "high": 5, "steps": [0, 1]}
    proto = model(text.format(scatter=scatter), calls[0], constants, opset=24)
    operators = check(tmp_path, proto, *calls).operators
    assert ("DYNAMIC_UPDATE_SLICE" in operators) == is_one_write
    assert not is_one_write or not {"TRANSPOSE", "CONCATENATION", "GATHER"} & set(operators)


def test_generated_positions_lie_inside_the_cache(tmp_path):
    declared = "float[1,3,4,4] cache, float[1,3,2,4] new, int64[1] at"
    proto = model("y = TensorScatter <axis = 2> (cache, new, at)", declared, opset=24)
    assert compile_file(saved(proto, tmp_path)).report["verification"]["status"] == "passed"


def test_shared_size_arithmetic_keeps_sizes_of_one_name_apart(tmp_path):
    text = "s = Add (a, b)  n = Shape (b)  wide = Expand (a, n)  y = Concat <axis = 0> (s, wide)"
    proto = model(text, "float[length] a, float[length] b")
    check(tmp_path, proto, *({"a": normal(length), "b": normal(5)} for length in (5, 1)))


def test_negative_indices_that_arrive_at_run_time(tmp_path):
    proto = model("y = Gather (table, ids)", "int64[N] ids", {"table": normal(7, 3)})
    check(tmp_path, proto, {"ids": np.array([0, 6])}, {"ids": np.array([-1, -7, 3])})


def test_a_reshape_to_a_shape_that_arrives_at_run_time(tmp_path):
    proto = model("y = Reshape (x, shape)", "float[2,4,6] x, int64[3] shape")
    shapes = [4, 2, 6], [0, -1, 3]
    check(tmp_path, proto, *({"x": normal(2, 4, 6), "shape": np.array(s)} for s in shapes))


def test_a_long_sum_does_not_drift(tmp_path):
    inputs = {"x": np.full((1, 600, 600), 0.1, np.float32)}
    path = saved(model("y = ReduceMean (x, axes)", inputs, {"axes": [1, 2]}), tmp_path)
    assert_close(compile_file(path).run(**inputs)["y"], np.full((1, 1, 1), 0.1, np.float32))


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(tmp_path, centred):
    def inputs(count, top=1.0):
        random = np.random.default_rng(count)
        scores = random.uniform(0, top, (2, 3, count)).astype(np.float32)
        return {"boxes": random.random((2, count, 4), np.float32), "scores": scores}

    text = call(
        "NonMaxSuppression", "boxes, scores, most, overlap, least", center_point_box=centred
    )
    constants = {"most": [2**62], "overlap": [0.2], "least": [0.4]}
    proto = model(text, "float[2,N,4] boxes, float[2,3,N] scores", constants)
    check(tmp_path, proto, inputs(12), inputs(1), inputs(30))


def test_suppression_of_equal_scores_and_of_boxes_without_area(tmp_path):
    boxes = np.array([[[0, 0, 1, 1], [2, 2, 2, 2], [0, 0, 1, 1.1], [5, 5, 6, 6]]], np.float32)
    inputs = {"boxes": boxes, "scores": np.array([[[0.5, 0.9, 0.5, 0.5]]], np.float32)}
    text = "y = NonMaxSuppression (boxes, scores, most, overlap)"
    check(tmp_path, model(text, inputs, {"most": [4], "overlap": [0.5]}), inputs)


def test_random_numbers_have_their_distribution_but_are_unverified(tmp_path):
    inputs = {"x": normal(5000)}
    path = saved(model("y = RandomNormalLike <mean = 3.0, scale = 0.5> (x)", inputs), tmp_path)
    assert "random" in refusal(path, "unverified").error.message
    drawn = compile_file(path, allow_unverified=True).run(**inputs)["y"]
    assert abs(drawn.mean() - 3) < 0.1 and abs(drawn.std() - 0.5) < 0.1


@pytest.mark.parametrize(
    ("text", "opset", "words"),
    [
        ("y = Det (x)", 21, "Det at 'y'"),
        ("y = com.microsoft.Inverse (x)", 21, "com.microsoft.Inverse at 'y'"),
        ("y = Relu <leak = 0.1> (x)", 21, "Relu with the attribute 'leak' at 'y'"),
        ("y = LpNormalization <p = 3> (x)", 21, "LpNormalization with p = 3"),
        ("y = Cast <to = 8> (x)", 21, "Cast with the type string"),
        ("y = Squeeze (x)", 21, "`input_shapes`"),
        ("y = Add <broadcast = 1> (x, x)", 6, "Add with an opset below 7"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, text, opset, words):
    path = saved(model(text, "float[N,3,3] x", opset=opset), tmp_path)
    assert words in refusal(path, "unsupported_operator").error.message

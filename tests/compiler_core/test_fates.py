import json

import keras
import numpy as np
import pytest
from click.testing import CliRunner

from app.cli.why import why_command
from benchmarks.node_fates.checks import faults
from graphkiln.fates import Fates
from tests.helpers import onnx_models
from tests.helpers.compiling import compile_file, normal

# Nodes without a name go by their output's.
NETWORK = onnx_models.model(
    """
    conv = Conv (x, w)  bias = Add (conv, b)  relu_10 = Relu (bias)  same = Identity (relu_10)
    joined = Concat <axis = 1> (same, x)  relu_1 = Relu (joined)
    pool = MaxPool <kernel_shape = [2, 2]> (relu_1)  doubled = Mul (c, two)
    shifted = Add (pool, doubled)  gate = Sigmoid (shifted)  again = Sigmoid (shifted)
    residual = Add (gate, again)  shared = Conv (residual, v)  lone = Relu (shared)
    y = Mul (lone, shared)  dead = Tanh (x)
    """,
    "float[1,3,6,6] x",
    {
        "w": normal(4, 3, 1, 1),
        "b": normal(4, 1, 1),
        "c": normal(7, 1, 1),
        "two": 2.0,
        "v": normal(2, 7, 3, 3),
    },
)
NAMES = [node.output[0] for node in NETWORK.graph.node]


def by_name(job):
    return {node["name"]: node for node in job.report["nodes"]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return onnx_models.saved(NETWORK, tmp_path_factory.mktemp("fates"))


@pytest.fixture(scope="module")
def job(model):
    return compile_file(model, optimization="portable")


@pytest.mark.parametrize(
    ("name", "fate", "words"),
    [
        ("conv", "kept", "a layer"),
        ("bias", "fused", "`fuse_bias_add`"),
        ("relu_10", "fused", "`fuse_relu`"),
        ("same", "removed", "there already"),
        ("relu_1", "kept", "follows CONCATENATION 'joined'"),
        ("doubled", "folded", "constant"),
        ("shifted", "kept", "follows MAX_POOL_2D 'pool', which has no bias"),
        ("gate", "kept", "only ReLU"),
        ("again", "removed", "from 'gate'"),
        ("residual", "kept", "Both its operands"),
        ("lone", "kept", "also used elsewhere"),
        ("dead", "removed", "No output depends"),
    ],
)
def test_each_node_has_its_fate(job, name, fate, words):
    node = by_name(job)[name]
    assert (node["fate"], node.get("into")) == (fate, "conv" if fate == "fused" else None)
    assert words in node["reason"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"quantization": {"mode": "float16"}},
        {"quantization": {"mode": "int8", "io_type": "int8", "min_snr_db": 0}},
        {"targets": ["tflite", "nnapi"]},
    ],
)
def test_the_file_bears_the_fates_out(model, settings):
    job = compile_file(model, {"x": normal(8, 3, 6, 6)}, **settings)
    assert list(faults(job.folder, NAMES)) == []
    assert [by_name(job)[name].get("into") for name in ("bias", "relu_10")] == ["conv"] * 2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("follows MAX_POOL_2D", "follows MEAN", "no true and specific reason"),
        ('"name": "dead"', '"name": "other"', "'dead' has no fate"),
        ('"into": "conv"', '"into": "pool"', "which is no layer"),
        ('"op": "LOGISTIC"', '"op": "TANH"', "not those of the file"),
    ],
)
def test_the_check_can_fail(job, tmp_path, old, new, words):
    for name in ("model.tflite", "passes.jsonl"):
        (tmp_path / name).write_bytes((job.folder / name).read_bytes())
    (tmp_path / "report.json").write_text(json.dumps(job.report).replace(old, new))
    assert words in " ".join(faults(tmp_path, NAMES))


def test_a_conversion_belongs_to_the_node_beside_it(tmp_path):
    proto = onnx_models.model(
        "first = MatMul (x, w)  gate = Sigmoid (first)  y = MatMul (gate, v)",
        "float[1,64] x",
        {"w": normal(64, 64), "v": normal(64, 32)},
    )
    int8 = {"mode": "int8", "min_snr_db": 0, "integer_only": True}
    job = compile_file(onnx_models.saved(proto, tmp_path), {"x": normal(8, 64)}, quantization=int8)
    owners = {x["op"]: n["name"] for n in job.report["nodes"] for x in n.get("operators", ())}
    assert (owners["QUANTIZE"], owners["DEQUANTIZE"]) == ("first", "y")


def test_a_pass_that_is_off_is_named(model):
    job = compile_file(model, knobs={"fuse_relu": False})
    assert list(faults(job.folder, NAMES)) == []
    nodes = by_name(job)
    assert (nodes["relu_10"]["fate"], nodes["relu_10"]["reason"]) == ("kept", "`fuse_relu` is off.")


def test_a_pattern_is_fused_as_a_whole_and_a_sum_keeps_its_identity(tmp_path):
    proto = onnx_models.model(
        """dense = MatMul (x, w)  sum = Add (dense, z)  bias = Add (sum, b)
        e = Exp (bias)  total = ReduceSum (e, last)  top = ReduceMax (x, last)
        centred = Sub (x, top)  power = Exp (centred)  all = ReduceSum (power, last)
        soft = Div (power, all)  y = Mul (soft, total)""",
        "float[2,4] x, float[2,4] z",
        {"w": normal(4, 4), "b": normal(4), "last": [-1]},
    )
    nodes = by_name(compile_file(onnx_models.saved(proto, tmp_path)))
    assert (nodes["bias"]["into"], nodes["sum"]["fate"]) == ("dense", "kept")
    assert {nodes[name]["into"] for name in ("top", "centred", "power", "all", "soft")} == {"soft"}
    assert nodes["soft"]["as"] == ["SOFTMAX"]


def test_an_activation_is_followed_when_its_layer_is_split(tmp_path):
    proto = onnx_models.model(
        """first = Conv (x, w)  up = Resize <mode = "linear"> (first, , scales)
        joined = Concat <axis = 1> (up, z)  mix = Conv (joined, v)  y = Relu (mix)""",
        "float[1,8,8,8] x, float[1,32,32,32] z",
        {"w": normal(64, 8, 1, 1), "v": normal(32, 96, 1, 1), "scales": [1.0, 1, 4, 4]},
    )
    job = compile_file(onnx_models.saved(proto, tmp_path))
    assert "move_layer_before_resize" in job.report["rewrites"]
    assert list(faults(job.folder, ["first", "mix", "y"])) == []


def test_nodes_in_a_branch_are_followed(tmp_path):
    proto = onnx_models.model(
        """total = ReduceSum <keepdims = 0> (x)  positive = Greater (total, zero)
        y = If (positive) <
            then_branch = t () => (float[2,4] relu) { dense = MatMul (x, w)  relu = Relu (dense) },
            else_branch = e () => (float[2,4] minus) { minus = Neg (x) } >""",
        "float[2,4] x",
        {"w": normal(4, 4), "zero": 0.0},
    )
    nodes = by_name(compile_file(onnx_models.saved(proto, tmp_path)))
    assert nodes["y/relu"]["into"] == "y/dense"
    assert (nodes["y"]["as"], nodes["y/minus"]["as"]) == (["IF"], ["NEG"])


def test_a_keras_layer_is_found_by_its_own_name(tmp_path):
    x = keras.Input((4,))
    fused = keras.layers.ReLU(name="relu")(keras.layers.Dense(3, name="dense")(x))
    joined = keras.layers.Concatenate()([keras.layers.Dropout(0.5, name="drop")(fused), x])
    keras.Model(x, keras.layers.ReLU(name="relu_1")(joined)).save(tmp_path / "model.keras")
    nodes = compile_file(tmp_path / "model.keras").report["nodes"]
    found = {name: [n["fate"] for n in Fates(nodes, name)] for name in ("relu", "relu_1", "drop")}
    assert found == {"relu": ["fused"], "relu_1": ["kept"], "drop": ["removed"]}
    answer = str(Fates(nodes, "dense"))
    assert "kept as FULLY_CONNECTED" in answer
    assert "VarHandleOp" not in answer and answer.endswith("other nodes are folded into constants.")


def test_whole_names_come_first():
    nodes = [{"name": name, "fate": "kept"} for name in ("a/relu_10/Relu", "a/relu_1/Relu", "a")]
    expected = {"relu_1": [1], "RELU_10": [0], "a": [2], "relu_": [0, 1], "b": []}
    assert {name: [*map(nodes.index, Fates(nodes, name))] for name in expected} == expected


def test_the_command_explains_a_node_and_traces_a_tensor(job):
    def why(*arguments):
        return CliRunner().invoke(why_command, [str(job.folder), *arguments])

    assert why("relu_1").output.startswith("Relu 'relu_1': kept as RELU\n  It follows CONC")
    assert why("relu_10").output.startswith("Relu 'relu_10': fused into CONV_2D 'conv'\n")
    layer = by_name(job)["conv"]["operators"][-1]
    assert "also does the work of 'bias', 'relu_10'" in why(layer["constants"][0]).output
    assert len(json.loads(why("--json").output)) == len(job.report["nodes"])
    assert why("x").output == "Input 'x': kept\n  It is an input.\n"
    assert why("absent").exit_code == 1
    assert CliRunner().invoke(why_command, [str(job.model)]).exit_code == 2


def test_the_report_grows_with_the_nodes(tmp_path):
    def size(count):
        sums = " ".join(f"s{i + 1} = Add (s{i}, c)" for i in range(count))
        proto = onnx_models.model(sums, "float[4] s0", {"c": np.ones(4)}, outputs=f"s{count}")
        return len(json.dumps(compile_file(onnx_models.saved(proto, tmp_path)).report["nodes"]))

    assert size(100) < 2.2 * size(50)

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from compiler_core.uploads.limits import Limits
from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import conv_chain, graph_def, save_graph

IMAGE = (None, 6, 6, 3)
FUSIONS = ("UseFuseBiasAddPass", "FuseBinaryIntoPreceding", "UseFuseReluPass")


@pytest.fixture
def chain(tmp_path):
    return save_graph(tmp_path, conv_chain, IMAGE)


def save(tmp_path, proto):
    (path := tmp_path / "edited.pb").write_bytes(proto.SerializeToString())
    return path


def test_a_chain_fuses_to_one_operator_with_its_interface_inferred(chain):
    compiled, x = compile_file(chain), normal(5, 6, 6, 3)
    assert compiled.operators == ["CONV_2D"]
    assert_close(compiled.run(x0=x)["y0"], conv_chain(x))
    (details,) = litert.interpreter(compiled.model).get_input_details()
    assert (details["name"], list(details["shape_signature"])) == ("x0", [-1, 6, 6, 3])


@pytest.mark.parametrize("knob", FUSIONS)
def test_a_knob_belongs_to_its_job(chain, knob):
    assert len(compile_file(chain, knobs={knob: False}).operators) > 1
    assert len(compile_file(chain).operators) == 1


def test_the_same_input_gives_the_same_bytes(chain):
    assert compile_file(chain).model.read_bytes() == compile_file(chain).model.read_bytes()


@pytest.mark.parametrize("prefix", ["", "\ufeff", "# exported\r\n\r\n"])
def test_text_with_windows_line_ends(chain, prefix):
    text = prefix + str(graph_def(conv_chain, IMAGE)).replace("\n", "\r\n")
    (path := chain.with_name("MODEL.TXT")).write_bytes(text.encode())
    assert compile_file(path).model.read_bytes() == compile_file(chain).model.read_bytes()


def test_a_cut_at_inner_tensors(chain):
    compiled = compile_file(chain, inputs=["conv:0"], outputs=["scale", "shift"])
    x = normal(2, 6, 6, 4)
    outputs = compiled.run(**{"conv:0": x})
    assert_close(outputs["scale"], (x + 0.5) * normal(4))
    names = [d["name"] for d in litert.interpreter(compiled.model).get_output_details()]
    assert names == ["scale", "shift"]


def test_pins_leave_other_dimensions_open(tmp_path):
    path = save_graph(tmp_path, tf.nn.relu, (None, None, 3))
    (signature,) = compile_file(path, input_shapes={"x0:0": [None, 5, 3]}).report["interface"]
    assert signature["outputs"] == [{"name": "y0", "dtype": "float32", "shape": [None, 5, 3]}]


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"outputs": ["rellu"]}, "unknown_tensor", "Did you mean 'relu'"),
        ({"outputs": ["relu:1"]}, "unknown_tensor", "has 1 outputs"),
        ({"input_shapes": {"X0": [1, 6, 6, 3]}}, "unknown_tensor", "Did you mean 'x0'"),
        ({"input_shapes": {"x0": [1, 7, 6, 3]}}, "invalid_settings", "Only open dimensions"),
        ({"inputs": ["scale"], "outputs": ["conv"]}, "invalid_settings", "also depend on 'x0'"),
    ],
)
def test_bad_names_and_shapes(chain, settings, code, words):
    assert words in refusal(chain, code, **settings).error.message


def test_an_input_of_unknown_rank_asks_for_its_shape(tmp_path):
    path = save_graph(tmp_path, tf.nn.relu, None)
    assert "input_shapes" in refusal(path, "invalid_settings").error.message
    assert compile_file(path, input_shapes={"x0": [-1, 2]}).operators == ["RELU"]


def test_unsupported_operators_are_listed_at_once(tmp_path):
    path = save_graph(
        tmp_path, lambda x: tf.math.digamma(tf.math.erfinv(x, "first"), "second"), (3,)
    )
    message = refusal(path, "unsupported_operator", outputs=["y0"]).error.message
    assert "Digamma at 'second'" in message and "Erfinv at 'first/Erfinv'" in message


@pytest.mark.parametrize("inside_a_function", [False, True])
def test_an_operator_that_writes_a_file_never_runs(tmp_path, inside_a_function):
    target = tmp_path / "written"

    def model(x):
        with tf.control_dependencies([tf.io.write_file(str(target), "ran")]):
            return x + 1

    path = save_graph(
        tmp_path, tf.function(model, autograph=False) if inside_a_function else model, (3,)
    )
    assert "WriteFile" in refusal(path, "unsafe_model").error.message
    assert not target.exists()


def test_a_cut_leaves_out_a_file_reader(tmp_path):
    def model():
        pixels = tf.io.decode_raw(
            tf.io.read_file(str(tmp_path / "absent")), tf.float32, name="pixels"
        )
        return pixels * 2

    path = save_graph(tmp_path, model)
    refusal(path, "unsafe_model", outputs=["y0"])
    assert compile_file(path, inputs=["pixels"], input_shapes={"pixels": [4]}).operators == ["MUL"]


def test_checks_and_prints_are_dropped(tmp_path):
    @tf.function(autograph=False)
    def model(x):
        tf.debugging.assert_less(x, 1e9)
        tf.print(x)
        return x * 2

    assert compile_file(save_graph(tmp_path, model, (3,))).operators == ["MUL"]


def test_a_wrong_bias_names_its_node(tmp_path):
    proto = graph_def(
        lambda x: tf.nn.bias_add(x, tf.constant(normal(3), name="b"), name="add"), (2, 3)
    )
    next(n for n in proto.node if n.name == "b").attr["value"].tensor.CopyFrom(
        tf.make_tensor_proto(normal(1))
    )
    message = refusal(save(tmp_path, proto), "invalid_model").error.message
    assert "BiasAdd 'add'" in message and "1 elements, but the depth is 3" in message


@pytest.mark.parametrize(("source", "words"), [("y0", "depends on itself"), ("ghost", "'ghost'")])
def test_a_broken_edge(tmp_path, source, words):
    proto = graph_def(tf.nn.relu, (3,))
    proto.node[1].input[0] = source
    assert words in refusal(save(tmp_path, proto), "invalid_model", outputs=["y0"]).error.message


def test_a_graph_that_is_not_frozen(tmp_path):
    path = save_graph(tmp_path, lambda x: x * tf.Variable(np.float32(2), name="gain"), (3,))
    assert "not frozen" in refusal(path, "unsupported_model").error.message


def test_the_node_limit_counts_inlined_functions(tmp_path):
    function = tf.function(tf.tanh, autograph=False)
    for _ in range(6):
        function = tf.function(lambda x, f=function: f(f(x)), autograph=False)
    path = save_graph(tmp_path, function, (3,))
    assert (
        "100 nodes" in refusal(path, "limit_exceeded", limits=Limits(max_nodes=100)).error.message
    )
    assert len(compile_file(path).operators) == 64


@pytest.mark.parametrize("inside_a_function", [False, True])
def test_windows_that_tensorflow_runs_on_a_gpu_alone(tmp_path, inside_a_function):
    def model(x, layout):
        def spread(*sizes):
            return [1, 1, *sizes] if layout == "NCHW" else [1, *sizes, 1]

        margins = [[0, 0], [0, 0], [0, 0]]
        margins.insert(2 if layout == "NCHW" else 1, [1, 2])
        x = tf.nn.conv2d(x, normal(3, 2, 3, 4), spread(2, 1), margins, layout)
        x = tf.nn.depthwise_conv2d(x, normal(2, 2, 4, 1), [1] * 4, "SAME", layout)
        x = tf.nn.depth_to_space(x, 2, data_format=layout)
        x = tf.nn.avg_pool2d(
            tf.nn.max_pool2d(x, [1, 2], [1, 2], "SAME", layout), 2, 1, "SAME", layout
        )
        shape = [2, 3, 16, 5] if layout == "NCHW" else [2, 16, 5, 3]
        return tf.nn.conv2d_transpose(x, normal(3, 2, 3, 1), shape, [2, 1], "SAME", layout)

    def first(x):
        return model(x, "NCHW")

    x = normal(2, 3, 6, 6)
    function = tf.function(first, autograph=False) if inside_a_function else first
    actual = compile_file(save_graph(tmp_path, function, x.shape)).run(x0=x)["y0"]
    assert_close(actual.transpose(0, 2, 3, 1), model(x.transpose(0, 2, 3, 1), "NHWC"))


def test_forms_that_tensorflow_runs_under_xla_alone(tmp_path):
    def model(x):
        image = x[:, 0]
        return (
            tf.nn.conv3d(x, normal(2, 2, 2, 2, 6), [1] * 5, "VALID"),
            tf.nn.conv2d_transpose(image, normal(3, 2, 2, 4), [1, 5, 3, 2], 1, "SAME", dilations=2),
            xla.dynamic_update_slice(
                image, x[:, 1, :2], [0, tf.argmax(x[0, 0, :, 0, 0], 0, "int32"), 0, 0]
            ),
        )

    x = normal(1, 2, 5, 3, 4)
    actual = compile_file(save_graph(tmp_path, model, x.shape)).run(x0=x)
    for index, expected in enumerate(tf.function(model, autograph=False, jit_compile=True)(x)):
        assert_close(actual[f"y{index}"], expected)

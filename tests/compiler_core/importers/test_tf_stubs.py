"""Functions tagged with `experimental_implements`, and the detection operator."""

import numpy as np
import pytest
import tensorflow as tf

from compiler_core.importers.tensorflow.lowerings import postprocessing
from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import concrete, convert_with_google, graph_def, save_graph

DETECTION = "TFLite_Detection_PostProcess"
IMAGE = (1, 4, 4, 3)
ANCHORS = np.random.default_rng(0).uniform(0.2, 0.6, (16, 4)).astype(np.float32)
OPTIONS = {
    "max_detections": 9,
    "max_classes_per_detection": 1,
    "num_classes": 3,
    "nms_score_threshold": 0.8,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 7.0,
    "h_scale": 5.0,
    "w_scale": 3.0,
}


def tag_for(options):
    kinds = {bool: "b", int: "i", float: "f"}
    values = {key: f"{kinds[type(value)]}: {str(value).lower()}" for key, value in options.items()}
    attributes = (f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in values.items())
    return " ".join([f'name: "{DETECTION}"', *attributes])


def heads(image):
    y = tf.reshape(tf.nn.conv2d(image, normal(1, 1, 3, 8), 1, "SAME"), [1, 16, 8])
    return [tf.identity(y[..., :4], "boxes"), tf.sigmoid(y[..., 4:], "scores")]


def detector(anchors=ANCHORS, **changes):
    options = OPTIONS | {"use_regular_nms": False} | changes

    @tf.function(autograph=False, experimental_implements=tag_for(options))
    def stub(boxes, scores, anchors):
        return [tf.constant(0.0) for _ in range(4)]

    return lambda x0: stub(*heads(x0), tf.constant(anchors))


def saved(folder, function, *shapes):
    def named(*inputs):
        return {f"y{i}": y for i, y in enumerate(tf.nest.flatten(function(*inputs)))}

    specs = [tf.TensorSpec(shape, name=f"x{i}") for i, shape in enumerate(shapes)]
    tf.saved_model.save(tf.Module(), str(folder / "saved"), concrete(named, *specs))
    return folder / "saved"


def detections_of_googles_file(folder, function, image):
    path = convert_with_google(folder, [concrete(function, IMAGE)], allow_custom_ops=True)
    runtime = litert.interpreter(path)
    runtime.allocate_tensors()
    runtime.set_tensor(runtime.get_input_details()[0]["index"], image)
    runtime.invoke()
    operator = litert.tables(path).subgraphs[0].operators[-1]
    return [runtime.get_tensor(int(index)) for index in operator.outputs]


def assert_detects(compiled, expected, image, slots=1):
    rows = int(expected[3][0]) * slots
    assert 1 < rows < expected[0].shape[1]
    for xnnpack in (False, True):
        actual = litert.run(compiled.model, {"x0": image}, xnnpack=xnnpack)
        assert_close(actual["y3"], expected[3])
        for index in range(3):
            assert_close(actual[f"y{index}"][:, :rows], expected[index][:, :rows])
            assert not actual[f"y{index}"][:, rows:].any()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"num_classes": 4, "max_classes_per_detection": 2, "max_detections": 14},
        {"use_regular_nms": True},
    ],
)
def test_the_tf2_stub_becomes_the_operator(tmp_path, changes):
    function, image = detector(**changes), normal(*IMAGE)
    compiled = compile_file(saved(tmp_path, function, IMAGE))
    assert compiled.operators.count("CUSTOM") == 1
    expected = detections_of_googles_file(tmp_path, function, image)
    assert_detects(compiled, expected, image, changes.get("max_classes_per_detection", 1))


def test_the_tf1_node_becomes_the_operator(tmp_path):
    graph = graph_def(lambda x: [*heads(x), tf.constant(ANCHORS)], IMAGE)
    node = graph.node.add(name=DETECTION, op=DETECTION, input=["y0", "y1", "y2"])
    node.attr["_output_quantized"].b = True
    for key, value in OPTIONS.items():
        setattr(node.attr[key], "i" if isinstance(value, int) else "f", value)
    (path := tmp_path / "model.pb").write_bytes(graph.SerializeToString())
    image = normal(*IMAGE)
    expected = detections_of_googles_file(tmp_path, detector(), image)
    actual, rows = compile_file(path).run(x0=image), int(expected[3][0])
    assert_close(actual[DETECTION][:, :rows], expected[0][:, :rows])
    assert_close(actual[f"{DETECTION}:1"][:, :rows], expected[1][:, :rows])
    assert_close(actual[f"{DETECTION}:2"][:, :rows], expected[2][:, :rows])
    assert_close(actual[f"{DETECTION}:3"], expected[3])


def test_each_class_keeps_to_its_limit(tmp_path):
    function = detector(use_regular_nms=True, detections_per_class=1)
    actual = compile_file(save_graph(tmp_path, function, IMAGE)).run(x0=normal(*IMAGE) * 3)
    assert actual["y3"] == 3 and sorted(actual["y1"][0, :3]) == [0, 1, 2]


def test_the_tensors_before_the_operator_are_checked(tmp_path):
    inner = compile_file(saved(tmp_path, detector(), IMAGE)).finding["inner_tensors"]
    assert any(name.endswith("scores") for name in inner) and len(inner) >= 2


@pytest.mark.parametrize("wrong", [{"x_scale": 10.0}, {"nms_iou_threshold": 0.9}])
def test_a_wrong_option_fails_the_job(tmp_path, monkeypatch, wrong):
    dumps = postprocessing.flexbuffers.Dumps
    monkeypatch.setattr(postprocessing.flexbuffers, "Dumps", lambda given: dumps(given | wrong))
    refusal(save_graph(tmp_path, detector(), IMAGE), "verification_failed")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"anchors": ANCHORS[:9]}, "anchors"), ({"num_classes": 7}, "a column for each class")],
)
def test_inputs_that_do_not_suit_the_operator_are_refused(tmp_path, changes, cause):
    path = save_graph(tmp_path, detector(**changes), IMAGE)
    assert cause in refusal(path, "invalid_model").error.message


def tagged(body, tag="acme:Warp"):
    return tf.function(lambda x, y: body(x, y), autograph=False, experimental_implements=tag)


PLACEHOLDERS = {
    "constant": lambda x, y: tf.ones([2, 3]),
    "shaped like its arguments": lambda x, y: tf.zeros_like(x) + tf.ones(tf.shape(y)),
    "times zero": lambda x, y: (x + y) * 0.0,
    "passes its arguments on": lambda x, y: [x, y],
    "ignores an argument": lambda x, y: x * 2.0,
    "one real result": lambda x, y: [x + y, tf.constant(0.0)],
    "in a further call": lambda x, y: tf.function(lambda z: tf.ones([3]), autograph=False)(x + y),
    "needs the bridge": lambda x, y: tf.linalg.diag(tf.ones_like(x + y)),
}


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_any_other_placeholder_is_refused(tmp_path, name):
    stub = tagged(PLACEHOLDERS[name])
    path = save_graph(tmp_path, lambda x: [tf.sin(x), stub(x, x + 1)], (None, 3))
    assert "placeholder for 'acme:Warp'" in refusal(path, "unsupported_operator").error.message
    assert compile_file(path, outputs=["y0"]).operators == ["SIN"]


def test_a_placeholder_in_a_loop_of_a_saved_model_is_refused(tmp_path):
    stub = tagged(PLACEHOLDERS["times zero"], 'name: "Warp" attr { key: "k" value { i: 1 } }')

    def model(x):
        return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x + stub(x, x)), (0, x))[1]

    assert "'Warp'" in refusal(saved(tmp_path, model, (2, 3)), "unsupported_operator").error.message


def test_a_tagged_function_with_a_real_body_converts(tmp_path):
    lookup = tagged(tf.gather, "embedding_lookup")
    inner = tf.function(lambda x, y: tf.tanh(x) * y, autograph=False)

    def model(x):
        return tagged(inner)(lookup(tf.constant(normal(3, 3)), tf.argmax(x, 1)), x)

    x = normal(2, 3)
    assert_close(compile_file(saved(tmp_path, model, (2, 3))).run(x0=x)["y0"], model(x))

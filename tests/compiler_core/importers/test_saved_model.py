import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from compiler_core.importers.tensorflow.checkpoint import Checkpoint
from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import concrete, small_cnn

v1 = tf.compat.v1


class Model(tf.Module):
    def __init__(self):
        # One shape for both, so that only values can tell a mix-up.
        self.first, self.second = (tf.Variable(normal(40, 40, seed=seed)) for seed in (1, 2))

    @tf.function(autograph=False)
    def inner(self, x):
        return tf.nn.relu(x @ self.first, name="hidden") @ self.second

    def predict(self, x):
        return {"scores": self.inner(x), "best": tf.argmax(self.inner(x), 1)}

    def embed(self, ids):
        rows = tf.gather(self.first, ids)
        return {"rows": rows, "corner": self.second.gather_nd([[0, 1]]) + rows[:, 0]}


def save(folder, model, **functions):
    shapes = {"embed": tf.TensorSpec([None], tf.int32)}
    signatures = {k: concrete(f, shapes.get(k, (None, 40))) for k, f in functions.items()}
    tf.saved_model.save(model, str(folder / "saved"), signatures)
    return folder / "saved"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = Model()
    return save(
        tmp_path_factory.mktemp("saved"),
        model,
        serving_default=model.predict,
        also=lambda x: {"scores": -model.inner(x)},
        embed=model.embed,
        exotic=lambda x: {"y": tf.math.lgamma(x) + tf.math.zeta(x, x)},
    )


def test_signatures_convert_or_are_listed_and_share_their_weights(saved):
    compiled, x = compile_file(saved), normal(3, 40)
    loaded = tf.saved_model.load(str(saved)).signatures
    for key, inputs in [
        ("serving_default", {"x": x}),
        ("also", {"x": x}),
        ("embed", {"ids": np.int32([3, 39])}),
    ]:
        actual = compiled.run(key, **inputs)
        for name, expected in loaded[key](**inputs).items():
            assert_close(actual[name], expected)
    assert "Zeta" in compiled.report["dropped_signatures"]["exotic"]
    large = [
        b
        for b in litert.tables(compiled.model).buffers
        if b.data is not None and len(b.data) == 6400
    ]
    assert len(large) == 3  # Both matrices transposed, and the first as it is for the lookup.


def graph_of(compiled):
    signatures = litert.tables(compiled.model).signatureDefs
    return {each.signatureKey.decode(): each.subgraphIndex for each in signatures}


def test_the_two_signatures_of_a_keras_export_share_a_graph_and_each_is_verified(tmp_path):
    (model := small_cnn()).export(tmp_path / "saved", verbose=False)
    compiled, x = compile_file(tmp_path / "saved", layouts={"image": "NCHW"}), normal(2, 8, 8, 3)
    assert graph_of(compiled) == {"serving_default": 0, "serve": 0}
    for key in ("serving_default", "serve"):
        (y,) = compiled.run(key, image=x.transpose(0, 3, 1, 2).copy()).values()
        assert_close(y, model(x))
    findings = compiled.report["verification"]["signatures"]
    assert len(findings) == 2 and all(finding["inner_tensors"] for finding in findings)


@pytest.mark.parametrize(
    "change", ["nothing", "variable", "constant", "attribute", "order", "branch", "key", "shape"]
)
def test_only_equal_signatures_share_a_graph(tmp_path, change):
    model = Model()

    def signature(change):
        def call(x):
            y = tf.matmul(x, model.second if change == "variable" else model.first)
            y = tf.nn.leaky_relu(y, 0.3 if change == "attribute" else 0.2)
            y = x - y if change == "order" else y - x
            other = tf.sin if change == "branch" else tf.cos
            y = tf.cond(x[0, 0] > 0, lambda: y, lambda: other(y))
            return {"z" if change == "key" else "y": y * (3.0 if change == "constant" else 2.0)}

        return concrete(call, (3 if change == "shape" else None, 40))

    signatures = {"serving_default": signature("nothing"), "other": signature(change)}
    tf.saved_model.save(model, str(tmp_path / "saved"), signatures)
    compiled = compile_file(tmp_path / "saved")
    assert (graph_of(compiled)["other"] == 0) == (change == "nothing")
    for x in (normal(3, 40), -normal(3, 40)):
        for name, expected in signatures["other"](tf.constant(x)).items():
            assert_close(compiled.run("other", x=x)[name], expected)


def test_a_cut_inside_a_function(saved):
    message = refusal(saved, "unknown_tensor", outputs=["hidden"]).error.message
    name = next(part for part in message.split("'") if part.endswith("/hidden"))
    x = normal(3, 40)
    hidden = compile_file(saved, outputs=[name]).run("serving_default", x=x)[name]
    assert_close(hidden, np.maximum(x @ normal(40, 40, seed=1), 0))


def test_the_default_signature_must_convert(tmp_path):
    path = save(tmp_path, tf.Module(), serving_default=lambda x: tf.math.zeta(x, x), other=tf.tanh)
    assert "Zeta" in refusal(path, "unsupported_operator").error.message


def test_the_signatures_setting_chooses_and_orders(saved):
    compiled = compile_file(saved, signatures=["embed", "also"])
    assert [entry["signature"] for entry in compiled.report["interface"]] == ["embed", "also"]
    assert compiled.report["dropped_signatures"] == {}
    assert (
        "Zeta"
        in refusal(saved, "unsupported_operator", signatures=["also", "exotic"]).error.message
    )
    assert "'embed'" in refusal(saved, "invalid_settings", signatures=["embedd"]).error.message


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda data: shutil.rmtree(data.parent), "invalid_model"),
        (lambda data: data.write_bytes(data.read_bytes()[:100]), "invalid_model"),
        (
            lambda data: data.write_text("version https://git-lfs.github.com/spec/v1\n"),
            "git_lfs_pointer",
        ),
        (lambda data: (data.parents[1] / "saved_model.pb").unlink(), "weights_only"),
    ],
)
def test_missing_or_damaged_parts(saved, tmp_path, damage, code):
    copy = shutil.copytree(saved, tmp_path / "copy")
    damage(copy / "variables" / "variables.data-00000-of-00001")
    refusal(copy, code)


def save_v1(folder, main_op=lambda gain: None, as_text=False):
    """y = x @ weights * gain, with `weights` in partitions, and a gain that was saved as 3."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], "input")
        weights = v1.get_variable(
            "w", [4, 2], partitioner=v1.fixed_size_partitioner(2), use_resource=False
        )
        gain = v1.get_variable("gain", initializer=2.0, use_resource=True)
        y = x @ weights * gain
        session.run(v1.global_variables_initializer())
        session.run(gain.assign(3.0))
        builder = v1.saved_model.Builder(str(folder / "saved"))
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=main_op(gain)
        )
        builder.save(as_text)
        return folder / "saved", session.run(y, {x: normal(3, 4)})


@pytest.mark.parametrize("as_text", [False, True])
def test_tf1_with_partitioned_and_reference_variables(tmp_path, as_text):
    path, expected = save_v1(tmp_path, as_text=as_text)
    assert_close(compile_file(path).run(x=normal(3, 4))["y"], expected)


def test_an_init_op_that_assigns_a_constant_counts_as_it_does_in_tensorflow(tmp_path):
    path, expected = save_v1(tmp_path, lambda gain: tf.group(gain.assign(6.0)))
    assert_close(compile_file(path).run(x=normal(3, 4))["y"], expected * 2)


def test_an_init_op_that_resets_trained_weights_is_refused(tmp_path):
    path, _ = save_v1(tmp_path, lambda gain: v1.global_variables_initializer())
    assert "init op overwrites" in refusal(path, "unsupported_model").error.message


def test_the_init_op_never_runs(tmp_path):
    path, _ = save_v1(tmp_path, lambda gain: tf.io.write_file(str(tmp_path / "written"), "ran"))
    assert compile_file(path).report["status"] == "succeeded"
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("fault", ["transposed", "swapped"])
def test_a_fault_in_our_checkpoint_reader_fails_the_job(saved, monkeypatch, fault):
    load = Checkpoint._load

    def faulty(self, variable):
        if fault == "transposed":
            return load(self, variable).T
        (other,) = set(self._places) - {variable.name}
        return load(self, self._graph[other])

    monkeypatch.setattr(Checkpoint, "_load", faulty)
    refusal(saved, "verification_failed", signatures=["also"])


def test_a_folder_whose_name_looks_like_a_pattern(saved, tmp_path):
    path, x = shutil.copytree(saved, tmp_path / "model [1]"), normal(3, 40)
    actual = compile_file(path, signatures=["also"]).run(x=x)
    model = Model()
    assert_close(actual["scores"], -model.inner(x))


def test_the_restore_graph_reads_no_file_that_it_names(tmp_path):
    model, x = Model(), normal(3, 40)
    path = save(tmp_path, model, serving_default=model.predict)
    expected = model.inner(x)
    model.first.assign(-model.first)
    other = save(tmp_path / "other", model, serving_default=model.predict)
    proto = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())
    (meta,) = proto.meta_graphs
    (name,) = (node for node in meta.graph_def.node if node.name == "saver_filename")
    name.op = "Const"
    name.attr.pop("shape", None)
    name.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(str(other / "variables/variables")))
    (path / "saved_model.pb").write_bytes(proto.SerializeToString())
    assert_close(compile_file(path).run(x=x)["scores"], expected)

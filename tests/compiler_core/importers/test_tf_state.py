"""Variables that a model writes, and random numbers."""

import numpy as np
import pytest
import tensorflow as tf

from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.importers.loading import load_source
from compiler_core.ir import storage
from compiler_core.reporting.passlog import PassLog
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits
from compiler_core.verify.running import Kernels
from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file, normal, refusal
from tests.helpers.tf_models import concrete, save_graph

v1 = tf.compat.v1


class Stream(tf.Module):
    def __init__(self):
        self.weights, self.memory = tf.Variable(normal(4, 4) / 2), tf.Variable(normal(1, 4))
        self.calls = tf.Variable(0)

    @tf.function(autograph=False)
    def remember(self, x):
        before = self.memory + 0
        self.memory.assign(tf.tanh(self.memory @ self.weights + x))
        return before

    def step(self, x):
        self.calls.assign_add(1)
        return {"before": self.remember(x), "after": self.remember(-x) + self.memory}

    def sometimes(self, x):
        def body(i):
            tf.cond(x[0, i] > 0.5, lambda: self.remember(x), lambda: x)
            self.calls.assign_sub(i)
            return [i + 1]

        tf.while_loop(lambda i: i < self.calls % 3 + 1, body, [0])
        return {"y": tf.gather(self.memory, 0) + x, "calls": x + tf.cast(self.calls, tf.float32)}

    def peek(self, x):
        return {"y": self.memory * x, "calls": x + tf.cast(self.calls, tf.float32)}

    def reset(self, x):
        self.memory.assign(x)
        return {"y": tf.fill(tf.raw_ops.VariableShape(input=self.memory.handle), x[0, 0])}

    def train(self, x):
        tf.raw_ops.ResourceApplyGradientDescent(
            var=self.weights.handle, alpha=0.1, delta=x * self.weights
        )
        return {"y": x}


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    model, path = Stream(), tmp_path_factory.mktemp("stream") / "saved"
    keys = ("sometimes", "peek", "reset", "train")
    functions = {"serving_default": model.step} | {key: getattr(model, key) for key in keys}
    tf.saved_model.save(model, str(path), {k: concrete(f, (1, 4)) for k, f in functions.items()})
    return path


@pytest.mark.slow
def test_variables_that_are_written_may_start_from_a_read_only_file(stream, monkeypatch):
    in_memory = compile_file(stream).model.read_bytes()
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(storage, "LARGE_BYTES", 16)
    assert compile_file(stream).model.read_bytes() == in_memory


@pytest.mark.parametrize("xnnpack", [False, True])
def test_state_carries_over_calls_and_signatures(stream, xnnpack):
    compiled, loaded = compile_file(stream), tf.saved_model.load(str(stream))
    runtime = litert.interpreter(compiled.model, xnnpack)
    keys = ["peek", "serving_default", "sometimes", "serving_default", "reset", "sometimes", "peek"]
    for seed, key in enumerate(keys):
        x = normal(1, 4, seed=seed) + 1
        actual = runtime.get_signature_runner(key)(x=x)
        for name, expected in loaded.signatures[key](x=x).items():
            assert_close(actual[name], expected)
    assert compiled.finding["cases"][0]["calls"] == 3
    assert "ResourceApplyGradientDescent" in compiled.report["dropped_signatures"]["train"]


def test_only_what_a_kept_signature_writes_is_state(stream):
    assert "READ_VARIABLE" not in compile_file(stream, signatures=["peek"]).operators
    tables = litert.tables(compile_file(stream).model)
    options = (op.builtinOptions for graph in tables.subgraphs for op in graph.operators or ())
    assert len({table.sharedName for table in options if hasattr(table, "sharedName")}) == 2


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_tf1_model_with_state(tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2])
        total = v1.get_variable("total", initializer=[1.0, 2.0], use_resource=use_resource)
        doubled = total * 2
        with tf.control_dependencies([doubled]):
            update = v1.assign_add(total, x)
        with tf.control_dependencies([update]):
            y = doubled + x
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})
    call = litert.interpreter(compile_file(tmp_path / "saved").model).get_signature_runner()
    results = [call(x=np.float32([1, 10]))["y"].tolist() for _ in range(3)]
    assert results == [[3, 14], [5, 34], [7, 54]]


def test_random_outputs_are_unverified_and_have_their_distributions(tmp_path):
    def model(logits):
        return (
            tf.random.uniform([4000]),
            tf.random.normal([4000], 3, 2),
            tf.random.uniform([4000], -2, 2, tf.int32),
            tf.random.categorical(logits, 4000),
        )

    path = save_graph(tmp_path, model, (1, 2))
    outputs = {"outputs": ["y0", "y1", "y2", "y3"]}
    assert "random" in refusal(path, "unverified", **outputs).error.message
    drawn = compile_file(path, allow_unverified=True, **outputs).run(
        x0=np.log(np.float32([[1, 3]]))
    )
    # Each bound is more than 8 standard errors wide.
    assert drawn["y0"].min() >= 0 and drawn["y0"].max() < 1 and abs(drawn["y0"].mean() - 0.5) < 0.05
    assert abs(drawn["y1"].mean() - 3) < 0.3 and abs(drawn["y1"].std() - 2) < 0.3
    assert set(drawn["y2"]) == {-2, -1, 0, 1}
    assert abs(drawn["y3"].mean() - 0.75) < 0.06


def test_dropout_that_keeps_everything_is_verified_on_samples(tmp_path):
    def model(x, keep):
        return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))

    samples = {"0/x0": normal(5, 4), "0/x1": np.float32(1)}
    compiled = compile_file(save_graph(tmp_path, model, (None, 4), ()), samples)
    assert compiled.report["verification"]["status"] == "passed"


def test_state_that_no_output_can_see_is_dropped(tmp_path):
    model = tf.Module()
    model.seen, model.delayed, model.unseen = (tf.Variable(normal(2, seed=i)) for i in range(3))

    def step(x):
        y = model.seen + x
        model.unseen.assign(tf.math.zeta(y, model.unseen))
        model.seen.assign(model.delayed)
        model.delayed.assign(x)
        return {"y": y}

    tf.saved_model.save(model, str(tmp_path / "saved"), concrete(step, (2,)))
    call = litert.interpreter(compile_file(tmp_path / "saved").model).get_signature_runner()
    results = [call(x=np.float32([n, n]))["y"] for n in (1, 10, 100)]
    assert_close(np.stack(results), np.float32([normal(2) + 1, normal(2, seed=1) + 10, [101, 101]]))


def test_a_reference_can_start_from_what_other_signatures_leave(stream, tmp_path):
    source = load_source(stream, Settings(), Limits(), tmp_path)
    artifact = emit_tflite(source.module.clone(), tmp_path / "model.tflite", PassLog())
    x = {"x": normal(1, 4, seed=1)}
    for runner in (source.reference, artifact):
        (after,) = runner.run_after([("reset", x)], "peek", [x], Kernels.BUILTIN)
        assert_close(after.outputs["y"], x["x"] ** 2)
        (fresh,) = runner.run("peek", [{"x": x["x"] * 0 + 2}], Kernels.BUILTIN)
        assert_close(fresh.outputs["y"], normal(1, 4) * 2)

"""`import graphkiln`: objects in memory, what results show, and other people's projects."""

import json
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from html.parser import HTMLParser

import keras
import numpy as np
import psutil
import pytest
import tf_keras
from ai_edge_litert.interpreter import Interpreter

import compiler_core
import graphkiln
from graphkiln.sources import model_path, samples_path
from tests.helpers.browser import MARKUP, write_showcase
from tests.helpers.servers import Server, is_alive, wait_for
from tests.helpers.service import COMMAND, ROOT, environment, job_processes

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)


def run_artifact(result, x):
    runner = Interpreter(str(result.files["model.tflite"])).get_signature_runner("serving_default")
    (name,) = runner.get_input_details()
    (output,) = runner(**{name: x}).values()
    return output


def dense(library, *more, activation="relu"):
    layers = [library.layers.Dense(3, activation), *more]
    return library.Sequential([library.Input((5,), name="x"), *layers])


def with_own_loss(library):
    model = dense(library)
    model.compile("adam", lambda wanted, found: (wanted - found) ** 2)
    return model


def with_own_layer(library):
    class Doubling(library.layers.Layer):
        def call(self, x):
            return x * 2

    return dense(library, Doubling())


def subclassed(library):
    class Network(library.Model):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def call(self, x):
            return self.layer(x) + 1

    model = Network(library.layers.Dense(3))
    model(X)
    return model


def squared(x):
    return x * x


def test_a_keras_model_and_arrays_compile_on_this_machine(tmp_path):
    model = dense(keras)
    result = graphkiln.compile(model, tmp_path, {"gates": {"max_bytes": 10**5}}, samples=X)
    np.testing.assert_allclose(run_artifact(result, X), model(X), atol=1e-6)
    assert result.report == json.loads((tmp_path / "report.json").read_text())
    assert set(result.files.values()) == set(tmp_path.iterdir())
    assert result.report["gates"][0]["passed"] and "Verified against" in repr(result)


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize(
    ("build", "sent_as"),
    [
        (with_own_loss, "model.keras"),
        (with_own_layer, "saved_model.zip"),
        (subclassed, "saved_model.zip"),
        (lambda library: dense(library, library.layers.Lambda(squared)), "saved_model.zip"),
        (lambda library: dense(library, activation=squared), "saved_model.zip"),
    ],
    ids=["loss", "layer", "subclass", "lambda", "activation"],
)
def test_only_a_model_with_code_of_its_own_is_traced(client, tmp_path, library, build, sent_as):
    model = build(library)
    job = client.compile(model, tmp_path)
    assert job.model.name == sent_as
    np.testing.assert_allclose(run_artifact(job, X), model(X), atol=1e-5)


def test_inspections_are_dicts_with_typed_attributes(client, quick_model):
    here = graphkiln.inspect(quick_model)
    assert here == client.inspect(quick_model) == json.loads(json.dumps(here))
    assert here.operators == here["operators"] == {"CONV_2D": 1, "RELU": 1}
    assert (here.format, here.error, here.unsupported) == ("tflite", None, {})
    (tensor,) = client.inspect(dense(keras)).signatures[0]["inputs"]
    assert tensor == {"name": "x", "dtype": "float32", "shape": [None, 5]}


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (X, X),
        (list(X), X),
        (keras.ops.convert_to_tensor(X), X),
        ({"file": X, "a/b:0": X[:2]}, {"file": X, "a/b:0": X[:2]}),
        ([{"x": X, "n": 1}, {"x": X[:2], "n": 2}], {"0/x": X, "0/n": 1, "1/x": X[:2], "1/n": 2}),
    ],
)
def test_samples_in_memory_become_the_documented_files(samples, expected):
    with samples_path(samples) as path:
        found = np.load(path)
        np.testing.assert_equal(dict(found) if isinstance(expected, dict) else found, expected)


def test_mistakes_name_the_remedy():
    for error, words, given in [
        (TypeError, "a path or a Keras model, .* not a bytes", model_path(b"model")),
        (FileNotFoundError, "No such file", model_path("")),
        (ValueError, "Call it on an input", model_path(keras.Sequential([keras.layers.Dense(1)]))),
        (TypeError, "differ in shape", samples_path([X, X[:2]])),
        (TypeError, "'x' are a generator", samples_path({"x": (row for row in X)})),
    ]:
        with pytest.raises(error, match=words), given:
            pass


def test_a_failure_has_its_code_also_in_another_process(tmp_path, quick_model, monkeypatch):
    with pytest.raises(graphkiln.JobFailed, match="Did you mean") as failure:
        graphkiln.compile(quick_model, tmp_path, {"knobs": {"fuse_rleu": False}})
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (copy.code, copy.job, str(copy)) == ("invalid_settings", None, str(failure.value))
    monkeypatch.setenv("GRAPHKILN_MAX_NODES", "many")
    with pytest.raises(RuntimeError, match="GRAPHKILN_MAX_NODES"):
        graphkiln.inspect(quick_model)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, text):
        self.text += text


def test_names_stay_text_in_a_notebook_and_a_terminal(client, tmp_path):
    model, samples = write_showcase(tmp_path)
    model = model.rename(tmp_path / "<img src=x>.tflite")
    arrays, out = dict(np.load(samples)), tmp_path / "<b>\x1b[2J"
    saved = client.compile(model, out, {"quantization": {"mode": "int8"}}, arrays)
    for shown, words in [
        (
            saved,
            ["<b>?[2J", "<img src=x>", "Then quantized", f"{saved.report['after']['bytes']:,}"],
        ),
        (client.job(saved.id), ["<img src=x>", "succeeded"]),
        (client.inspect(saved), [MARKUP[:30], "float32 [1, 6, 6, 3]", "CONV_2D"]),
    ]:
        page = Page(shown._repr_html_())
        assert page.tags <= {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
        for text in (page.text, str(shown), repr(shown)):
            assert all(word in text for word in words) and "\x1b" not in text


def test_the_import_is_light_and_has_the_compilers_version():
    program = "import sys, graphkiln; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert not {"app", "worker", "compiler_core", "numpy", "keras", "tensorflow"} & set(loaded)
    assert graphkiln.__version__ == compiler_core.__version__


def test_the_client_alone_names_the_install_command(tmp_path):
    """Laid out as pip leaves it. .ci/run installs it for real."""
    shutil.copytree(ROOT / "graphkiln", tmp_path / "graphkiln")
    (record := tmp_path / "graphkiln_client-0.1.0.dist-info").mkdir()
    origin = {"url": "https://git.example/kiln.git", "vcs_info": {"requested_revision": "v1"}}
    (record / "direct_url.json").write_text(json.dumps(origin))
    for arguments in (["-c", "import graphkiln; graphkiln.compile('a', 'b')"], ["-m", "graphkiln"]):
        ended = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
        assert b"pip install git+https://git.example/kiln.git@v1`" in ended.stderr
    client, whole = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]
        for folder in (ROOT / "client", ROOT)
    )
    assert set(client) < set(whole)


@pytest.fixture
def project(tmp_path):
    """Options for `subprocess`, in a project whose `app` and `worker` note who imports them."""
    note = f"import os\nprint(os.getpid(), file=open({str(tmp_path / 'importers')!r}, 'a'))\n"
    for package in ("app", "app/cli", "worker", "worker/sandbox"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text(f"{note}OWNER = 'project'\n")
    (tmp_path / "importers").touch()
    (tmp_path / "tmp").mkdir()
    paths = {"PYTHONPATH": f"{tmp_path}:{ROOT}", "TMPDIR": str(tmp_path / "tmp")}
    return {"cwd": tmp_path, "env": environment() | paths}


SCRIPT = """
import os, sys
import app.cli, graphkiln
path = list(sys.path)
print(os.getpid())
print(graphkiln.compile(sys.argv[1], "out"))
import worker.sandbox
assert app.OWNER == worker.OWNER == "project" and sys.path == path
"""


def test_a_script_without_a_guard_keeps_its_own_app_and_worker(project, tmp_path, quick_model):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, "script.py", quick_model], **project)
    pid, _, summary = printed.decode().partition("\n")
    assert summary.count("Verified against") == 1 and (tmp_path / "out" / "model.tflite").exists()
    assert set((tmp_path / "importers").read_text().split()) == {pid}


def test_the_command_ignores_a_projects_app_and_worker(project, tmp_path, quick_model):
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts["graphkiln"].split(":")
    command = [sys.executable, "-c", f"from {module} import {function}; {function}()"]
    compiling = [*command, "compile", quick_model, "-o"]
    subprocess.run([*compiling, "here"], check=True, **project)
    serve = [*COMMAND, "serve", "--port=0"]
    with Server(serve, tmp_path / "serve.log", "ready for jobs", **project) as server:
        url = re.search(r"is at (\S+)", server.start().output())[1]
        subprocess.run([*compiling, "there", "--server", url], check=True, **project)
    here, there = ((tmp_path / out / "model.tflite").read_bytes() for out in ("here", "there"))
    assert here == there and (tmp_path / "importers").read_text() == ""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_its_caller(project, tmp_path, slow_model, ending):
    program = (
        "import graphkiln, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "graphkiln.compile(sys.argv[1], 'out')"
    )
    with psutil.Popen([sys.executable, "-c", program, slow_model], **project) as caller:
        wait_for(lambda: job_processes(caller))
        family = caller.children(recursive=True)
        caller.send_signal(ending)
    wait_for(lambda: not any(map(is_alive, family)))
    if ending == signal.SIGINT:
        assert [*(tmp_path / "tmp").iterdir(), *(tmp_path / "out").iterdir()] == []

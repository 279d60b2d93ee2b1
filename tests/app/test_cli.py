import json
import shutil
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from app.cli.main import main
from app.cli.settings_files import read_settings
from graphkiln import Client, JobFailed
from tests.helpers import litert
from tests.helpers.servers import free_port
from tests.helpers.service import COMMAND, ROOT, environment


def graphkiln(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def check_success_and_failure(tmp_path, model, *place):
    (settings := tmp_path / "settings.json").write_bytes(
        b'\xef\xbb\xbf{"knobs": {"fuse_relu": true}}\r\n'
    )
    options = ["--settings", settings, "--knob", "fuse_relu=off", "--target", "tflite", *place]
    result = graphkiln("compile", model, "-o", tmp_path / "out", *options)
    assert result.exit_code == 0, result.output
    assert (
        "Verified against" in result.stdout
        and "operators" in result.stdout
        and "..." in result.stderr
    )
    assert {"RELU", "RELU6"} & set(litert.operators(tmp_path / "out" / "model.tflite"))

    result = graphkiln("compile", settings, "-o", tmp_path / "out", *place)
    assert result.exit_code == 1 and "[unrecognized_format]" in result.stderr
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [
        ".previous",
        "passes.jsonl",
        "passes.log",
        "report.html",
        "report.json",
    ]


def test_compile_the_example_locally(tmp_path):
    check_success_and_failure(tmp_path, ROOT / "examples" / "small_cnn.keras")


def test_compile_a_folder_on_a_server(tmp_path, service, quick_model):
    (folder := tmp_path / "folder").mkdir()
    shutil.copy(quick_model, folder)
    check_success_and_failure(tmp_path, folder, "--server", service.url)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--knob", "fuse_rleu=0"], 1, "Did you mean 'fuse_relu'"),
        (["--knob", "fuse_relu"], 2, "fuse_relu=true"),
        (["--server", "127.0.0.1:{port}"], 1, "Is `graphkiln serve` running?"),
    ],
)
def test_mistakes(tmp_path, quick_model, options, status, words):
    result = graphkiln(
        "compile", quick_model, "-o", tmp_path, *(o.format(port=free_port()) for o in options)
    )
    assert result.exit_code == status and words in result.stderr


def test_the_artifact_never_overwrites_its_source(tmp_path, quick_model):
    (out := tmp_path / "out").mkdir()
    model = shutil.copy(quick_model, out / "model.tflite")
    for source in (model, out, tmp_path):
        assert graphkiln("compile", source, "-o", out).exit_code == 2
    assert model.read_bytes() == quick_model.read_bytes()


def test_an_earlier_jobs_models_go_and_nothing_else_does(tmp_path, service, quick_model):
    def models():
        return {path.name for path in tmp_path.iterdir()} & {"model.tflite", "nnapi.zip"}

    model, both = tmp_path / "model.tflite", {"targets": ["tflite", "nnapi"]}
    with Client(service.url) as client:
        client.compile(quick_model, tmp_path, both)
        with pytest.raises(FileExistsError):
            client.compile(model, tmp_path)
        assert models() == {"model.tflite", "nnapi.zip"}
        client.compile(quick_model, tmp_path)
        assert models() == {"model.tflite"}

        client.compile(quick_model, tmp_path, both)
        model.write_bytes(b"edited since")
        with pytest.raises(JobFailed):
            client.compile(quick_model, tmp_path, {"gates": {"max_bytes": 1}})
    assert models() == {"model.tflite"} and model.read_bytes() == b"edited since"

    (report := tmp_path / "report.json").write_text('{"versions": ["another tool"]}')
    refused = graphkiln("compile", quick_model, "-o", tmp_path, "--knob", "unknown=0")
    assert f"{model} is not an earlier job's" in refused.stderr and report.exists()


def test_without_keys_the_server_listens_on_loopback_only(tmp_path):
    result = graphkiln("serve", "--host", "0.0.0.0", "--data-dir", tmp_path)
    assert result.exit_code == 2 and "loopback" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("BROKER", "rediz://:hunter2@127.0.0.1"),
        ("BROKER", "redis://:hunter2/x@127.0.0.1"),
        ("BROKER", "127.0.0.1:6379"),
        ("DATABASE", "postgresql://ada:x@hunter2@127.0.0.1/jobs"),
        ("DATABASE", "sqlite://"),
    ],
)
def test_a_malformed_url_stops_the_server_and_is_not_quoted(tmp_path, name, url):
    command = [*COMMAND, "serve", "--port=0", "--workers=0", f"--data-dir={tmp_path}"]
    options = {"env": environment(**{f"{name}_url": url}), "cwd": ROOT, "timeout": 60}
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 1 and ended.stderr.startswith(f"Error: GRAPHKILN_{name}_URL must")
    assert "hunter2" not in ended.stderr


def test_sigterm_cancels_the_job_and_leaves_no_files(tmp_path, service, slow_model):
    (scratch := tmp_path / "tmp").mkdir()
    options = {"env": environment() | {"TMPDIR": str(scratch)}, "cwd": ROOT, "text": True}
    for place in ([], ["--server", service.url]):
        command = [*COMMAND, "compile", slow_model, "-o", tmp_path / "out", *place]
        with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as process:
            assert "import...\n" in process.stderr
            process.terminate()
            assert process.wait() == 1
    assert list(scratch.iterdir()) == []
    assert service.get("/v1/jobs").json()["jobs"][0]["status"] == "cancelled"


def test_inspect_here_and_on_a_server(tmp_path, service, quick_model):
    here = json.loads(graphkiln("inspect", quick_model, "--json").stdout)
    assert here["operators"] == {"CONV_2D": 1, "RELU": 1} and here["error"] is None
    there = graphkiln("inspect", quick_model, "--server", service.url, "--json")
    assert json.loads(there.stdout) == here
    shown = graphkiln("inspect", quick_model, "--server", service.url).stdout
    assert f"input   {here['signatures'][0]['inputs'][0]['name']!r}  float32 [" in shown
    (empty := tmp_path / "empty").touch()
    refused = graphkiln("inspect", empty, "--server", service.url)
    assert refused.exit_code == 1 and "[empty_file]" in refused.stderr


def test_the_command_and_the_client_import_nothing_heavy():
    program = "import sys, app.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    heavy = {"tensorflow", "keras", "ai_edge_litert", "numpy", "sqlalchemy", "celery", "fastapi"}
    assert "graphkiln.client" in loaded and not heavy & set(loaded)


SETTINGS = {"input_shapes": {"on": [1, -1], "0": [2]}, "timeout_seconds": 100, "outputs": ["é"]}
YAML = "input_shapes:\n  on: [1, -1]  # A name.\n  0: [2]\ntimeout_seconds: 1e2\noutputs: [é]\n"
TOML = 'timeout_seconds = 100\noutputs = ["é"]\n[input_shapes]\non = [1, -1]\n0 = [2]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("s.json", json.dumps(SETTINGS)), ("s.yaml", YAML), ("S.YML", YAML), ("s.toml", TOML)],
)
def test_settings_files_agree(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert read_settings(tmp_path / name) == SETTINGS


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("s.txt", YAML, "must end in .yaml"),
        ("s.yaml", "gates: {max_bytes: 1}\ngates: {}", "'gates' is given twice"),
        ("s.json", '{"gates": {}, "gates": {}}', "'gates' is given twice"),
        ("s.yaml", "a: !!python/name:builtins.len", "constructor"),
        ("s.yaml", "a: 2027-01-01", "date"),
        ("s.yaml", "gates:\n  max_bytes:\n", "'max_bytes' has no value"),
        ("s.yaml", "- knobs", "map names to values"),
        ("s.toml", "\n", "it is empty"),
        ("s.toml", "a = ", "not settings in TOML"),
    ],
)
def test_a_bad_settings_file_is_explained(tmp_path, name, text, words):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(click.BadParameter, match=words):
        read_settings(tmp_path / name)

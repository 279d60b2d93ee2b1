import shutil

import pytest
from click.testing import CliRunner

from app.cli.main import main
from tests.helpers import litert
from tests.helpers.servers import free_port
from tests.helpers.service import ROOT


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

    result = graphkiln("compile", settings, "-o", tmp_path / "failed", *place)
    assert result.exit_code == 1 and "[unrecognized_format]" in result.stderr
    assert sorted(p.name for p in (tmp_path / "failed").iterdir()) == [
        "passes.jsonl",
        "passes.log",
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
    model = shutil.copy(quick_model, tmp_path / "model.tflite")
    assert graphkiln("compile", model, "-o", tmp_path).exit_code == 2
    assert model.read_bytes() == quick_model.read_bytes()


def test_the_server_listens_on_loopback_only(tmp_path):
    result = graphkiln("serve", "--host", "0.0.0.0", "--data-dir", tmp_path)
    assert result.exit_code == 2 and "loopback" in result.stderr

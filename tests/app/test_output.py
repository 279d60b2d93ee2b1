"""The output folder, by each way of compiling: no mistake loses a result, and none is stale."""

import hashlib
import json
import shutil
import threading

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln
from app.cli.main import main
from graphkiln import Client, JobFailed, ServerError
from graphkiln.output import OutputFolder
from tests.helpers.servers import free_port

pytestmark = pytest.mark.slow

BOTH = {"targets": ["tflite", "nnapi"]}
RECORDS = {"passes.jsonl", "passes.log", "report.html", "report.json"}


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def out(client, quick_model, tmp_path):
    """It holds a result."""
    return client.compile(quick_model, tmp_path / "out", BOTH).folder


@pytest.fixture(params=["command", "command with a server", "function", "client"])
def failure_of(request, keyed_service, client, tmp_path):
    """Compiles, and returns the error's text."""

    def by_command(model, out, settings, samples=None):
        (file := tmp_path / "settings.json").write_text(json.dumps(settings))
        arguments = ["compile", model, "-o", out, "--settings", file]
        arguments += ["--samples", samples] if samples else []
        arguments += ["--server", keyed_service.url] if "server" in request.param else []
        environment = {"GRAPHKILN_API_KEY": keyed_service.key}
        ended = CliRunner().invoke(main, list(map(str, arguments)), env=environment)
        assert ended.exit_code and isinstance(ended.exception, SystemExit)
        return ended.stderr

    def by_call(*arguments):
        with pytest.raises((ServerError, FileNotFoundError)) as failure:
            (client if request.param == "client" else graphkiln).compile(*arguments)
        return f"{failure.value} [{getattr(failure.value, 'code', '')}]"

    return by_command if "command" in request.param else by_call


def test_no_mistake_touches_an_earlier_result(failure_of, out, quick_model, tmp_path):
    before = contents(out)
    np.savez(misnamed := tmp_path / "samples.npz", absent=np.zeros(3))
    for words, model, *rest in [
        ("Did you mean 'fuse_relu'", quick_model, {"knobs": {"fuse_rleu": False}}),
        ("[unknown_tensor]", quick_model, {"outputs": ["absent"]}),
        ("[invalid_samples]", quick_model, {}, misnamed),
        ("absent.npz", quick_model, {}, tmp_path / "absent.npz"),
        ("absent.onnx", tmp_path / "absent.onnx", {}),
    ]:
        assert words in failure_of(model, out, *rest)
        assert contents(out) == before


def test_a_failed_job_sets_the_earlier_result_aside(failure_of, client, out, quick_model):
    before = contents(out)
    message = failure_of(quick_model, out, {"gates": {"max_bytes": 1}})
    assert "[gate_failed]" in message and f"moved to {out / '.previous'}" in message
    assert contents(out).keys() == RECORDS | {".previous"}
    assert json.loads((out / "report.json").read_text())["error"]["code"] == "gate_failed"
    with pytest.raises(JobFailed):
        client.compile(quick_model, out, {"gates": {"max_bytes": 2}})
    assert contents(out / ".previous") == before
    with pytest.raises(FileExistsError):
        client.compile(out / ".previous" / "model.tflite", out)
    client.compile(quick_model, out)
    assert contents(out).keys() == RECORDS | {"model.tflite"}


def test_a_bad_key_or_address_touches_nothing(keyed_service, out, quick_model):
    before = contents(out)
    for url, code in (
        (keyed_service.url, "unauthorized"),
        (f"127.0.0.1:{free_port()}", "unreachable"),
    ):
        with Client(url, "wrong", connect_seconds=0) as client, pytest.raises(ServerError) as error:
            client.compile(quick_model, out)
        arguments = ["compile", str(quick_model), "-o", str(out), "--server", url]
        assert error.value.code == code and code in CliRunner().invoke(main, arguments).stderr
        assert contents(out) == before


def test_a_job_that_is_cancelled_unfinished_or_cut_short_touches_nothing(
    client, out, quick_model, slow_model
):
    before = contents(out)
    unfinished = client.submit(slow_model)
    cancelled = client.cancel(unfinished.id)
    damaged = client.wait(client.submit(quick_model, {"knobs": {"fuse_relu": False}}))
    damaged.artifacts[-1].sha256 = "0"
    for job, code in ((unfinished, unfinished.status), (cancelled, "cancelled")):
        with pytest.raises(JobFailed, match=code):
            client.save(job, out)
    with pytest.raises(ServerError, match="damaged"):
        client.save(damaged, out)
    assert contents(out) == before


def test_save_replaces_all_of_an_earlier_job(client, out, quick_model):
    client.save(client.wait(client.submit(quick_model)), out)
    assert contents(out).keys() == RECORDS | {"model.tflite"}


def test_without_an_earlier_result_a_mistake_leaves_its_report(client, quick_model, tmp_path):
    with pytest.raises(JobFailed):
        client.compile(quick_model, tmp_path, {"outputs": ["absent"]})
    assert contents(tmp_path).keys() == RECORDS


def test_a_result_inside_the_models_folder_is_no_part_of_the_model(client, quick_model, tmp_path):
    shutil.copy(quick_model, tmp_path)
    first, second = (client.compile(tmp_path, tmp_path / "out") for _ in range(2))
    assert first.model.sha256 == second.model.sha256
    assert graphkiln.compile(tmp_path, tmp_path / "out").report["status"] == "succeeded"


def test_jobs_that_end_at_once_do_not_mix(tmp_path):
    def deliver(number):
        for _ in range(30):
            with output.receiving() as incoming:
                name, model = f"model{number}.bin", bytes([number]) * 2**16
                (incoming / name).write_bytes(model)
                checksums = {name: hashlib.sha256(model).hexdigest()}
                report = {"versions": {"graphkiln": "0"}, "sha256": checksums}
                (incoming / "report.json").write_text(json.dumps(report))
                output.accept_success(incoming)

    output = OutputFolder(tmp_path)
    threads = [threading.Thread(target=deliver, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    (name,) = json.loads((tmp_path / "report.json").read_text())["sha256"]
    assert contents(tmp_path).keys() == {name, "report.json"}

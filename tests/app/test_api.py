"""The REST API, in front of a real worker, on each broker."""

import hashlib
import io
import json

import numpy as np
import pytest

from compiler_core.devices.knobs import all_passes
from tests.helpers import litert
from tests.helpers.compiling import assert_close, normal
from tests.helpers.servers import is_alive, wait_for
from tests.helpers.service import assert_problem
from tests.helpers.tf_models import small_cnn


def test_upload_poll_and_download(service, tmp_path):
    model, x, samples = small_cnn(), normal(2, 8, 8, 3), io.BytesIO()
    model.save(tmp_path / "m.keras")
    np.savez(samples, image=x)
    response = service.send_model(tmp_path / "m.keras", samples=("s.npz", samples.getvalue()))
    assert response.headers["location"] == f"/v1/jobs/{response.json()['id']}"
    job = service.finished(response.json())
    assert (job["status"], job["error"]) == ("succeeded", None)
    for artifact in job["artifacts"]:
        content = service.get(artifact["url"]).content
        assert (len(content), hashlib.sha256(content).hexdigest()) == (
            artifact["size"],
            artifact["sha256"],
        )
        (tmp_path / artifact["name"]).write_bytes(content)
    assert_close(litert.run(tmp_path / "model.tflite", {"image": x})["label"], model(x))
    verification = json.loads((tmp_path / "report.json").read_text())["verification"]
    assert (verification["status"], verification["signatures"][0]["inputs"]) == (
        "passed",
        "samples",
    )
    assert "fuse_bias_add: rewrote" in (tmp_path / "passes.log").read_text()
    assert not any("tensorflow" in mapping.path for mapping in service.process.memory_maps())


def test_knobs_do_not_leak_between_jobs(service, quick_model):
    jobs = [
        service.submit(quick_model, {"knobs": {"fuse_relu": on}}) for on in (False, True, False)
    ]
    reports = [json.loads(service.artifact(service.finished(job), "report.json")) for job in jobs]
    assert [report["after"]["operators"] for report in reports] == [2, 1, 2]


def test_a_failed_job_keeps_its_log_and_report(service):
    job = service.finished(service.submit(b""))
    assert (job["status"], job["stage"], job["error"]["code"]) == ("failed", "import", "empty_file")
    kept = {"passes.jsonl", "passes.log", "report.json", "report.html"}
    assert {a["name"] for a in job["artifacts"]} == kept
    assert_problem(
        service.get(f"/v1/jobs/{job['id']}/artifacts/model.tflite"), 404, "artifact_not_found"
    )
    assert_problem(service.post(f"/v1/jobs/{job['id']}/cancel"), 409, "job_finished")


def test_a_deadline(service, slow_model):
    assert (
        service.finished(service.submit(slow_model, {"timeout_seconds": 0.5}))["error"]["code"]
        == "timeout"
    )


def test_cancel_and_delete_stop_the_work_and_leave_nothing(service, slow_model):
    for stop in (lambda url: service.post(f"{url}/cancel"), service.delete):
        job, waiting = service.submit(slow_model), service.submit(slow_model)
        service.until(job, lambda now: now["stage"] == "verify")
        (process,) = service.job_processes()
        assert service.post(f"/v1/jobs/{waiting['id']}/cancel").json()["status"] == "cancelled"
        assert stop(f"/v1/jobs/{job['id']}").is_success
        wait_for(lambda process=process: not is_alive(process))
        assert service.poll(waiting)["attempts"] == 0
    assert_problem(service.get(f"/v1/jobs/{job['id']}"), 404, "job_not_found")


def test_listing_pages_newest_first(service):
    ids = [service.finished(service.submit(b""))["id"] for _ in range(3)]
    first = service.get("/v1/jobs", params={"limit": 2, "status": "failed"}).json()
    second = service.get("/v1/jobs", params={"limit": 1, "cursor": first["next_cursor"]}).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == ids[::-1]


def test_a_file_name_is_only_text_and_settings_may_be_a_windows_file(service, quick_model):
    name, settings = "../../é<b>.tflite", b'\xef\xbb\xbf{\r\n"allow_unverified": true\r\n}\r\n'
    files = {"settings": ("s.json", settings), "model": (name, quick_model.read_bytes())}
    job = service.finished(service.post("/v1/jobs", files=files).json())
    assert (job["status"], job["model"]["name"]) == ("succeeded", name)
    assert job["settings"] == {"allow_unverified": True}


MULTIPART = {"content-type": "multipart/form-data; boundary=b"}
PART = b'--b\r\ncontent-disposition: form-data; name="model"; filename="m"\r\n\r\n'


@pytest.mark.parametrize(
    ("send", "status", "code", "words"),
    [
        (
            lambda s: s.send_model(b"x", {"knobs": {"fuse_rleu": True}}),
            422,
            "invalid_settings",
            "'fuse_relu'",
        ),
        (
            lambda s: s.send_model(b"x", {"timeout_seconds": 1e6}),
            422,
            "invalid_settings",
            "limit of 900",
        ),
        (lambda s: s.send_model(b"x", sample=("s", b"x")), 422, "invalid_request", "'samples'"),
        (
            lambda s: s.post("/v1/jobs", files={"samples": b"x"}),
            422,
            "invalid_request",
            "'model' is missing",
        ),
        (
            lambda s: s.post("/v1/jobs", files=[("model", b"x")] * 2),
            422,
            "invalid_request",
            "twice",
        ),
        (lambda s: s.post("/v1/jobs", json={}), 415, "not_multipart", "curl -F"),
        (
            lambda s: s.post("/v1/jobs", content=PART + b"half", headers=MULTIPART),
            400,
            "malformed_upload",
            "",
        ),
        (lambda s: s.send_model(bytes(2**23)), 413, "upload_too_large", "MAX_UPLOAD"),
        (
            lambda s: s.post("/v1/jobs", content=iter([PART, bytes(2**23)]), headers=MULTIPART),
            413,
            "upload_too_large",
            "",
        ),
        (lambda s: s.get("/v1/jobs", params={"limit": 0}), 422, "invalid_request", "limit"),
        (lambda s: s.get("/v1/sweeps?status=failed"), 422, "invalid_request", "Unknown filter"),
        (lambda s: s.get("/v1/jobs?labels=a=b"), 422, "invalid_request", "Did you mean 'label'"),
        (
            lambda s: s.post("/v1/jobs", files={"model": b"x", "settings": b"\r\n"}),
            422,
            "invalid_request",
            "'settings' is empty",
        ),
        (
            lambda s: s.post(
                "/v1/jobs",
                files={"model": b"x", "settings": '{"gates": {}, "gates": {}}'.encode("utf-16")},
            ),
            422,
            "invalid_settings",
            "'gates' is given twice",
        ),
        (lambda s: s.get("/v2"), 404, "not_found", "/docs"),
        (
            lambda s: s.get("/healthz", headers={"host": "localhost.example"}),
            403,
            "foreign_host",
            "",
        ),
        (
            lambda s: s.post("/v1/jobs", headers={"origin": "http://site.example"}),
            403,
            "foreign_origin",
            "",
        ),
        (lambda s: s.post("/v1/jobs", headers={"origin": "null"}), 403, "foreign_origin", ""),
    ],
)
def test_a_refused_request_stores_nothing(service, send, status, code, words):
    before = set(service.stored_files())
    assert_problem(send(service), status, code, words)
    assert set(service.stored_files()) <= before


def test_the_service_describes_itself(service):
    assert [knob["name"] for knob in service.get("/v1/knobs").json()["knobs"]] == sorted(
        all_passes()
    )
    settings = service.get("/openapi.json").json()["components"]["schemas"]["Settings"]
    assert set(all_passes()) <= set(settings["properties"]["knobs"]["properties"])
    assert "nnapi" in service.get("/v1/schemas/report").json()["properties"]
    wait_for(lambda: service.get("/readyz").is_success)
    for path in ("/healthz", "/docs"):
        assert service.get(path, headers={"origin": service.url}).status_code == 200

"""A server with keys, as a team's pipelines use it."""

import hashlib
import json
import os
import re
import socket
import subprocess
import threading
from base64 import b64encode
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml
from click.testing import CliRunner
from standardwebhooks import Webhook

from app.cli.main import main
from graphkiln import Client, JobFailed, ServerError
from tests.helpers.servers import need_program, wait_for
from tests.helpers.service import ROOT, Service, assert_problem, serving

pytestmark = pytest.mark.slow

SECRET = f"whsec_{b64encode(os.urandom(32)).decode()}"


def keys(server, *arguments):
    result = CliRunner().invoke(main, ["keys", *arguments, f"--data-dir={server.data_dir}"])
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


@pytest.fixture(scope="module")
def receiver():
    """Takes webhooks. It gives the statuses in `answers` first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.received.append((self.path, dict(self.headers), body))
            self.send_response(server.answers.pop(0) if server.answers else 204)
            self.send_header("location", "/hooks/redirected")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hooks"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, receiver):
    config = {"webhook_prefixes": receiver.url, "webhook_secret": SECRET, "log_format": "json"}
    with serving(tmp_path_factory.mktemp("team"), **config) as service:
        yield service


@pytest.fixture
def member(server, request):
    """Makes a key for an owner that only this test has."""
    test = hashlib.sha256(request.node.name.encode()).hexdigest()[:8]
    with ExitStack() as stack:

        def member(name, *options):
            key = keys(server, "create", f"{name}-{test}", *options)
            service = stack.enter_context(Service(server.url, server.server, server.data_dir, key))
            service.key, service.client = key, stack.enter_context(Client(server.url, key))
            return service

        yield member


@pytest.fixture
def ada(member):
    return member("ada")


def test_the_first_key_turns_authentication_on_for_good(tmp_path):
    def bearer(key):
        return {"authorization": f"Bearer {key}"}

    with serving(tmp_path, "--workers=0") as api:
        earlier = api.submit(b"model")
        assert_problem(api.get("/readyz"), 503, "not_ready", "workers")
        assert api.get("/readyz?only=intake").is_success
        key = keys(api, "create", "local")
        for path in ("/v1/jobs", "/v1/files", "/v1/me", "/metrics"):
            assert_problem(api.get(path), 401, "unauthorized", "Bearer")
        assert_problem(api.get("/v1/me", headers=bearer(f"{key}0")), 401, "unauthorized")
        named = {"host": "kiln.example"}
        assert api.get(f"/v1/jobs/{earlier['id']}", headers=bearer(key) | named).is_success
        assert api.get("/healthz", headers=named).is_success
        records = b"".join(path.read_bytes() for path in (api.data_dir / "records").iterdir())
        assert key[-64:].encode() not in records and key not in keys(api, "list")

        keys(api, "revoke", api.get("/v1/me", headers=bearer(key)).json()["key_id"])
        assert "revoked" in keys(api, "list")
        assert_problem(api.get("/v1/jobs", headers=bearer(key)), 401, "unauthorized", "revoked")
    with serving(tmp_path, "--workers=0") as api:
        assert_problem(api.get("/v1/jobs"), 401, "unauthorized")


def test_refusals_come_before_the_body(member, slow_model):
    def status_without_a_body(key, size):
        head = f"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
        head += f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {size}\r\n\r\n"
        with socket.create_connection(("127.0.0.1", ada.base_url.port), 60) as connection:
            connection.sendall(head.encode())
            return int(connection.recv(100).split()[1])

    ada, other_key = member("ada", "--max-queued-jobs=1"), member("ada")
    assert status_without_a_body("wrong", 10**6) == 401
    assert status_without_a_body(ada.key, 10**12) == 413
    blocker = ada.until(ada.submit(slow_model), lambda now: now["status"] == "running")
    waiting = ada.submit(b"model", headers={"idempotency-key": "k"})
    assert status_without_a_body(ada.key, 10**6) == 429
    assert_problem(refused := ada.send_model(b"model"), 429, "too_many_jobs", "limit of 1 ")
    assert int(refused.headers["retry-after"]) > 0
    assert ada.submit(b"model", headers={"idempotency-key": "k"})["id"] == waiting["id"]
    other_key.submit(b"model")
    metrics = ada.metrics()
    assert (metrics["graphkiln_jobs_queued",], metrics["graphkiln_jobs_running",]) == (2, 1)
    assert metrics["graphkiln_queue_age_seconds",] > 0

    with pytest.raises(TimeoutError):
        ada.client.wait(ada.client.job(blocker["id"]), timeout=0.1)
    threading.Timer(0.5, other_key.delete, [f"/v1/jobs/{blocker['id']}"]).start()
    assert ada.client.submit(ada.client.job(waiting["id"])).status == "queued"  # By retrying.


def test_an_owner_sees_nothing_of_another(member, quick_model):
    ada, adas_other_key, bob = member("ada"), member("ada"), member("bob")
    same = {
        "fields": {"cache": "true", "labels": '{"a": "b"}'},
        "headers": {"idempotency-key": "k"},
    }
    job, file = ada.finished(ada.submit(quick_model, **same)), ada.client.upload(quick_model)
    path = f"/v1/jobs/{job['id']}"
    for request in (
        *(
            bob.get(f"{path}{rest}")
            for rest in ("", "/events", "/model", "/artifacts/model.tflite")
        ),
        bob.post(f"{path}/cancel"),
        bob.delete(path),
    ):
        assert_problem(request, 404, "job_not_found")
    for request in (
        bob.get(f"/v1/files/{file.id}"),
        bob.delete(f"/v1/files/{file.id}"),
        *(bob.post("/v1/jobs", data={"model_id": each}) for each in (file.id, job["id"])),
        bob.send_model(b"x", fields={"samples_id": file.id}),
    ):
        assert_problem(request, 404, "file_not_found")
    assert list(bob.client.jobs()) == list(bob.client.jobs(labels={"a": "b"})) == []
    assert bob.get("/v1/files").json()["files"] == []
    bobs = bob.finished(bob.submit(quick_model, **same))
    assert bobs["id"] != job["id"] and not bobs["cached"]
    assert adas_other_key.poll(job) == job and adas_other_key.client.submit(quick_model).cached


def test_upload_once_run_many_and_delete_in_any_order(ada, quick_model, tmp_path):
    before, client = set(ada.stored_files()), ada.client
    upload = client.upload(quick_model)
    assert ada.get("/v1/files").json()["files"][0]["id"] == upload.id
    first = client.compile(upload, tmp_path / "first", labels={"run": "1"})
    client.delete(upload)
    rerun = client.compile(first, tmp_path / "rerun", {"knobs": {"fuse_relu": False}})
    twin = client.submit(first)
    assert (rerun.cached, twin.cached, twin.status) == (False, True, "succeeded")
    forced = client.wait(client.submit(first, cache=False))
    assert not forced.cached
    assert [job.id for job in client.jobs(page_size=1)] == [forced.id, twin.id, rerun.id, first.id]
    assert [job.id for job in client.jobs(labels={"run": "1"})] == [first.id]
    assert [path.name for path in set(ada.stored_files()) - before].count("file") == 1

    for job in (first, forced, rerun, rerun):
        client.delete(job)
    for artifact in twin.artifacts:
        content = client.download(artifact, tmp_path / "twin").read_bytes()
        assert content == (tmp_path / "first" / artifact.name).read_bytes()
    client.delete(twin)
    assert set(ada.stored_files()) <= before


def test_a_folder_hits_the_cache_whatever_its_times(ada, quick_model, tmp_path):
    for time in (0, 10**9):
        (model := tmp_path / "m.tflite").write_bytes(quick_model.read_bytes())
        os.utime(model, (time, time))
        assert ada.client.wait(ada.client.submit(tmp_path)).cached == bool(time)


def test_idempotency_keys(ada):
    key = {"idempotency-key": "build 7"}
    first, again = (ada.send_model(b"model", headers=key) for _ in range(2))
    assert first.json()["id"] == again.json()["id"]
    assert [r.headers.get("idempotent-replayed") for r in (first, again)] == [None, "true"]
    for changed in (
        ada.send_model(b"other", headers=key),
        ada.send_model(b"model", {"allow_unverified": True}, headers=key),
        ada.send_model(b"model", fields={"labels": '{"a": "b"}'}, headers=key),
        ada.send_model(b"model", samples=("s", b"samples"), headers=key),
    ):
        assert_problem(changed, 422, "idempotency_key_reused")
    assert len(list(ada.client.jobs())) == 1
    files = [ada.post("/v1/files", files={"file": c}, headers=key) for c in (b"a", b"a", b"b")]
    assert files[0].json() == files[1].json() and files[2].status_code == 422


def test_waiting_events_metrics_and_logs(ada, quick_model):
    before = ada.metrics()
    job = ada.submit(quick_model, headers={"prefer": "respond-async, wait=100"})
    assert job["status"] == "succeeded"
    events = ada.history(job)
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    states = [event["stage"] or event["status"] for event in events]
    assert states[:3] == ["queued", "running", "import"] and states[-1] == "succeeded"
    assert ada.history(job, **{"last-event-id": "2"}) == events[2:]
    all_seen = {"last-event-id": str(len(events))}
    assert ada.get(f"/v1/jobs/{job['id']}/events", headers=all_seen).status_code == 204

    after = ada.metrics()
    for name in (
        ("graphkiln_jobs_ended_total", "", "succeeded"),
        ("graphkiln_stage_seconds_count", "verify"),
        ("graphkiln_stage_seconds_bucket", "+Inf", "verify"),
    ):
        assert after[name] == before.get(name, 0) + 1
    assert after["graphkiln_workers",] == 1

    def logged():
        lines = (line for line in ada.server.output().splitlines() if job["id"] in line)
        return sorted(json.loads(line)["message"] for line in lines)

    wait_for(lambda: logged() == ["accepted", "started", "succeeded"])


def test_a_storage_quota_refuses_uploads_until_something_is_deleted(member):
    ada, key = member("frugal", "--max-stored-bytes=1000"), {"idempotency-key": "k"}
    kept = ada.post("/v1/files", files={"file": bytes(600)}, headers=key).json()
    me = ada.get("/v1/me").json()
    assert (me["stored_bytes"], me["max_stored_bytes"]) == (600, 1000)
    before = set(ada.stored_files())
    for size in (401, 2**21):
        assert_problem(ada.send_model(bytes(size)), 413, "quota_exceeded", "600 are in use")
    assert set(ada.stored_files()) <= before
    assert ada.post("/v1/files", files={"file": bytes(600)}, headers=key).json() == kept
    ada.delete(f"/v1/files/{kept['id']}")
    assert ada.post("/v1/files", files={"file": bytes(1000)}).status_code == 201
    keys(ada, "limit", me["key_id"], "--max-stored-bytes=default")
    assert ada.get("/v1/me").json()["max_stored_bytes"] is None
    assert ada.post("/v1/files", files={"file": bytes(1)}).status_code == 201


def test_events_arrive_while_the_job_runs(ada, slow_model):
    job = ada.client.submit(slow_model)
    for event in ada.client.events(job):
        if event.stage == "verify":
            ada.client.cancel(job.id)
    assert event.status == "cancelled"


def test_a_result_that_the_store_has_lost_leaves_the_cache(ada, quick_model, tmp_path):
    before = set(ada.stored_files())
    ada.client.compile(quick_model, tmp_path)
    (lost,) = (path for path in set(ada.stored_files()) - before if path.name == "model.tflite")
    lost.unlink()
    with pytest.raises(ServerError, match="Submit the job again"):
        ada.client.compile(quick_model, tmp_path)
    assert not ada.client.compile(quick_model, tmp_path).cached


def test_ranges_and_etags(ada, quick_model, tmp_path):
    job = ada.client.compile(quick_model, tmp_path)
    (artifact,) = (each for each in job.artifacts if each.name == "model.tflite")
    whole, etag, size = (
        (tmp_path / artifact.name).read_bytes(),
        f'"{artifact.sha256}"',
        artifact.size,
    )
    for headers, status, content in (
        ({"range": "bytes=4-7"}, 206, b"TFL3"),
        ({"range": "bytes=0-0", "if-range": etag}, 206, whole[:1]),
        ({"range": "bytes=-5"}, 206, whole[-5:]),
        ({"range": "bytes=9-"}, 206, whole[9:]),
        ({"range": "bytes=9-999999999"}, 206, whole[9:]),
        ({"range": "bytes=4-7", "if-range": '"older"'}, 200, whole),
        ({"range": "bytes=0-1,4-7"}, 200, whole),
        ({"if-none-match": f'"older", W/{etag}'}, 304, b""),
        ({"if-none-match": '"older"'}, 200, whole),
    ):
        got = ada.get(artifact.url, headers=headers)
        assert (got.status_code, got.content, got.headers["etag"]) == (status, content, etag)
    tail = ada.get(artifact.url, headers={"range": "bytes=-5"})
    assert tail.headers["content-range"] == f"bytes {size - 5}-{size - 1}/{size}"
    assert ada.get(artifact.url, headers={"range": f"bytes={size}-"}).status_code == 416
    assert ada.head(artifact.url).headers["content-length"] == str(size)
    with pytest.raises(ServerError, match="damaged"):
        ada.client.download(artifact.model_copy(update={"sha256": "0"}), tmp_path / "bad")
    assert list((tmp_path / "bad").iterdir()) == []


def test_the_client_survives_lost_answers(ada, quick_model, tmp_path):
    """Each first answer is cut off after a few bytes, though the server did the work."""
    requests = []

    class Cut(httpx.SyncByteStream):
        def __init__(self, response):
            self.start = response.read()[:40]

        def __iter__(self):
            yield self.start
            raise httpx.ReadError("cut")

    def cut_first_answers(response):
        requests.append(request := response.request)
        if [each.url for each in requests].count(request.url) == 1:
            response.stream, response.is_stream_consumed = Cut(response), False
            response.is_closed = False
            del response._content

    ada.client._connection._http.event_hooks["response"] = [cut_first_answers]
    job = ada.client.compile(quick_model, tmp_path)
    assert [each["id"] for each in ada.get("/v1/jobs").json()["jobs"]] == [job.id]
    assert requests[-1].headers["range"] == "bytes=40-"


def test_gates_fail_the_job(ada, quick_model, tmp_path):
    job = ada.client.compile(quick_model, tmp_path)
    after = json.loads((tmp_path / "report.json").read_text())["after"]
    exact = {"max_bytes": after["bytes"], "max_peak_memory_bytes": after["peak_memory_bytes"]}
    ada.client.compile(job, tmp_path, {"gates": exact})
    for name, limit in exact.items():
        with pytest.raises(JobFailed, match=f"{name}` allows {limit - 1:,}") as failure:
            ada.client.compile(job, tmp_path / name, {"gates": exact | {name: limit - 1}})
        assert failure.value.code == "gate_failed"
        assert not (tmp_path / name / "model.tflite").exists()
        gates = json.loads((tmp_path / name / "report.json").read_text())["gates"]
        assert [gate["gate"] for gate in gates if not gate["passed"]] == [name]


def test_a_webhook_is_signed_retried_and_never_redirected(ada, receiver):
    receiver.answers.append(307)
    job = ada.submit(b"", fields={"webhook": f"{receiver.url}/ci?run=1", "labels": '{"a": "é"}'})
    job = ada.until(job, lambda now: now["webhook"]["status"] != "pending")
    assert (job["webhook"]["status"], job["webhook"]["attempts"]) == ("delivered", 2)
    assert [path for path, _, _ in receiver.received] == ["/hooks/ci?run=1"] * 2
    assert len({headers["webhook-id"] for _, headers, _ in receiver.received}) == 1
    for _, headers, body in receiver.received:
        message = Webhook(SECRET).verify(body, headers)
        assert (message["type"], message["data"]["id"]) == ("job.failed", job["id"])
        assert (message["data"]["labels"], message["data"]["error"]) == ({"a": "é"}, job["error"])
    outside = {"webhook": receiver.url.replace("hooks", "other")}
    assert_problem(ada.send_model(b"", fields=outside), 422, "webhook_not_allowed")
    assert_problem(
        ada.post("/v1/sweeps", files={"model": b"x"}, data=outside), 422, "webhook_not_allowed"
    )


def test_a_sweep_has_one_owner_one_webhook_and_one_idempotency_key(member, receiver, quick_model):
    ada, bob = member("ada"), member("bob", "--max-queued-jobs=1")
    receiver.received.clear()
    variants = [{"gates": {"max_bytes": 1}}, {}]
    options = {"variants": variants, "webhook": receiver.url, "idempotency_key": "k"}
    sweep = ada.client.sweep(quick_model, labels={"a": "b"}, **options)
    missed, best = sweep.variants
    assert (missed.error.code, missed.pareto, missed.bytes) == ("gate_failed", False, best.bytes)
    assert (sweep.best, ada.client.job(sweep.best).sweep_id) == (best.job_id, sweep.id)
    assert ada.client.submit_sweep(quick_model, labels={"a": "b"}, **options).id == sweep.id

    wait_for(lambda: ada.client.find_sweep(sweep.id).webhook.status == "delivered")
    ((_, headers, body),) = receiver.received
    message = Webhook(SECRET).verify(body, headers)
    assert (message["type"], message["data"]["best"]) == ("sweep.succeeded", sweep.best)

    path = f"/v1/sweeps/{sweep.id}"
    for answer in (bob.get(path), bob.post(f"{path}/cancel"), bob.delete(path)):
        assert_problem(answer, 404, "sweep_not_found")
    with pytest.raises(ServerError, match="List fewer"):
        bob.client.submit_sweep(quick_model)
    assert (list(bob.client.sweeps()), list(bob.client.jobs())) == ([], [])
    assert_problem(ada.post(f"{path}/cancel"), 409, "sweep_finished")
    assert [each.id for each in ada.client.sweeps()] == [sweep.id]
    ada.client.delete(sweep)
    assert list(ada.client.jobs()) == [] and ada.get("/v1/me").json()["stored_bytes"] == 0


@pytest.mark.parametrize(
    "text", ["{}", "[1]", "[", '[{"gates": {}, "gates": {}}]', '[{"gate": 1}]']
)
def test_bad_variants_are_refused(ada, text):
    answer = ada.post("/v1/sweeps", files={"model": b"x"}, data={"variants": text})
    assert_problem(answer, 422, "invalid_settings", "variant")


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": "a=b"},
        {"labels": '{"a b": "c"}'},
        {"labels": '{"a": "\\u0000"}'},
        {"labels": json.dumps(dict.fromkeys("abcdefghijklmnopq", ""))},
        {"model_id": "0" * 32},
        {"samples_id": "latest"},
        {"cache": "maybe"},
    ],
)
def test_a_bad_field_is_named(ada, fields):
    assert_problem(ada.send_model(b"x", fields=fields), 422, "invalid_request", *fields)


@pytest.mark.parametrize(("max_bytes", "status"), [(10**6, 0), (1, 1)])
def test_the_documented_workflow(ada, quick_model, tmp_path, max_bytes, status):
    need_program("jq"), need_program("curl")
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.DOTALL)[1]
    script = yaml.safe_load(text)["jobs"]["compile"]["steps"][1]["run"]
    (tmp_path / "model.keras").write_bytes(quick_model.read_bytes())
    (tmp_path / "settings.json").write_text(json.dumps({"gates": {"max_bytes": max_bytes}}))
    environment = os.environ | {"SERVER": ada.url, "KEY": ada.key, "GITHUB_SHA": "4f2a9c1"}
    assert (
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment).returncode == status
    )
    assert (tmp_path / "out/report.json").exists()
    assert (tmp_path / "out/model.tflite").exists() == (status == 0)
    assert len(list(ada.client.jobs(labels={"commit": "4f2a9c1"}))) == 1

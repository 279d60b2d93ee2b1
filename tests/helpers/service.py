"""Real servers, as processes."""

import json
import os
import re
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from compiler_core import ops
from graphkiln import Client
from tests.helpers.nets import Net, write_module
from tests.helpers.servers import Server, postgres_server, redis_server, wait_for
from worker.config import Config
from worker.db.database import Database
from worker.db.keys import Keys

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "graphkiln"]


def environment(**config):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GRAPHKILN_")}
    return inherited | {f"GRAPHKILN_{key.upper()}": str(value) for key, value in config.items()}


def assert_problem(response, status, code, words=""):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert words in problem["detail"]


class Service(httpx.Client):
    """An HTTP client for one `graphkiln serve`."""

    def __init__(self, url, server, data_dir, key=None):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, timeout=120, headers=headers)
        self.url, self.server, self.data_dir = url, server, data_dir

    @property
    def process(self):
        return self.server.process

    def send_model(self, model, settings=None, fields=None, headers=None, **files):
        """The cache is off unless `fields` turns it on."""
        content = model.read_bytes() if isinstance(model, Path) else model
        data = {} if settings is None else {"settings": json.dumps(settings)}
        data |= {"cache": "false", **(fields or {})}
        files = {"model": ("model", content), **files}
        return self.post("/v1/jobs", files=files, data=data, headers=headers)

    def submit(self, model, settings=None, **options):
        response = self.send_model(model, settings, **options)
        assert response.status_code == 202, response.text
        return response.json()

    def poll(self, job):
        return self.get(f"/v1/jobs/{job['id']}").json()

    def until(self, job, condition):
        return wait_for(lambda: condition(now := self.poll(job)) and now)

    def finished(self, job):
        return self.until(job, lambda now: now["status"] not in ("queued", "running"))

    def artifact(self, job, name):
        return self.get(f"/v1/jobs/{job['id']}/artifacts/{name}").raise_for_status().content

    def history(self, job, **headers):
        """Its events, once it has ended."""
        lines = self.get(f"/v1/jobs/{job['id']}/events", headers=headers).text.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data:")]

    def metrics(self):
        lines = self.get("/metrics").raise_for_status().text
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(lines)
            for sample in family.samples
        }

    def stored_files(self):
        found = os.walk(self.data_dir / "files")  # It puts up with folders that go meanwhile.
        return [Path(folder, name) for folder, _, names in found for name in names]

    def job_processes(self):
        return job_processes(self.process)


def job_processes(parent):
    """The confined processes: children of wardens, which are the fork server's."""

    def depth(process):
        return sum(
            "worker.sandbox.server" in p.cmdline() for p in [process, *process.parents()[:2]]
        )

    found = []
    for process in parent.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] if depth(process) == 3 else []
    return found


def graphkiln_process(folder, command, *arguments, env=None, prefix=(), **config):
    """Not yet started."""
    folder.mkdir(exist_ok=True)
    return Server(
        [*prefix, *COMMAND, command, f"--data-dir={folder / 'data'}", *arguments],
        folder / f"{command}.log",
        "Graphkiln is at" if command == "serve" else "ready for jobs",
        env=environment(**config) | (env or {}),
        cwd=ROOT,
    )


@contextmanager
def serving(folder, *arguments, **config):
    with graphkiln_process(folder, "serve", "--port=0", *arguments, **config) as server:
        url = re.search(r"is at (\S+)", server.start().output())[1]
        with Service(url, server, folder / "data") as service:
            yield service


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with postgres_server(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(scope="session", params=["filesystem", "redis"])
def service(request, tmp_path_factory):
    """The API and a worker, on each broker."""
    folder = tmp_path_factory.mktemp(request.param)
    with ExitStack() as stack:
        config = {"lease_seconds": 5, "max_upload_bytes": 2**23}
        if request.param == "redis":
            config["broker_url"] = stack.enter_context(redis_server(folder)).url
        yield stack.enter_context(serving(folder, **config))


@pytest.fixture(scope="session")
def keyed_service(tmp_path_factory):
    """The API and a worker, with one `key`."""
    with serving(tmp_path_factory.mktemp("keyed")) as service:
        database = Database(Config(data_dir=service.data_dir))
        _, service.key = Keys(database).create("ada")
        database.engine.dispose()
        yield service


@pytest.fixture(scope="session")
def client(keyed_service):
    with Client(keyed_service.url, keyed_service.key) as client:
        yield client


def write_quick_model(path):
    """A TFLite file: a convolution and a ReLU, not fused."""
    net = Net()
    return write_module(net.module(net(ops.Relu(), net.linear())), path)


def write_heavy_model(path, layers, side=256):
    """A small TFLite file, each of whose layers takes a while to verify."""
    net = Net()
    x, kernel = (
        net.input(1, side, side, 64),
        net.constant(np.full((64, 3, 3, 64), 1e-3, np.float32)),
    )
    for _ in range(layers):
        x = net(ops.Conv2D(padding=ops.Padding.SAME), x, kernel)
    return write_module(net.module(x), path)


@pytest.fixture(scope="session")
def quick_model(tmp_path_factory):
    return write_quick_model(tmp_path_factory.mktemp("models") / "quick.tflite")


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    """It takes minutes."""
    return write_heavy_model(tmp_path_factory.mktemp("models") / "slow.tflite", 1000)

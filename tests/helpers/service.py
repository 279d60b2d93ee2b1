"""Real servers, as processes."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from compiler_core import ops
from tests.helpers.nets import Net, write_module

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "app"]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def need_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def environment(**config):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GRAPHKILN_")}
    return inherited | {f"GRAPHKILN_{key.upper()}": str(value) for key, value in config.items()}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def running(command, log, **options):
    with log.open("ab") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        process.wait()


class Service(httpx.Client):
    """An HTTP client for one `graphkiln serve`."""

    def __init__(self, url, process, data_dir):
        super().__init__(base_url=url, timeout=60)
        self.url, self.process, self.data_dir = url, process, data_dir

    def send_model(self, model, settings=None, **files):
        content = model.read_bytes() if isinstance(model, Path) else model
        data = {} if settings is None else {"settings": json.dumps(settings)}
        return self.post("/v1/jobs", files={"model": ("model", content), **files}, data=data)

    def submit(self, model, settings=None, **files):
        response = self.send_model(model, settings, **files)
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

    def stored_files(self):
        return [path for path in (self.data_dir / "files").rglob("*") if path.is_file()]

    def job_processes(self):
        """The confined processes: children of wardens, which are the fork server's."""

        def depth(process):
            return sum(
                "worker.sandbox.server" in p.cmdline() for p in [process, *process.parents()[:2]]
            )

        found = []
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] if depth(process) == 3 else []
        return found


@contextmanager
def serving(folder, *arguments, **config):
    folder.mkdir(exist_ok=True)
    log, data_dir = folder / f"serve-{time.monotonic_ns()}.log", folder / "data"
    command = [*COMMAND, "serve", "--port=0", f"--data-dir={data_dir}", *arguments]
    with running(command, log, env=environment(**config), cwd=ROOT) as process:
        started = wait_for(lambda: re.search(r"is at (\S+)", log.read_text()) or process.poll())
        assert isinstance(started, re.Match), log.read_text()
        with Service(started[1], process, data_dir) as service:
            yield service


@contextmanager
def redis_server(folder, port=None):
    port = port or free_port()
    command = [
        need_program("redis-server"),
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--save",
        "",
    ]
    with running(command, log := folder / f"redis-{time.monotonic_ns()}.log", cwd=folder):
        wait_for(lambda: "Ready to accept" in log.read_text())
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture(scope="session", params=["filesystem", "redis"])
def service(request, tmp_path_factory):
    """The API and a worker, on each broker."""
    folder = tmp_path_factory.mktemp(request.param)
    with ExitStack() as stack:
        config = {"lease_seconds": 3, "max_upload_bytes": 2**23}
        if request.param == "redis":
            config["broker_url"] = stack.enter_context(redis_server(folder))
        yield stack.enter_context(serving(folder, **config))


@pytest.fixture(scope="session")
def quick_model(tmp_path_factory):
    """A TFLite file: a convolution and a ReLU, not fused."""
    net = Net()
    module = net.module(net(ops.Relu(), net.linear()))
    return write_module(module, tmp_path_factory.mktemp("models") / "quick.tflite")


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    """A small TFLite file whose verification takes minutes."""
    net = Net()
    x, kernel = net.input(1, 256, 256, 64), net.constant(np.full((64, 3, 3, 64), 1e-3, np.float32))
    for _ in range(1000):
        x = net(ops.Conv2D(padding=ops.Padding.SAME), x, kernel)
    return write_module(net.module(x), tmp_path_factory.mktemp("models") / "slow.tflite")

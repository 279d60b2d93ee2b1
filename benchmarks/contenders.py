"""Graphkiln and its peers as warm processes that turn a model into a TFLite file."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from app.client import Client

_SAMPLE_SECONDS = 0.1


@dataclass
class Model:
    name: str
    format: str
    path: Path
    inputs: dict[str, np.ndarray]
    # The peer that converts it rightly.
    tool: str
    settings: dict[str, Any] = field(default_factory=dict)
    needs_samples: bool = False


@dataclass
class Build:
    seconds: float
    # Above the idle processes.
    peak_bytes: int
    # Graphkiln's own account of the time, by stage.
    stages: dict[str, float] = field(default_factory=dict)


class Failed(Exception):
    pass


@contextmanager
def _watching_memory(pid: int) -> Iterator[list[int]]:
    """Samples the memory of a process tree. Shared pages count once."""

    def sample() -> None:
        total, root = 0, psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        samples.append(total)

    def watch() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            sample()

    samples: list[int] = []
    done, watcher = threading.Event(), threading.Thread(target=watch)
    sample()
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


class Peer:
    def __init__(self, python: Path) -> None:
        # onnx2tf calls programs that are installed beside it.
        path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("peer_process.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PATH": path},
            text=True,
            bufsize=1,
        )

    def close(self) -> None:
        self._process.communicate()

    def build(self, model: Model, target: Path) -> Build:
        job = vars(model) | {"model": str(model.path), "target": str(target)}
        job |= {"path": None, "inputs": list(model.inputs)}
        with _watching_memory(self._process.pid) as memory:
            print(json.dumps(job), file=self._process.stdin)
            answer = json.loads(self._process.stdout.readline() or '{"error": "it crashed"}')
        if "error" in answer:
            raise Failed(f"the peer failed: {answer['error']}")
        return Build(answer["seconds"], max(memory) - memory[0])


class Service:
    """`graphkiln serve` with one worker, on a port and a folder of its own."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        log = Path(self._folder.name, "serve.log")
        options = ["--port", "0", "--workers", "1", "--data-dir", self._folder.name]
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "app", "serve", *options], stdout=output, stderr=output
            )
        while not (url := re.search(r"http://[\d.]+:\d+\s", log.read_text())):
            if self._process.poll() is not None:
                raise Failed(log.read_text())
            time.sleep(0.1)
        self._client = Client(url[0].strip())

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()
        self._folder.cleanup()

    def build(self, model: Model, target: Path) -> Build:
        """Timed from the start of the upload to the end of the download."""
        folder, samples = Path(self._folder.name), None
        if model.needs_samples:
            samples = folder / "samples.npz"
            np.savez(samples, **{f"0/{name}": array for name, array in model.inputs.items()})
        with _watching_memory(self._process.pid) as memory:
            started = time.perf_counter()
            job = self._client.submit(model.path, model.settings, samples, cache=False)
            job = self._client.wait(job)
            if job.error:
                raise Failed(job.error.message)
            artifacts = {artifact.name: artifact for artifact in job.artifacts}
            self._client.download(artifacts["model.tflite"], target.parent).replace(target)
            seconds = time.perf_counter() - started
        report = json.loads(self._client.download(artifacts["report.json"], folder).read_bytes())
        return Build(seconds, max(memory) - memory[0], report["seconds"])

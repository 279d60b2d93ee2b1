"""Graphkiln and its peers as warm processes that turn a model into a TFLite file."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from graphkiln import Client

_SAMPLE_SECONDS = 0.05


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
    # Graphkiln's own account of the time, by stage.
    stages: dict[str, float] = field(default_factory=dict)
    # From `peak_memory`.
    peak_bytes: int = 0


class Failed(Exception):
    pass


class Peer:
    def __init__(self, python: Path) -> None:
        # onnx2tf calls programs that are installed beside it.
        path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
        self.process = subprocess.Popen(
            [python, Path(__file__).with_name("peer_process.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PATH": path},
            text=True,
            bufsize=1,
        )

    def close(self) -> None:
        self.process.communicate()

    def build(self, model: Model, target: Path) -> Build:
        job = vars(model) | {"model": str(model.path), "target": str(target)}
        job |= {"path": None, "inputs": list(model.inputs)}
        print(json.dumps(job), file=self.process.stdin)
        answer = json.loads(self.process.stdout.readline() or '{"error": "it crashed"}')
        if "error" in answer:
            raise Failed(f"the peer failed: {answer['error']}")
        return Build(answer["seconds"])


class Service:
    """`graphkiln serve` with one worker, on a port and a folder of its own."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        log = Path(self._folder.name, "serve.log")
        options = ["--port", "0", "--workers", "1", "--data-dir", self._folder.name]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "graphkiln", "serve", *options], stdout=output, stderr=output
            )
        while not (url := re.search(r"http://[\d.]+:\d+\s", log.read_text())):
            if self.process.poll() is not None:
                raise Failed(log.read_text())
            time.sleep(0.1)
        self._client = Client(url[0].strip())

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        self._folder.cleanup()

    def build(self, model: Model, target: Path) -> Build:
        """Timed from the start of the upload to the end of the download."""
        folder, samples = Path(self._folder.name), None
        if model.needs_samples:
            samples = folder / "samples.npz"
            np.savez(samples, **{f"0/{name}": array for name, array in model.inputs.items()})
        started = time.perf_counter()
        job = self._client.submit(model.path, model.settings, samples, cache=False)
        job = self._client.wait(job)
        if job.error:
            raise Failed(job.error.message)
        artifacts = {artifact.name: artifact for artifact in job.artifacts}
        self._client.download(artifacts["model.tflite"], target.parent).replace(target)
        seconds = time.perf_counter() - started
        report = json.loads(self._client.download(artifacts["report.json"], folder).read_bytes())
        return Build(seconds, report["seconds"])


def peak_memory(contender: Peer | Service, model: Model, target: Path) -> int:
    """Bytes above the idle processes, in a build of its own: sampling slows what it watches."""

    def sample() -> int:
        total, root = 0, psutil.Process(contender.process.pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss  # Shared pages count once.
        return total

    peak = idle = sample()
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(contender.build, model, target)
        while wait([build], _SAMPLE_SECONDS).not_done:
            peak = max(peak, sample())
    build.result()
    return peak - idle

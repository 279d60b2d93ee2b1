"""Compiles six Keras applications on a running server, and checks that the batch stays open."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np

from graphkiln import Client

NAMES = (
    "MobileNetV2",
    "MobileNetV3Small",
    "EfficientNetB0",
    "ResNet50V2",
    "DenseNet121",
    "ConvNeXtTiny",
)


def save_application(name: str, folder: Path) -> Path:
    """With random weights, and statistics and scales that would show a wrong fold."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=(224, 224, 3))
    random = np.random.default_rng(0)
    for variable in model.weights:
        if variable.name in ("gamma", "moving_variance") or "layer_scale" in variable.path:
            variable.assign(random.uniform(0.5, 1.5, variable.shape))
        elif variable.name in ("beta", "moving_mean", "bias"):
            variable.assign(random.normal(0, 0.1, variable.shape))
    model.save(path := folder / f"{name}.keras")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True)
    failures = 0
    with Client(parser.parse_args().server) as client, tempfile.TemporaryDirectory() as folder:
        for name in NAMES:
            path, started = save_application(name, Path(folder)), time.perf_counter()
            job = client.wait(client.submit(path))
            files = {a.name: client.download(a, Path(folder)) for a in job.artifacts}
            seconds, report = (
                time.perf_counter() - started,
                json.loads(files["report.json"].read_bytes()),
            )
            if job.error:
                print(f"{name:18} FAILED: {job.error.message}")
                failures += 1
                continue
            (signature,) = report["interface"]
            is_open = all(t["shape"][0] is None for t in signature["inputs"] + signature["outputs"])
            failures += not is_open or report["verification"]["status"] != "passed"
            print(
                f"{name:18} {report['after']['operators']:4} operators, {seconds:4.1f} s, largest "
                f"error {report['verification']['max_error']:.1e}, "
                f"batch {'open' if is_open else 'PINNED'}",
                flush=True,
            )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

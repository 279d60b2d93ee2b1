"""Runs files on real old TFLite releases, which `.ci/install-old-runtimes` installs."""

import os
import pickle
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_core.devices.old_runtimes.releases import parse_release
from tests.helpers import litert

VARIABLE = "GRAPHKILN_OLD_RUNTIMES"


def installed():
    """The releases, oldest first."""
    folder = os.environ.get(VARIABLE)
    names = [path.name for path in Path(folder).glob("[0-9]*")] if folder else []
    return sorted(names, key=parse_release)


@dataclass
class Call:
    """A file, its inputs in order, and what today's LiteRT makes of them."""

    path: Path
    inputs: list
    expected: list
    # Of each output's largest magnitude.
    tolerance: float

    @staticmethod
    def of(path, inputs, tolerance=1e-4):
        interpreter = litert.interpreter(path)
        details = interpreter.get_input_details()
        for detail, array in zip(details, inputs, strict=True):
            interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        for detail, array in zip(details, inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        outputs = [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]
        return Call(path, inputs, outputs, tolerance)

    def fault(self, result):
        """What is wrong with the driver's result, or None."""
        if isinstance(result, str):
            return result
        for kernels, outputs in zip(("default", "builtin"), result, strict=False):
            for (data, dtype, shape), expected in zip(outputs, self.expected, strict=True):
                actual = np.frombuffer(data, dtype).reshape(shape)
                if actual.shape != expected.shape:
                    return f"wrong shape with the {kernels} kernels: {actual.shape}"
                magnitudes = np.abs(expected[np.isfinite(expected)].astype(complex))
                allowed = self.tolerance * magnitudes.max(initial=0)
                allowed *= expected.dtype.kind in "fc"
                if not np.allclose(actual, expected, rtol=0, atol=allowed, equal_nan=True):
                    error = np.abs(actual.astype(complex) - expected).max()
                    return f"wrong numbers with the {kernels} kernels: off by {error:.3g}"
        return None


def faults(release, calls):
    """For each call, what goes wrong on this release, or None."""
    packages = Path(os.environ[VARIABLE], release)
    plain = [
        (str(call.path), [(x.tobytes(), x.dtype.str, x.shape) for x in call.inputs])
        for call in calls
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "calls").write_bytes(pickle.dumps(plain, protocol=4))
        command = [packages / "python", Path(__file__).with_name("driver.py"), folder]
        environment = {"PYTHONPATH": str(packages)}
        process = subprocess.run(command, env=environment, capture_output=True)
        assert process.returncode == 0, process.stderr.decode(errors="replace")[-2000:]
        results = pickle.loads(Path(folder, "results").read_bytes())
    return [call.fault(result) for call, result in zip(calls, results, strict=True)]

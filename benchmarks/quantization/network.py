"""One network's files: NAME.tflite for the float model, each variant and the peer's."""

import json
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from compiler_core.pipeline import compile_model
from compiler_core.quantize.accuracy import decibels
from compiler_core.settings import parse_settings

_NO_BUDGET = {"min_snr_db": 0, "min_top1_agreement": 0}
VARIANTS: dict[str, dict[str, Any]] = {
    "float": {},
    "default": {"mode": "int8"},
    "integer_only": {"mode": "int8", "integer_only": True, "min_top1_agreement": 0},
    "int4_no_samples": {"mode": "int4"} | _NO_BUDGET,
    "int4_no_budget": {"mode": "int4"} | _NO_BUDGET,
    "int4": {"mode": "int4"},
}
_WITHOUT_SAMPLES = "float", "int4_no_samples"
# Stacked on the first axis: for the only input, or by name.
Samples = np.ndarray | dict[str, np.ndarray]


@dataclass
class Network:
    source: Path
    folder: Path
    samples: Samples
    settings: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of_corpus(case: Path, folder: Path, samples: Samples) -> "Network":
        spec, settings = json.loads((case / "case.json").read_text()), {}
        if spec["format"] == "graphdef":
            settings |= {"inputs": list(spec["inputs"]), "outputs": spec["outputs"]}
        if spec["format"] == "graphdef" or spec["needs_shapes"]:
            settings["input_shapes"] = {name: x["shape"] for name, x in spec["inputs"].items()}
        return Network(case / spec["model"], folder, samples, settings)

    def file(self, variant: str) -> Path:
        return self.folder / f"{variant}.tflite"

    def size(self, variant: str) -> float:
        """As a share of the float file's."""
        return self.file(variant).stat().st_size / self.file("float").stat().st_size

    def compile(self, variant: str) -> dict[str, Any]:
        """Returns the report, with the job's `cpu_seconds`. The float file must come first."""
        settings = parse_settings(self.settings | {"quantization": VARIANTS[variant]})
        out, started = self.folder / variant, time.process_time()
        self.file(variant).unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            samples = None if variant in _WITHOUT_SAMPLES else self._saved_samples(Path(scratch))
            report = compile_model(self.source, out, settings, samples)
        (out / "model.tflite").rename(self.file(variant))
        return report | {"cpu_seconds": time.process_time() - started}

    def quantize_by_peer(self, python: str) -> bool:
        """Whether the peer could."""
        program = Path(__file__).with_name("peer.py")
        with tempfile.TemporaryDirectory() as scratch:
            files = self.file("float"), self._saved_samples(Path(scratch)), self.file("peer")
            ended = subprocess.run([python, "-I", program, *files], capture_output=True, text=True)
        if ended.returncode:
            print(f"{self.folder.name} peer: {ended.stderr.splitlines()[-1]}", flush=True)
        return not ended.returncode

    def classes(self, variant: str, samples: Samples) -> np.ndarray:
        """The class that the file picks for each sample."""
        results = self._results(variant, samples)
        return np.array([scores.argmax() for result in results for scores in result.values()])

    def least_snr_db(self, variant: str, samples: Samples) -> float:
        """Of the output that is furthest from the float file's."""
        powers = defaultdict[str, np.ndarray](lambda: np.zeros(2))
        pairs = zip(self._results("float", samples), self._results(variant, samples), strict=True)
        for expected, actual in pairs:
            for name, want in expected.items():
                powers[name] += [
                    np.square(x, dtype=float).sum() for x in (want, actual[name] - want)
                ]
        return min(decibels(signal, noise) for signal, noise in powers.values())

    def _results(self, variant: str, samples: Samples) -> Iterator[dict[str, np.ndarray]]:
        run = Interpreter(str(self.file(variant)), num_threads=1).get_signature_runner()
        arrays = self._named(samples)
        for at in range(len(next(iter(arrays.values())))):
            yield run(**{name: x[at, None] for name, x in arrays.items()})

    def _named(self, samples: Samples) -> dict[str, np.ndarray]:
        if isinstance(samples, dict):
            return samples
        (names,) = Interpreter(str(self.file("float"))).get_signature_list().values()
        return {names["inputs"][0]: samples}

    def _saved_samples(self, folder: Path) -> Path:
        np.savez(folder / "samples.npz", **self._named(self.samples))
        return folder / "samples.npz"

"""Graphkiln beside TensorFlow's converter and onnx2tf: build time, memory, size and latency.

Both get the same model with the same interface, in turn, already imported and warmed up. The peer
of a TFLite file is the file as published.
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.artifacts import Measured, measure_side_by_side
from benchmarks.contenders import Build, Failed, Model, Peer, Service, peak_memory
from benchmarks.keras_applications import NAMES, save_application

# Below this, a latency says more about the call than about the network.
_WHOLE_NETWORK_SECONDS = 50e-6
_NOISE = 0.03


@dataclass
class Row:
    model: Model
    our_build: Build
    peer_build: Build | None
    ours: Measured
    peer: Measured

    @property
    def latency(self) -> float:
        return self.ours.seconds / self.peer.seconds


def corpus_models(corpus: Path) -> Iterator[Model]:
    """The cases that the peer gets right."""
    with (corpus / "peers.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["result"] == "right"]
    for row in rows:
        folder = corpus / row["case"]
        spec, stored = json.loads((folder / "case.json").read_text()), np.load(folder / "io.npz")
        inputs = {name: stored[f"in:{name}"] for name in spec["inputs"]}
        model = Model(row["case"], spec["format"], folder / spec["model"], inputs, row["tool"])
        if model.format == "graphdef":
            model.settings |= {"inputs": list(inputs), "outputs": spec["outputs"]}
        if model.format == "graphdef" or spec["needs_shapes"]:
            model.settings["input_shapes"] = {k: v["shape"] for k, v in spec["inputs"].items()}
        has_scalars = not all(array.ndim for array in inputs.values())
        model.needs_samples = bool(spec.get("needs_samples")) or has_scalars
        yield model


def applications(folder: Path) -> Iterator[Model]:
    image = np.random.default_rng(0).uniform(0, 1, (1, 224, 224, 3)).astype(np.float32)
    for name in NAMES:
        path = folder / f"{name}.keras"
        yield Model(f"applications/{name}", "keras", path, {"image": image}, "TFLiteConverter")


class Bench:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self.stack = options, stack
        self.contenders: dict[tuple[str, str], Peer | Service] = {}

    def run(self, model: Model) -> Row:
        if model.name.startswith("applications/") and not model.path.exists():
            save_application(model.path.stem, model.path.parent)
        stem = self.options.work / model.name.replace("/", "-")
        files = {side: Path(f"{stem}.{side}.tflite") for side in ("peer", "ours")}
        if model.format == "tflite":
            del files["peer"]
        builds = self._builds(model, files)
        paths = [files["ours"], files.get("peer", model.path)]
        measured = measure_side_by_side(paths, model.inputs, self.options.seconds)
        return Row(model, builds["ours"], builds.get("peer"), *measured)

    def _builds(self, model: Model, files: dict[str, Path]) -> dict[str, Build]:
        """Each side's median build. They take turns."""
        records = {side: file.with_suffix(".json") for side, file in files.items()}
        fresh = [s for s in files if s not in self.options.reuse or not records[s].exists()]
        jobs = {side: (self._warm(side, model, files[side]), model, files[side]) for side in fresh}
        peaks = {side: peak_memory(*job) for side, job in jobs.items()}
        rounds = [
            {side: contender.build(*job) for side, (contender, *job) in jobs.items()}
            for _ in range(self.options.repeats)
        ]
        for side in fresh:
            ranked = sorted((each[side] for each in rounds), key=lambda build: build.seconds)
            median = replace(ranked[len(ranked) // 2], peak_bytes=peaks[side])
            records[side].write_text(json.dumps(asdict(median)))
        return {side: Build(**json.loads(record.read_text())) for side, record in records.items()}

    def _warm(self, side: str, model: Model, target: Path) -> Peer | Service:
        key = side, "onnx" if side == "peer" and model.format == "onnx" else ""
        if key not in self.contenders:
            python = self.options.onnx2tf if key[1] else Path(sys.executable)
            if python is None:
                raise Failed("give --onnx2tf")
            started = Service() if side == "ours" else Peer(python)
            self.contenders[key] = self.stack.enter_context(closing(started))
            started.build(model, target)  # Imports and first calls are not timed.
        return self.contenders[key]


def _line(row: Row) -> str:
    ours, peer, builds = row.ours, row.peer, (row.our_build, row.peer_build)
    cells = [
        " / ".join(f"{build.seconds:.2f}" if build else "-" for build in builds),
        " / ".join(f"{build.peak_bytes / 1e6:.0f}" if build else "-" for build in builds),
        f"{ours.operators} / {peer.operators}",
        f"{ours.bytes / 1e3:.0f} / {peer.bytes / 1e3:.0f}",
        f"{ours.partitions} / {peer.partitions}",
        f"{ours.seconds * 1e3:.3f} / {peer.seconds * 1e3:.3f}",
        f"{row.latency:.2f}",
    ]
    return f"| {row.model.name} | {' | '.join(cells)} |"


def _own_seconds(stages: dict[str, float]) -> float:
    """Without the source's framework, and without the runs that verify."""
    return stages["import"] - stages.get("framework", 0) + stages["optimize"] + stages["emit"]


def _summary(rows: Sequence[Row]) -> Iterator[str]:
    def names(chosen: Sequence[Row]) -> str:
        return ", ".join(f"{row.model.name} ({row.latency:.2f})" for row in chosen) or "none"

    whole = [row for row in rows if row.peer.seconds >= _WHOLE_NETWORK_SECONDS]
    for label, is_tflite in (("other sources", False), ("TFLite sources", True)):
        if group := [row for row in whole if (row.model.format == "tflite") == is_tflite]:
            mean = geometric_mean(row.latency for row in group)
            slower = names([row for row in group if row.latency > 1 + _NOISE])
            yield f"Latency, {len(group)} networks from {label}: {mean:.3f} of the peer's."
            yield f"  More than {_NOISE:.0%} slower: {slower}."
    larger = [row for row in rows if row.ours.operators > row.peer.operators]
    yield f"More operators than the peer (with the latency ratio): {names(larger)}."
    for pattern in ("applications/*", "onnx/timm_*"):
        if group := [row for row in rows if fnmatch(row.model.name, pattern)]:
            pairs = [(row.our_build, row.peer_build.seconds) for row in group]
            total = geometric_mean(peer / ours.seconds for ours, peer in pairs)
            own = geometric_mean(peer / _own_seconds(ours.stages) for ours, peer in pairs)
            yield f"{pattern}: built {total:.1f} times faster; our own stages {own:.1f} times."
            for count in ("transposes", "shapes", "partitions"):
                yield f"  Most {count}: {max(getattr(row.ours, count) for row in group)}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'onnx/timm_*'")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the artifacts")
    parser.add_argument("--corpus", type=Path, help="without it, only the Keras applications run")
    parser.add_argument("--onnx2tf", type=Path, help="a Python that has onnx2tf")
    parser.add_argument("--reuse", action="append", default=[], choices=("peer", "ours"))
    parser.add_argument("--repeats", type=int, default=3, help="timed builds, a model")
    parser.add_argument("--seconds", type=float, default=0.5, help="of latency runs, a model")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    models = [
        *applications(options.work),
        *(corpus_models(options.corpus) if options.corpus else ()),
    ]

    rows, failures = [], 0
    print("| Graphkiln / peer | Build, s | Memory, MB | Operators | kB | Partitions | ms | Ratio |")
    print("| --- " * 8 + "|")
    with ExitStack() as stack:
        bench = Bench(options, stack)
        for model in models:
            if not any(fnmatch(model.name, pattern) for pattern in options.patterns):
                continue
            try:
                rows.append(bench.run(model))
                print(_line(rows[-1]), flush=True)
            except (Failed, RuntimeError) as error:
                failures += 1
                print(
                    f"| {model.name} | FAILED: {' '.join(str(error).split())[:200]} |", flush=True
                )
    print("", *_summary(rows), sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

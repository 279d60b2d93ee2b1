"""Times Graphkiln and litert-torch side by side, on the networks of SHARED/tools/zoo.py.

    python -m benchmarks.pytorch.speed SHARED --server URL ['bert' ...]

This Python also needs litert-torch. Both sides are imported and warmed up, and take each network in
turn. Seconds are wall time until the file is on disk: the export, and for Graphkiln the upload, the
verification and the download, are included. Networks on which litert-torch fails are left out.
"""

import argparse
import csv
import fnmatch
import importlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import litert_torch
import torch

from graphkiln import Client

_TARGETS = {"from the module": 3, "from the .pt2": 8}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def race(client: Client, module: Any, example: tuple[Any, ...], folder: Path) -> list[float]:
    """The peer's time, then ours for each of `_TARGETS`."""
    torch.export.save(torch.export.export(module, example), folder / "model.pt2")
    return [
        seconds(lambda: litert_torch.convert(module, example).export(str(folder / "peer.tflite"))),
        seconds(lambda: client.compile(module, folder / "a", example_inputs=example, cache=False)),
        seconds(lambda: client.compile(folder / "model.pt2", folder / "b", cache=False)),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--server", required=True)
    arguments = parser.parse_intermixed_args()
    sys.path.insert(0, str(arguments.shared / "tools"))
    zoo = importlib.import_module("zoo")
    with (arguments.shared / "tools" / "zoo_peers.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["result"] == "right"]
    names = [row["case"].removeprefix("pt2/") for row in rows]
    names = [name for name in names if any(fnmatch.fnmatch(name, p) for p in arguments.patterns)]

    times = {}
    with Client(arguments.server) as client, tempfile.TemporaryDirectory() as folder:
        race(client, torch.nn.Conv2d(3, 4, 3).eval(), (torch.randn(1, 3, 8, 8),), Path(folder))
        for name in names:
            net, module = zoo.build(name, zoo.ZOO)
            times[name] = race(client, module, tuple(net.inputs.values()), Path(folder))

    print(f"{'Seconds':18} {'litert-torch':>16}", *(f"{label:>16}" for label in _TARGETS))
    for name, row in times.items():
        print(f"{name:18}", *(f"{taken:16.2f}" for taken in row))
    is_met = True
    for column, (label, target) in enumerate(_TARGETS.items(), 1):
        ratios = [row[0] / row[column] for row in times.values()]
        mean = statistics.geometric_mean(ratios)
        print(f"{label}: {mean:.1f} times faster (geometric mean; least {min(ratios):.1f})")
        is_met &= mean >= target
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())

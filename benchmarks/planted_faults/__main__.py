"""Plants seeded faults in optimized models, and counts how many of them verification catches.

    python -m benchmarks.planted_faults [--shared DIR] [--random N] [--seed N] [--need PERCENT]

Verification runs without samples. A fault counts if it leaves a file that runs, and if the search
in `search.py` finds an input on which it changes an output.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zlib import crc32

import numpy as np
import onnx
from PIL import Image

from benchmarks.planted_faults.faults import KINDS, plant
from benchmarks.planted_faults.search import Inputs, Search, wide_inputs
from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.errors import CompileError
from compiler_core.importers.loading import load_source
from compiler_core.ir import Module, ShapeError
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from compiler_core.settings import parse_settings
from compiler_core.uploads.limits import Limits
from compiler_core.verify.cases import Mismatch
from compiler_core.verify.verifier import verify
from tests.helpers.random_onnx import random_inputs, random_model

# Published float networks of each format, from keyword spotting to face detection.
REAL = [
    "graphdef/aizoo_face_mask",
    "graphdef/arm_kws_ds_cnn",
    "graphdef/arm_kws_gru",
    "graphdef/espcn_x2",
    "graphdef/fsrcnn_small_x2",
    "keras/emg_rnn",
    "keras/fer_mini_xception",
    "keras/hand_keypoint_mlp",
    "keras/mlperf_resnet8",
    "keras/mlperf_vww_mobilenet",
    "onnx/dtln_1",
    "onnx/fastestdet",
    "onnx/silero_vad",
    "onnx/timm_efficientnet_b0",
    "onnx/timm_mobilenetv2_100",
    "onnx/timm_mobilenetv3_small_100",
    "onnx/ultraface_rfb320",
    "onnx/yunet_n_320",
    "tflite/mlperf_resnet8_float",
    "tflite/ultraface_rfb320",
]
SEARCHED_INPUTS = 400


@dataclass
class Subject:
    name: str
    path: Path
    settings: dict[str, object]
    valid_inputs: Callable[[int], Inputs]
    faults_per_kind: int


@dataclass
class Result:
    subject: str
    kind: str
    what: str
    # The number of the first searched input that shows it; None if it does not matter.
    shown_by: int | None
    is_caught: bool


def judge(subject: Subject, pictures: list[np.ndarray], seed: int) -> list[Result]:
    settings = parse_settings(subject.settings)
    random = np.random.default_rng([seed, crc32(subject.name.encode())])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source = load_source(subject.path, settings, Limits(), scratch)
        right = source.module.clone()
        run_rules(right, settings.passes, PassLog())

        def fails(module: Module, path: Path) -> bool:
            artifact = emit_tflite(module, path, PassLog())
            try:
                findings = verify(module, source.reference, artifact, None, imported=source.module)
            except Mismatch:
                return True
            return any(finding.obstacle for finding in findings)

        if fails(right.clone(), scratch / "right.tflite"):
            raise SystemExit(f"{subject.name} fails verification without any fault")
        inputs = list(wide_inputs(subject.valid_inputs, pictures, SEARCHED_INPUTS))
        search, results = Search(scratch / "right.tflite", inputs), []
        for number, kind in enumerate([*KINDS] * subject.faults_per_kind):
            faulty, path = right.clone(), scratch / f"faulty-{number}.tflite"
            if (what := plant(faulty, kind, random)) is None:
                continue
            try:
                is_caught = fails(faulty, path)
                shown_by = search.first_difference(path)
            except (CompileError, ShapeError, RuntimeError, ValueError):
                continue  # A file that does not run is no test.
            results.append(Result(subject.name, kind, what, shown_by, is_caught))
        return results


def _stored_inputs(folder: Path, names: list[str], number: int) -> Inputs:
    stored = np.load(folder / "io.npz")
    return {name: stored[f"in:{name}"] for name in names}


def subjects(shared: Path | None, seeds: range, scratch: Path) -> Iterator[Subject]:
    for name in REAL if shared else ():
        folder = shared / "corpus" / name
        case = json.loads((folder / "case.json").read_text())
        names, settings = list(case["inputs"]), {}
        if case["format"] == "graphdef":
            settings |= {"inputs": names, "outputs": case["outputs"]}
        if case["format"] == "graphdef" or case["needs_shapes"]:
            settings["input_shapes"] = {k: v["shape"] for k, v in case["inputs"].items()}
        yield Subject(
            name, folder / case["model"], settings, partial(_stored_inputs, folder, names), 4
        )
    for seed in seeds:
        onnx.save(model := random_model(seed), path := scratch / f"{seed}.onnx")
        yield Subject(f"random/{seed}", path, {}, partial(random_inputs, model), 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, help="the folder with corpus/ and datasets/")
    parser.add_argument("--random", type=int, default=60, help="how many random models")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--need", type=float, default=0)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    shared, first = arguments.shared, arguments.seed * arguments.random
    photos = sorted(shared.glob("datasets/imagenet_sample/calibration/*.jpg")) if shared else []
    pictures = [np.asarray(Image.open(path).convert("RGB"), np.float32) / 255 for path in photos]
    forking = multiprocessing.get_context("fork")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(arguments.workers, forking) as pool,
    ):
        chosen = subjects(shared, range(first, first + arguments.random), Path(scratch))
        batches = pool.map(partial(judge, pictures=pictures, seed=arguments.seed), chosen)
        results = [result for batch in batches for result in batch]

    mattering = [result for result in results if result.shown_by is not None]
    for result in (result for result in mattering if not result.is_caught):
        print(f"missed: {result.subject}: {result.what}; shown by input {result.shown_by + 1}")
    groups: dict[str, Counter[bool]] = {}
    for result in mattering:
        family = "random models" if result.subject.startswith("random/") else "real models"
        for group in (result.kind, family):
            groups.setdefault(group, Counter())[result.is_caught] += 1
    for group, counts in sorted(groups.items()):
        print(f"{group:14} {counts[True]:4} of {counts.total()}")
    caught = sum(result.is_caught for result in mattering)
    share = 100 * caught / len(mattering)
    print(f"{len(results)} planted, {len(mattering)} matter, {caught} caught ({share:.1f}%)")
    return int(share < arguments.need)


if __name__ == "__main__":
    sys.exit(main())

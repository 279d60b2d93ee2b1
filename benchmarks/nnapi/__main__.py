"""Checks the NNAPI back end against Android's conformance cases and the corpus.

python -m benchmarks.nnapi SHARED ['tflite/*' ...] [--settings JSON] [--need N] [--time]
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.nnapi.corpus import check_case
from benchmarks.nnapi.vectors import check_vectors
from compiler_core.pipeline import compile_model
from compiler_core.settings import parse_settings
from tests.helpers.nnapi import build_library

# These must be one subnet, with nothing on the host.
WHOLE = ("*mobilenet*_v1_025*", "*vww_mobilenet", "*mobilenet*v2*", "*resnet8*", "*mediapipe_face*")
TIMED = ("onnx/timm_mobilenetv2_100", "tflite/mobilenet_v2_from_pytorch_int8")
MAX_ADDED_SECONDS = 3


def check_corpus(
    folders: list[Path], workers: int, overrides: dict[str, Any], proven_forms: set[Any], need: int
) -> list[str]:
    failures, tally = [], Counter()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as library, ProcessPoolExecutor(workers, context) as pool:
        check = partial(check_case, link_flags=build_library(Path(library)), overrides=overrides)
        for result in pool.map(check, folders):
            tally[result.verdict] += 1
            layout = ""
            if report := result.report:
                subnets, on_host = report["subnets"], len(report["host_operators"])
                layout = f"API {report['api_level']}, {subnets} subnets, {on_host} on the host, "
                is_listed = any(fnmatch(result.name, pattern) for pattern in WHOLE)
                if is_listed and not overrides and (subnets, on_host) != (1, 0):
                    failures.append(f"{result.name} is not one subnet")
            print(f"{result.name:52} {result.verdict:13} {layout}{result.detail}", flush=True)
            if result.verdict == "FAILED":
                failures.append(result.name)
            if unproven := result.forms - proven_forms:
                failures.append(f"{result.name} has forms with no conformance case: {unproven}")
    print(f"Corpus: {dict(tally)}")
    if tally["right"] < need:
        failures.append(f"fewer than {need} cases are right")
    return failures


def check_time(folder: Path) -> list[str]:
    """The best of three runs, with the target and without, in CPU seconds."""
    model = folder / json.loads((folder / "case.json").read_text())["model"]
    seconds = {("tflite",): [], ("tflite", "nnapi"): []}
    for targets in [*seconds] * 3:
        with tempfile.TemporaryDirectory() as out:
            started = time.process_time()
            compile_model(model, Path(out), parse_settings({"targets": list(targets)}))
            seconds[targets].append(time.process_time() - started)
    alone, both = map(min, seconds.values())
    print(f"{folder.name}: the NNAPI target adds {both - alone:.2f} CPU seconds to {alone:.2f}")
    return [] if both - alone < MAX_ADDED_SECONDS else [f"{folder.name} takes too long"]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path, help="holds corpus/ and nnapi-vectors/")
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--settings", type=json.loads, default={}, help="more job settings")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--need", type=int, default=0, help="cases that must be right")
    parser.add_argument("--time", action="store_true", help="also time the target")
    args = parser.parse_args()

    corpus = args.shared / "corpus"
    names = sorted(str(spec.parent.relative_to(corpus)) for spec in corpus.glob("*/*/case.json"))
    names = [name for name in names if any(fnmatch(name, pattern) for pattern in args.patterns)]
    proven_forms, failures = check_vectors(args.shared / "nnapi-vectors")
    failures += check_corpus(
        [corpus / n for n in names], args.workers, args.settings, proven_forms, args.need
    )
    for name in TIMED:
        if args.time and name in names:
            failures += check_time(corpus / name)
    print(*(f"FAILED: {failure}" for failure in failures), sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

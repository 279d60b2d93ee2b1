"""Times the files that a run with --keep left, side by side. It needs only LiteRT and NumPy."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

# The most that the default file may take, of the time of the peer's and of the float one.
_OF_THE_PEER, _OF_FLOAT = 1.05, {"deit": 1.15, "timm": 1.0}
# The place of an interpreter's memory changes its time by a few percent, so there are several.
_INTERPRETERS, _TURNS = 5, 9


def _loaded(path: Path) -> Interpreter:
    """On one thread with XNNPACK. Inputs of 1 are valid as pixels, tokens and masks."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for x in interpreter.get_input_details():
        interpreter.set_tensor(x["index"], np.ones(x["shape"], x["dtype"]))
    return interpreter


def _milliseconds(interpreter: Interpreter) -> float:
    started = time.thread_time()
    interpreter.invoke()
    return (time.thread_time() - started) * 1000


def latencies(folder: Path) -> dict[str, float]:
    """By the name of each file. They run in turns, so that the machine's load meets all alike."""
    paths, turns = sorted(folder.glob("*.tflite")), []
    for _ in range(_INTERPRETERS):
        models = [_loaded(path) for path in paths]
        turns += [
            [min(_milliseconds(model) for _ in range(3)) for model in models] for _ in range(_TURNS)
        ]
    return dict(zip((path.stem for path in paths), np.median(turns, 0), strict=True))


def time_files(work: Path, pattern: str = "*") -> list[str]:
    """Prints the latencies of each case, and returns the targets that were missed."""
    misses = []
    for folder in sorted(path.parent for path in work.glob(f"{pattern}/default.tflite")):
        found = latencies(folder)
        floats = found.pop("float")
        shares = ", ".join(f"{name} {ms / floats:.2f}" for name, ms in found.items())
        print(f"{folder.name:40} float {floats:.3f} ms; of that: {shares}", flush=True)
        if found["default"] > _OF_THE_PEER * found.get("peer", np.inf):
            misses.append(
                f"{folder.name}: {found['default'] / found['peer']:.2f} of the peer's time"
            )
        if found["default"] > _OF_FLOAT.get(folder.name.partition("_")[0], np.inf) * floats:
            misses.append(f"{folder.name}: {found['default'] / floats:.2f} of the float time")
    return misses


def exit_code(misses: list[str]) -> int:
    for miss in misses:
        print(f"MISSED {miss}")
    return 1 if misses else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="A pattern for the names of the cases.")
    asked = parser.parse_args()
    sys.exit(exit_code(time_files(asked.folder, asked.only)))

"""Compiles ONNX's own operator tests, and judges each artifact by the test's stored outputs.

    python -m benchmarks.onnx_operators CASES [--need PERCENT] [--only PATTERN]

CASES holds onnx/NAME/model.onnx and io.npz, with arrays `in:INPUT` and `out:OUTPUT`. It fails if
any artifact is wrong, or too few are right.
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from compiler_core.backends.tflite.backend import TFLITE
from compiler_core.errors import CompileError
from compiler_core.ir import Array
from compiler_core.pipeline import compile_model

TOLERANCE = 1e-3


def agrees(actual: Array, expected: Array) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=TOLERANCE * peak + 1e-7, equal_nan=True)


def judge(case: Path) -> tuple[str, str]:
    """The verdict; and who judged a right case, or what is the matter with any other."""
    stored = dict(np.load(case / "io.npz"))
    inputs = {key[3:]: array for key, array in stored.items() if key.startswith("in:")}
    expected = {key[4:]: array for key, array in stored.items() if key.startswith("out:")}
    with tempfile.TemporaryDirectory() as folder:
        out, samples = Path(folder), Path(folder, "samples.npz")
        np.savez(samples, **{f"0/{name}": array for name, array in inputs.items()})
        try:
            report = compile_model(case / "model.onnx", out, samples=samples if inputs else None)
        except CompileError as error:
            return "refused", f"{error.code}: {error.message}"
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(str(out / TFLITE), experimental_op_resolver_type=kernels)
        actual = interpreter.get_signature_runner()(**inputs)
    if wrong := [name for name, array in expected.items() if not agrees(actual[name], array)]:
        return "wrong", f"in {wrong}"
    return "right", report["verification"]["reference"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--need", type=float, default=0)
    parser.add_argument("--only", default="*")
    arguments = parser.parse_args()
    cases = sorted((arguments.cases / "onnx").glob(arguments.only))
    if not cases:
        parser.error(f"there are no cases in {arguments.cases / 'onnx'}")

    verdicts: Counter[str] = Counter()
    judges: Counter[str] = Counter()
    # A kernel that crashes takes only the child with it.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    for case in cases:
        try:
            verdict, detail = pool.submit(judge, case).result()
        except BrokenProcessPool:
            verdict, detail = "refused", "the process crashed"
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        verdicts[verdict] += 1
        if verdict == "right":
            judges[detail] += 1
        else:
            print(f"{case.name}: {verdict}, {detail}", flush=True)
    pool.shutdown()
    share = 100 * verdicts["right"] / len(cases)
    print(
        f"{verdicts['right']} of {len(cases)} right ({share:.1f}%), {verdicts['refused']} refused, "
        f"{verdicts['wrong']} wrong. Verified against: {dict(judges)}"
    )
    return int(verdicts["wrong"] > 0 or share < arguments.need)


if __name__ == "__main__":
    sys.exit(main())

"""Compiles Xenova/all-MiniLM-L6-v2 from Hugging Face, with its sizes open and with them pinned.

    python -m benchmarks.onnx_transformer

Besides the job's own verification, it compares each artifact with onnxruntime on a padded batch.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download

from benchmarks.onnx_operators import agrees
from compiler_core.backends.tflite.backend import TFLITE
from compiler_core.importers.onnx.model import read_model
from compiler_core.importers.onnx.runner import onnxruntime_runner
from compiler_core.pipeline import compile_model
from compiler_core.settings import Settings
from compiler_core.verify.running import Kernels, Tensors

_VOCABULARY = 30522


def padded_batch(batch: int, length: int) -> Tensors:
    ids = np.random.default_rng(length).integers(1, _VOCABULARY, (batch, length))
    mask = (np.arange(length) < length - 3 - 2 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": ids % 2}


def main() -> int:
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    source = onnxruntime_runner(read_model(path))
    trials = {
        "open": (Settings(), [(1, 11), (3, 40)]),
        "pinned": (Settings(input_shapes={"input_ids": [1, 128]}), [(1, 128)]),
    }
    failed = False
    for label, (settings, sizes) in trials.items():
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            report = compile_model(path, Path(folder), settings)
            seconds = time.process_time() - started
            artifact = Interpreter(str(Path(folder, TFLITE))).get_signature_runner()
            calls = [padded_batch(*size) for size in sizes]
            runs = zip(calls, source.run("", calls, Kernels.BUILTIN), strict=True)
            same = all(
                agrees(actual, run.outputs[name])
                for call, run in runs
                for name, actual in artifact(**call).items()
            )
        verification = report["verification"]
        print(
            f"{label}: verification {verification['status']} (largest error "
            f"{verification['max_error']:.1e}), {report['after']['operators']} operators, "
            f"{seconds:.1f} CPU seconds; padded batches {'agree' if same else 'DIFFER'}"
        )
        failed |= verification["status"] != "passed" or not same
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

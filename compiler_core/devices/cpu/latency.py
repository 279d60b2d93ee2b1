"""Latency before and after, on the CPU at hand."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.errors import excerpt
from compiler_core.ir import Module, Signature
from compiler_core.passes import PASSES
from compiler_core.reporting.deployment import Latency
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from compiler_core.verify.inputs.maker import InputMaker
from compiler_core.verify.inputs.recipes import CENTRED
from compiler_core.verify.running import CannotRun, Tensors
from compiler_core.verify.samples import Samples

_SECONDS, _LEAST_RUNS, _MOST_RUNS = 1.0, 3, 1000
_SIZES_TRIED = 8
# Any converter does this much. Without it, weights would be transposed on every call.
_BASELINE = ("fold_constants", "fold_transpose_of_const", "remove_dead_nodes", "remove_identities")


def measure_latency(
    imported: Module, is_tflite: bool, module: Module, path: Path, samples: Samples | None
) -> Latency:
    """Of the default signature of `module`, which was written to `path`."""
    before, signature = imported.clone(), module.signatures[0]
    run_rules(before, [] if is_tflite else [PASSES[name] for name in _BASELINE], PassLog())
    facts: dict[str, Any] = {
        "signature": signature.key,
        "method": "median CPU time in LiteRT with XNNPACK, on one thread of the worker",
        "before": "the upload" if is_tflite else "the source as imported, with constants folded",
    }
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        emit_tflite(before, baseline := Path(folder, path.name), PassLog())
        failure = "No inputs could be made."
        try:
            for inputs in _input_sets(before.signatures[0], samples):
                feeds = {baseline: inputs, path: _stored_as(signature, inputs)}
                try:
                    return Latency(**facts, **_timed(feeds, signature.key))
                except (RuntimeError, ValueError) as error:
                    failure = excerpt(error)
        except CannotRun as error:
            failure = str(error)
    return Latency(**facts, before_ms=None, after_ms=None, error=failure)


def _input_sets(signature: Signature, samples: Samples | None) -> Iterator[Tensors]:
    if samples and samples.covers(signature):
        yield from islice(samples.sets(signature), 1)
    else:
        maker = InputMaker(signature)
        for layout in islice(maker.sizer.candidates(), _SIZES_TRIED):
            yield maker.make(CENTRED, maker.sizer.shapes(layout))


def _stored_as(signature: Signature, inputs: Tensors) -> Tensors:
    """Quantization may have turned float inputs into integers."""
    stored = dict(inputs)
    for name, value in signature.input_values.items():
        if (scale := value.type.quantization) and inputs[name].dtype != value.dtype.numpy:
            steps = np.rint(inputs[name] / scale.scales[0]) + scale.zero_points[0]
            bounds = np.iinfo(value.dtype.numpy)
            stored[name] = np.clip(steps, bounds.min, bounds.max).astype(value.dtype.numpy)
    return stored


def _timed(feeds: dict[Path, Tensors], key: str) -> dict[str, Any]:
    calls = [
        partial(Interpreter(str(path), num_threads=1).get_signature_runner(key), **inputs)
        for path, inputs in feeds.items()
    ]
    for call in calls:
        call()
    times: list[list[float]] = [[] for _ in calls]
    deadline = time.thread_time() + _SECONDS
    while len(times[0]) < (_MOST_RUNS if time.thread_time() < deadline else _LEAST_RUNS):
        for call, taken in zip(calls, times, strict=True):
            started = time.thread_time()
            call()
            taken.append(time.thread_time() - started)
    before, after = (round(1000 * statistics.median(taken), 4) for taken in times)
    shapes = {name: list(array.shape) for name, array in next(iter(feeds.values())).items()}
    return {"before_ms": before, "after_ms": after, "runs": len(times[0]), "shapes": shapes}

"""Whether a file may run in float16, as phones run it unless told otherwise."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.runner import LiteRtRunner
from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.decompositions.operands import quantization_of
from compiler_core.devices.delegates import EIGHT_BITS
from compiler_core.devices.gpu.checking import affordable_cases
from compiler_core.devices.gpu.quantized import fitted_calls, real_outputs, results_of
from compiler_core.devices.gpu.runner import GpuRunner
from compiler_core.ir import Array, DType, Module, Signature, Trait, Value
from compiler_core.ir.costs import byte_size
from compiler_core.ir.storage import release_pages
from compiler_core.reporting.verification import Float16
from compiler_core.verify.cases import Case
from compiler_core.verify.running import CannotRun, Kernels

_LIMITS = np.finfo(np.float16)
_LARGEST, _LEAST = float(_LIMITS.max), float(_LIMITS.smallest_normal)
# An output may be off by this share of its peak, or differ in this share of its integers.
_TOLERANCE = 0.05
# The generated cases after these are far larger than a model's inputs usually are.
_MODEST_CASES = 2
_BYTES_AT_ONCE = 2**28
# To these, a bound that became infinite is as good as it was.
_TAKE_BOUNDS = (ops.PadV2, ops.Maximum, ops.Minimum, ops.Comparison, ops.MaxPool2D, ops.TopK)

Peaks = dict[Value, float]


def judge_float16(runner: GpuRunner) -> Float16:
    """By the range of every tensor on the CPU, and by a run if the driver has float16."""
    module, has_samples = runner.file.module, False
    peaks: Peaks = {}
    errors: dict[str, float] = {}
    for signature in module.signatures:
        if cases := _typical_cases(signature, runner.file.cases.get(signature.key, ())):
            has_samples |= not cases[0].is_generated
            peaks |= _peaks(module, signature, cases, runner.file.path.parent)
            if runner.has_float16:
                errors |= _errors(runner, signature, cases)
    faults = [*_out_of_range(peaks), *_too_far(errors)]
    finite = [error for error in errors.values() if np.isfinite(error)]
    return Float16(
        verdict="needs_float32" if faults else "safe",
        reason=faults[0] if faults else None,
        inputs="samples" if has_samples else "generated",
        largest_value=max(peaks.values(), default=0.0),
        ran=runner.has_float16,
        max_error=max(finite, default=None),
    )


def _typical_cases(signature: Signature, proved: Sequence[Case]) -> list[Case]:
    cases = [case for case in proved if not case.forced]
    samples = [case for case in cases if not case.is_generated]
    return samples[: affordable_cases(signature)] or cases[:_MODEST_CASES]


def _peaks(module: Module, signature: Signature, cases: Sequence[Case], scratch: Path) -> Peaks:
    """The largest finite magnitude of each tensor of real numbers."""
    nodes = signature.graph.ordered()
    values = (x for node in nodes for x in (*node.inputs, *node.outputs))
    floats = [x for x in dict.fromkeys(values) if x.dtype is DType.FLOAT32 and not _is_bound(x)]
    peaks = {x: 0.0 if x.data is None else _peak(x.data) for x in floats}
    peaks |= {y: _reach(y) for node in nodes for y in node.outputs if y.dtype in EIGHT_BITS}
    release_pages()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        written = write_tflite(module, Path(folder, "model.tflite"))
        places = {x: written.locations[x] for x in floats if not x.is_stored and not x.is_variable}
        indices = {(graph, str(tensor)): tensor for graph, tensor in places.values()}
        litert = LiteRtRunner(written.path, written.tables, indices, Path(folder))
        for group in _groups(list(places)):
            taps = {str(places[x][1]): x for x in group}
            for case in cases:
                calls = fitted_calls(signature, case)
                for run in litert.run(signature.key, calls, Kernels.BUILTIN, list(taps)):
                    for tap, x in taps.items():
                        peaks[x] = max(peaks[x], _peak(run.taps[tap]))
    return peaks


def _reach(x: Value) -> float:
    """The GPU holds a quantized tensor's real values."""
    if not (scales := quantization_of(x)) or scales.per_channel:
        return 0.0
    limits, zero = np.iinfo(x.dtype.numpy), scales.zero_points[0]
    return max(limits.max - zero, zero - limits.min) * scales.scales[0]


def _is_bound(x: Value) -> bool:
    is_made_for_it = x.is_stored or bool(x.op and x.op.has(Trait.PADS))
    return is_made_for_it and all(isinstance(user.op, _TAKE_BOUNDS) for user in x.users)


def _groups(values: Sequence[Value]) -> Iterator[list[Value]]:
    """As many as may be held at once."""
    group: list[Value] = []
    held = 0
    for value in values:
        if group and held + byte_size(value) > _BYTES_AT_ONCE:
            yield group
            group, held = [], 0
        group.append(value)
        held += byte_size(value)
    yield group


def _peak(array: Array) -> float:
    peak = float(max(array.max(initial=0), -array.min(initial=0)))
    return peak if np.isfinite(peak) else _peak(array[np.isfinite(array)])


def _out_of_range(peaks: Peaks) -> Iterator[str]:
    for value, peak in peaks.items():
        if peak > _LARGEST:
            yield f"{value.name!r} reaches {peak:.3g}, and float16 ends at {_LARGEST:,.0f}"
        elif 0 < peak < _LEAST and _is_divisor(value):
            yield f"the divisor {value.name!r} stays below {_LEAST:.1g}, which may become 0"


def _is_divisor(x: Value) -> bool:
    poles = (user for user in x.users if user.op.has(Trait.HAS_POLE))
    return any(user.inputs[-1] is x and not isinstance(user.op, ops.Pow) for user in poles)


def _errors(runner: GpuRunner, signature: Signature, cases: Sequence[Case]) -> dict[str, float]:
    """Against the same file on the CPU."""
    outputs, expected = signature.output_values, results_of(runner.file.litert, signature, cases)
    calls = (fitted_calls(signature, case) for case in cases)
    try:
        runs = [run for each in calls for run in runner.run(signature.key, each, in_float16=True)]
    except CannotRun:
        return dict.fromkeys(outputs, np.inf)
    actual = real_outputs(outputs, [run.outputs for run in runs])
    return {name: _error(y, expected[name], actual[name]) for name, y in outputs.items()}


def _error(output: Value, expected: Array, actual: Array) -> float:
    if not (output.dtype.is_float or output.type.quantization):
        return float(np.mean(expected != actual)) if expected.size else 0.0
    defined = np.isfinite(expected)
    gap = float(np.abs(actual[defined] - expected[defined]).max(initial=0))
    return gap / (_peak(expected) or 1)


def _too_far(errors: dict[str, float]) -> Iterator[str]:
    for name, error in errors.items():
        if not np.isfinite(error):
            yield f"in float16 the output {name!r} is infinite, not a number, or cannot be computed"
        elif error > _TOLERANCE:
            yield f"in float16 the output {name!r} is off by {error:.0%}"

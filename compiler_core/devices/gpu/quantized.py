"""Checks a quantized file on the accelerator.

It computes in floats and rounds after each operator, so its results are not the CPU's to the bit.
They must be about as near to the float model's as the CPU's are, which met the accuracy budget.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from compiler_core.decompositions.operands import quantization_of
from compiler_core.devices.gpu.runner import GpuRunner
from compiler_core.ir import Array, DType, Module, Signature, Value
from compiler_core.verify.cases import Case, Mismatch, Trial
from compiler_core.verify.compare import TOLERANCE
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import CannotRun, Kernels, Runner, Tensors

# The GPU's error may be this many times the CPU's.
_NOISE_MARGIN = 2
# With no float model to go by, it may be this share of the results' magnitude.
_SHARE_WITHOUT_FLOATS = 0.1


def is_quantized(module: Module) -> bool:
    values = (value for node in module.nodes() for value in (*node.inputs, *node.outputs))
    return any(quantization_of(x) or (x.is_stored and x.dtype is DType.FLOAT16) for x in values)


def check_quantized(
    runner: GpuRunner, signature: Signature, cases: Sequence[Case], finding: Finding
) -> None:
    """Raises Mismatch."""
    file, trial = runner.file, Trial(cases[0], Kernels.BUILTIN)
    on_cpu = results_of(file.litert, signature, cases)
    try:
        on_gpu = results_of(runner, signature, cases)
    except CannotRun as refusal:
        raise Mismatch(signature.key, trial, None, str(refusal)) from None
    floats = _in_floats(file.unquantized, signature, cases) if file.unquantized else None
    for name, value in signature.output_values.items():
        expected = floats[name] if floats else on_cpu[name]
        size, error = _rms(expected), _rms(on_gpu[name] - expected, ignoring=expected)
        noise = (
            _NOISE_MARGIN * _rms(on_cpu[name] - expected)
            if floats
            else _SHARE_WITHOUT_FLOATS * size
        )
        step = scales.scales[0] if (scales := quantization_of(value)) else 0
        if not error <= (allowed := noise + step + TOLERANCE * size):
            fault = f"its mean error is {error:.3g}, where quantizing explains {allowed:.3g}"
            raise Mismatch(signature.key, trial, name, fault)
        finding.errors[name] = error / size if size else error
    finding.cases += cases


def fitted_calls(signature: Signature, case: Case) -> list[Tensors]:
    """The case is for the float model, whose inputs `io_type` may have made integers."""
    inputs = signature.input_values
    return [{name: _stored(x, inputs[name]) for name, x in call.items()} for call in case.calls]


def results_of(runner: Runner, signature: Signature, cases: Sequence[Case]) -> Tensors:
    """Each output's real values, over all cases."""
    calls = (fitted_calls(signature, case) for case in cases)
    runs = [run for each in calls for run in runner.run(signature.key, each, Kernels.BUILTIN)]
    return real_outputs(signature.output_values, [run.outputs for run in runs])


def real_outputs(values: Mapping[str, Value], results: Sequence[Tensors]) -> Tensors:
    return {
        name: np.stack([_real(each[name], y) for each in results]) for name, y in values.items()
    }


def _in_floats(runner: Runner, signature: Signature, cases: Sequence[Case]) -> Tensors:
    runs = [run for case in cases for run in runner.run(signature.key, case.calls, Kernels.BUILTIN)]
    return real_outputs(signature.output_values, [run.outputs for run in runs])


def _stored(array: Array, value: Value) -> Array:
    if array.dtype == value.dtype.numpy or not (scales := quantization_of(value)):
        return array
    limits = np.iinfo(value.dtype.numpy)
    steps = np.rint(array / scales.scales[0]) + scales.zero_points[0]
    return np.asarray(steps.clip(limits.min, limits.max), value.dtype.numpy)


def _real(array: Array, value: Value) -> Array:
    real = array.astype(np.float64)
    if array.dtype.kind in "iu" and (scales := quantization_of(value)):
        return (real - scales.zero_points[0]) * scales.scales[0]
    return real


def _rms(array: Array, ignoring: Array | None = None) -> float:
    """Over the places where `ignoring`, or else the array itself, is finite."""
    numbers = array[np.isfinite(array if ignoring is None else ignoring)]
    return float(np.sqrt(np.mean(np.square(numbers)))) if numbers.size else 0.0

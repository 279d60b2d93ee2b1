"""Verifies an NNAPI program. Quantized kernels may round differently, so those go step by step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.emit import Lowered
from compiler_core.backends.nnapi.legalize.constants import dequantize_hybrid_weights, is_hybrid
from compiler_core.backends.nnapi.runner import NnapiRunner, types_by_source
from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import Array, Module, Signature, SourceTensor, Value
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from compiler_core.verify.cases import Case, Mismatch, Trial
from compiler_core.verify.compare import TOLERANCE, compare
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import CannotRun, Kernels, Runner, Tensors
from compiler_core.verify.samples import Samples
from compiler_core.verify.verifier import verify

_BUILTIN = (Kernels.BUILTIN,)


class FirstOfBatch(Samples):
    """The user's samples, cut down to the batch of 1 that an open batch has become."""

    def __init__(self, samples: Samples, original: Signature) -> None:
        self._samples, self._original = samples, original

    def covers(self, signature: Signature) -> bool:
        return self._samples.covers(self._original)

    def count(self, signature: Signature) -> int:
        return self._samples.count(self._original)

    def sets(self, signature: Signature, indices: Iterable[int] | None = None) -> Iterator[Tensors]:
        inputs = signature.input_values
        for given in self._samples.sets(self._original, indices):
            yield {name: x[: inputs[name].shape[0]] if x.ndim else x for name, x in given.items()}


def computes_in_integers(module: Module) -> bool:
    """Whether it rounds anything at run time. Weights that are only stored small do not count."""
    return any(
        is_hybrid(node) or (_is_computed(node.outputs[0]) and quantization_of(node.outputs[0]))
        for node in module.nodes()
    )


def _is_computed(value: Value) -> bool:
    return value.producer is not None and not isinstance(value.op, ops.Densify)


def verify_floats(
    prepared: Module, lowered: Lowered, reference: Runner, samples: Samples | None
) -> Finding:
    """As any artifact is verified. Raises Mismatch."""
    runner = NnapiRunner(lowered.program, prepared, lowered.module)
    (finding,) = verify(lowered.module, reference, runner, samples, kernels=_BUILTIN)
    return finding


@dataclass
class Stepwise:
    """What was shown of a quantized program, in steps of each tensor's scale."""

    finding: Finding
    tensors: int = 0
    # The largest difference of one operator's result, on identical inputs.
    operator_steps: int = 0


def labelled(prepared: Module) -> Module:
    """A copy in which every computed tensor has a key, and no layer rounds its float input."""
    module = prepared.clone()
    run_rules(module, [dequantize_hybrid_weights], PassLog())
    graph = module.signatures[0].graph
    for value in graph.inputs:
        value.source = None  # An earlier key could equal a new one.
    for index, node in enumerate(graph.ordered()):
        is_stored = all(x.is_stored for x in node.inputs)
        for position, value in enumerate(node.outputs):
            value.source = None if is_stored else SourceTensor(f"{index}.{position}")
    return module


def verify_stepwise(
    prepared: Module,
    keyed: Module,
    lowered: Lowered,
    reference: Runner,
    samples: Samples | None,
    scratch: Path,
) -> Stepwise:
    """`lowered` was made from `keyed`, which is `labelled(prepared)`. Raises Mismatch.

    In LiteRT, the prepared graph must give the reference's very results. Then each operator of the
    program gets the inputs that it had in LiteRT, and must come within one step of that result.
    """
    exact = prepared.clone()
    (finding,) = verify(
        exact, reference, _in_litert(exact, scratch / "exact"), samples, kernels=_BUILTIN
    )
    finding.errors.clear()
    result, legalized = Stepwise(finding), keyed.clone()
    litert = _in_litert(legalized, scratch / "keyed")
    runner = NnapiRunner(lowered.program, keyed, lowered.module)
    shared = types_by_source(legalized).keys() & types_by_source(lowered.module).keys()
    values = {
        y.tap: y
        for node in keyed.signatures[0].graph.ordered()
        for y in node.outputs
        if y.tap and y.tap in shared
    }
    signature, keys = keyed.signatures[0], list(values)
    for case in finding.cases:
        try:
            (theirs,) = litert.run(signature.key, case.calls, Kernels.BUILTIN, keys)
            (ours,) = runner.run(signature.key, case.calls, Kernels.BUILTIN, keys, theirs.taps)
        except CannotRun as error:
            raise Mismatch(signature.key, Trial(case, Kernels.BUILTIN), None, str(error)) from error
        for key, value in values.items():
            _compare(result, case, value, theirs.taps[key], ours.taps[key])
        for name, value in signature.output_values.items():
            finding.errors[name] = max(
                finding.errors.get(name, 0.0),
                _compare(result, case, value, theirs.outputs[name], ours.outputs[name]),
            )
    result.tensors = len(values)
    return result


def _in_litert(module: Module, folder: Path) -> Runner:
    folder.mkdir()
    return emit_tflite(module, folder / "model.tflite", PassLog())


def _compare(result: Stepwise, case: Case, value: Value, expected: Array, actual: Array) -> float:
    """The error, as a share of the peak; for a quantized tensor, of its type's range."""
    if quantization_of(value) and expected.shape == actual.shape:
        steps = int(np.abs(np.subtract(expected, actual, dtype=np.int64)).max(initial=0))
        result.operator_steps = max(result.operator_steps, steps)
        error = steps / (1 << 8 * expected.itemsize)
        # 16-bit operators run in float, and get its tolerance. For 8 bits that is below a step.
        if steps <= 1 or error <= TOLERANCE:
            return error
        fault = f"on identical inputs, {value.producer} is {steps} steps away from LiteRT's result"
    else:
        difference = compare(expected, actual)
        if difference.fault is None or difference.error <= TOLERANCE:
            return difference.error
        fault = difference.fault
    raise Mismatch(result.finding.signature, Trial(case, Kernels.BUILTIN), value.name, fault)

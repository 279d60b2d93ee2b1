"""Checks a file on the accelerator, on some of the cases that proved it on the CPU.

A software driver is slow, so the heavier the model, the fewer cases it gets.
"""

from collections.abc import Sequence

from compiler_core.devices.gpu.quantized import check_quantized, is_quantized
from compiler_core.devices.gpu.runner import GpuRunner
from compiler_core.errors import ErrorCode, NodeError, listed
from compiler_core.ir import Module, Signature
from compiler_core.ir.costs import macs
from compiler_core.verify.cases import Case, Claim, Context, Mismatch, Trial
from compiler_core.verify.evidence import Evidence
from compiler_core.verify.findings import Finding
from compiler_core.verify.inputs.plan import has_state
from compiler_core.verify.judge import judge
from compiler_core.verify.pair import Pair
from compiler_core.verify.running import CannotRun, Kernels, Runner

_FEWEST_CASES, _MOST_CASES = 2, 8
# In multiply-accumulates: what all cases may cost together, and what starting a kernel costs.
_EFFORT, _KERNEL_EFFORT = 1_000_000_000, 500_000


def check_on_gpu(runner: GpuRunner, reference: Runner) -> list[Finding]:
    """Raises Mismatch if the file is wrong there, or does not run."""
    file, findings = runner.file, []
    for signature in file.module.signatures:
        proved = file.cases.get(signature.key, ())
        cases = [case for case in proved if case.claim is Claim.USUAL and not case.forced]
        finding = Finding(signature.key, generated=all(case.is_generated for case in cases))
        findings.append(finding)
        if not cases:
            finding.lack_of_evidence = "there are no inputs on which the source is known to run."
            continue
        if not runner.loading_log:
            _load(runner, signature, cases[0])
        if is_quantized(file.module):
            check_quantized(runner, signature, cases[: affordable_cases(signature)], finding)
        else:
            _check_floats(Pair(signature, reference, runner, Context()), cases, finding)
    return findings


def affordable_cases(signature: Signature) -> int:
    if has_state(Module([signature])):  # Each case loads the file anew.
        return _FEWEST_CASES
    effort = sum(macs(node) + _KERNEL_EFFORT for node in signature.graph)
    return min(max(_EFFORT // max(effort, 1), _FEWEST_CASES), _MOST_CASES)


def _load(runner: GpuRunner, signature: Signature, case: Case) -> None:
    _refuse_open_outputs(signature)
    try:
        runner.load()
    except CannotRun as error:
        _refuse_sizes_from_data(runner.file.module)
        raise Mismatch(signature.key, Trial(case, Kernels.BUILTIN), None, str(error)) from None


def _refuse_open_outputs(signature: Signature) -> None:
    if not all(y.type.is_static for y in signature.graph.outputs):
        _refuse_sizes_from_data(Module([signature]))


def _refuse_sizes_from_data(module: Module) -> None:
    nodes = (node for graph in module.graphs for node in graph.ordered())
    if unsized := [node for node in nodes if not all(y.type.is_static for y in node.outputs)]:
        raise NodeError(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"The GPU needs fixed shapes, but the size of the result of {unsized[0]} depends on "
            'the data. End the model before it with `outputs`, or use `"device": "cpu"`.',
            (node.name for node in unsized),
        )


def _check_floats(pair: Pair, cases: Sequence[Case], finding: Finding) -> None:
    """As the CPU is judged. Inner tensors take another file, so they are read only to explain a
    difference, or where the outputs show little."""
    outputs, planned = pair.signature.output_values, affordable_cases(pair.signature)
    evidence = Evidence(pair.probes, pair.inner, outputs)
    for case in cases[:planned]:
        evidence.add(pair.expect(case))
    pair.context.responses, pair.context.usual_sizes = evidence.responses, evidence.usual_sizes
    unproven = dict.fromkeys(outputs)
    for count, case in enumerate(cases):
        if count >= planned and not unproven:
            break
        agreement = judge(pair, Trial(case, Kernels.BUILTIN))
        if agreed := {name: agreement.errors[name] for name in outputs if name in agreement.errors}:
            finding.cases.append(case)
        for name, error in agreed.items():
            finding.errors[name] = max(error, finding.errors.get(name, 0.0))
            unproven.pop(name, None)
    if unproven:
        finding.lack_of_evidence = f"no input could check the outputs {listed(unproven)}."
    elif pair.inner and (
        evidence.still_outputs or any(not y.dtype.is_float for y in outputs.values())
    ):
        judge(pair, Trial(cases[0], Kernels.BUILTIN, reads_inner=True))

"""What the device does with a file. It needs LiteRT, which the API does not import."""

from compiler_core.devices.interface import DeviceFile
from compiler_core.devices.microcontroller.fitting import fit_arena
from compiler_core.devices.microcontroller.runner import MicroRunner, TfliteMicro
from compiler_core.devices.microcontroller.stepwise import StepwiseCheck
from compiler_core.ir import Module
from compiler_core.verify.cases import Claim
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import Kernels, Runner
from compiler_core.verify.samples import Samples
from compiler_core.verify.verifier import verify

__all__ = ["check_stepwise", "fit_arena", "runner_for"]

# TFLite Micro's reference kernels are slow, and each case shows every tensor.
_STEPWISE_CASES = 4


def runner_for(file: DeviceFile) -> MicroRunner:
    arena = file.memory.arena_bytes if file.memory else None
    return MicroRunner(TfliteMicro(), file.module, file.path, arena)


def check_stepwise(module: Module, runner: Runner, samples: Samples | None) -> list[Finding]:
    assert isinstance(runner, MicroRunner)
    stepwise = StepwiseCheck(runner.micro, module, runner.path.parent)
    # LiteRT against itself only finds valid inputs, and whether they move the outputs.
    (finding,) = verify(
        stepwise.module, stepwise.litert, stepwise.litert, samples, kernels=[Kernels.BUILTIN]
    )
    usual = [case for case in finding.cases if case.claim is Claim.USUAL and not case.forced]
    finding.cases = usual[:_STEPWISE_CASES]
    for case in finding.cases:
        stepwise.check(case, runner)
    return [finding]

"""The steps of the device that need LiteRT, which the API does not import."""

from contextlib import closing

from compiler_core.devices.gpu.checking import check_on_gpu
from compiler_core.devices.gpu.float16 import judge_float16
from compiler_core.devices.gpu.partitions import measured
from compiler_core.devices.gpu.runner import GpuRunner
from compiler_core.devices.interface import DeviceFile, Observations
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import Runner


def start(file: DeviceFile) -> Runner:
    return GpuRunner(file)


def check(runner: Runner, reference: Runner) -> list[Finding]:
    assert isinstance(runner, GpuRunner)
    return check_on_gpu(runner, reference)


def observe(runner: Runner) -> Observations:
    assert isinstance(runner, GpuRunner)
    with closing(runner):
        if not runner.loading_log:  # There was no input to run it on.
            return Observations()
        return Observations(measured(runner.file.module, runner.loading_log), judge_float16(runner))

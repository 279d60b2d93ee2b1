"""The check of a TFLite file on its device."""

from compiler_core.backends.outputs import verdict_after
from compiler_core.devices.interface import Device, DeviceFile, Observations
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.verification import Verification
from compiler_core.verify.running import CannotRun, Runner
from compiler_core.verify.samples import Samples


def check_on_device(
    device: Device,
    file: DeviceFile,
    reference: Runner,
    samples: Samples | None,
    so_far: Verification,
    log: PassLog,
) -> tuple[Verification, Observations]:
    """The job's verdict, lowered if the device gave no proof. Raises StageFailed if it is wrong."""
    try:
        runner = device.runner(file)
    except CannotRun as error:
        reason = f"The file cannot be run on the {device.title} here: {error}"
        return so_far.model_copy(update={"status": "unverified", "reason": reason}), Observations()
    if runner is file.litert:
        return so_far, Observations()
    verdict = verdict_after(
        lambda: device.check(file.module, runner, reference, samples),
        so_far.model_copy(update={"device_runtime": runner.name}),
        device.name,
        device.title,
        log,
    )
    observed = device.observe(runner)
    if observed.float16:
        verdict.float16 = observed.float16
    return verdict, observed

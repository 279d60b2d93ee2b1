"""The report's `deployment`."""

from pathlib import Path

from compiler_core.devices.cpu import xnnpack
from compiler_core.devices.cpu.device import Cpu
from compiler_core.devices.delegates import predicted
from compiler_core.devices.gpu.objections import predict as predict_for_gpu
from compiler_core.devices.interface import Device
from compiler_core.devices.nnapi_delegate import NnapiDelegate
from compiler_core.devices.old_runtimes.runtime import describe_runtime
from compiler_core.ir import Module
from compiler_core.reporting.deployment import Deployment


def describe_deployment(
    module: Module, path: Path, device: Device, is_language_model: bool = False
) -> Deployment:
    """`path` is the file that `module` was written to. XNNPACK copies the weights of each
    signature as it loads one, which a language model is too large for."""
    delegates = {
        "xnnpack": predicted(module, Cpu()) if is_language_model else xnnpack.measure(module, path),
        "gpu": predict_for_gpu(module, is_for_cpu_only=is_language_model),
        "nnapi": predicted(module, NnapiDelegate()),
    }
    if own := device.delegation(module, path):
        delegates[device.name] = own
    deployment = Deployment(**describe_runtime(module, path), delegates=delegates)
    if estimate := device.estimate_time(module):
        deployment.time_by_layer = estimate
    return deployment

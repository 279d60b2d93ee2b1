"""The devices."""

from compiler_core.devices.cpu.device import Cpu
from compiler_core.devices.gpu.device import Gpu
from compiler_core.devices.interface import Device
from compiler_core.devices.microcontroller.device import Microcontroller

DEVICES: dict[str, Device] = {}
DEFAULT_DEVICE = Cpu.name


def register_device(device: Device) -> None:
    DEVICES[device.name] = device


register_device(Cpu())
register_device(Gpu())
register_device(Microcontroller())

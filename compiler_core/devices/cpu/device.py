"""The device `cpu`."""

from collections.abc import Sequence
from pathlib import Path

from compiler_core.decompositions.legalizer import Objection
from compiler_core.devices.cpu.choosing import cost_of
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.devices.cpu.objections import xnnpack_objection
from compiler_core.devices.cpu.time_by_layer import estimate_time
from compiler_core.devices.cpu.tunings.average_channels_before_groups import (
    average_channels_before_groups,
)
from compiler_core.devices.cpu.tunings.convert_batch_norm_to_depthwise import (
    convert_batch_norm_to_depthwise,
)
from compiler_core.devices.cpu.tunings.convert_channel_stride import convert_channel_stride
from compiler_core.devices.cpu.tunings.convert_mirror_padding import convert_mirror_padding
from compiler_core.devices.cpu.tunings.convert_pointwise_pool import convert_pointwise_pool
from compiler_core.devices.cpu.tunings.convert_to_strided_slice import convert_to_strided_slice
from compiler_core.devices.cpu.tunings.convert_to_winograd import convert_to_winograd
from compiler_core.devices.cpu.tunings.convert_transposed_convolution import (
    convert_transposed_convolution,
)
from compiler_core.devices.cpu.tunings.convert_uneven_split import convert_uneven_split
from compiler_core.devices.cpu.tunings.flatten_narrow_padding import (
    flatten_narrow_padding,
    flatten_padding_after_quantizing,
)
from compiler_core.devices.cpu.tunings.loop_large_recurrence import loop_large_recurrence
from compiler_core.devices.cpu.tunings.move_product_before_steps import move_product_before_steps
from compiler_core.devices.cpu.tunings.move_product_out_of_loop import move_product_out_of_loop
from compiler_core.devices.cpu.tunings.pack_pixels_as_channels import pack_pixels_as_channels
from compiler_core.devices.cpu.tunings.resize_plane_by_plane import resize_plane_by_plane
from compiler_core.devices.cpu.tunings.split_joint_layer import split_joint_layer
from compiler_core.devices.cpu.tunings.split_large_depthwise import split_large_depthwise
from compiler_core.devices.cpu.tunings.unroll_small_recurrence import unroll_small_recurrence
from compiler_core.devices.cpu.tunings.widen_narrow_convolution import widen_narrow_convolution
from compiler_core.devices.interface import Device, DeviceFile
from compiler_core.ir import Module, Node
from compiler_core.reporting.deployment import TimeByLayer
from compiler_core.verify.running import Runner


class Cpu(Device):
    name, title = "cpu", "CPU"
    operators = COSTS.kernels
    cost_version = COSTS.version
    integer_tunings = (
        convert_pointwise_pool,
        convert_to_strided_slice,
        convert_channel_stride,
        flatten_padding_after_quantizing,
        pack_pixels_as_channels,
    )
    speed_tunings = (convert_to_winograd, unroll_small_recurrence)
    tunings = (
        *integer_tunings,
        average_channels_before_groups,
        convert_batch_norm_to_depthwise,
        convert_mirror_padding,
        convert_transposed_convolution,
        convert_uneven_split,
        flatten_narrow_padding,
        loop_large_recurrence,
        move_product_before_steps,
        move_product_out_of_loop,
        resize_plane_by_plane,
        split_joint_layer,
        split_large_depthwise,
        widen_narrow_convolution,
        *speed_tunings,
    )
    # To the builtin kernels.
    falls_back = True
    times_int8 = True

    def objection(self, node: Node) -> Objection | None:
        return xnnpack_objection(node)

    def cost(self, nodes: Sequence[Node]) -> float:
        return cost_of(nodes)

    def estimate_time(self, module: Module) -> TimeByLayer:
        return estimate_time(module)

    def runner(self, file: DeviceFile) -> Runner:
        return file.litert

    def delegation(self, module: Module, path: Path) -> None:
        """Every report has what XNNPACK was seen to take."""

"""Operators that read an image at computed, fractional places."""

from compiler_core.importers.onnx.lowerings.common import choice
from compiler_core.importers.onnx.lowerings.resize import MODES
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import sampling
from compiler_core.nn.refusal import Unsupported

_OUTSIDE: dict[str, sampling.Outside] = {
    "zeros": "zeros",
    "border": "border",
    "reflection": "reflection",
}


@lowers("GridSample")
def grid_sample(build: Builder, node: OnnxNode, x: Value, grid: Value) -> Value:
    mode, outside = choice(node, "mode", MODES), choice(node, "padding_mode", _OUTSIDE)
    return sampling.grid_sample(build, x, grid, mode, outside, bool(node["align_corners"]))


@lowers("RoiAlign")
def roi_align(build: Builder, node: OnnxNode, x: Value, boxes: Value, images: Value) -> Value:
    if node["mode"] != "avg":
        raise Unsupported(f"the mode {node['mode']!r}")
    return sampling.roi_align(
        build,
        x,
        boxes,
        images,
        (node["output_height"], node["output_width"]),
        spatial_scale=node["spatial_scale"],
        sampling_ratio=node["sampling_ratio"],
        half_pixel=node.get("coordinate_transformation_mode") == "half_pixel",
    )

"""Convolutions and their transposes."""

from dataclasses import replace

from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.lowerings.windows import stated_windows, windows_of
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.conv import conv, conv_transpose
from compiler_core.nn.refusal import fixed
from compiler_core.nn.windows import Window


@lowers("Conv")
def convolution(
    build: Builder, node: OnnxNode, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    node.ignore("kernel_shape")  # It repeats the weights' shape.
    return conv(build, x, weights, bias, windows_of(node, x, weights.shape[2:]), node["group"])


@lowers("ConvTranspose")
def transposed_convolution(
    build: Builder, node: OnnxNode, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    node.ignore("kernel_shape")
    windows = stated_windows(node, x, weights.shape[2:])
    extras = node.get("output_padding") or [0] * len(windows)
    windows = [
        _with_implied_pads(node, window, extra, axis)
        for axis, (window, extra) in enumerate(zip(windows, extras, strict=True), -len(windows))
    ]
    return conv_transpose(build, x, weights, bias, windows, node["group"], extras)


def _with_implied_pads(node: OnnxNode, window: Window, extra: int, axis_from_end: int) -> Window:
    """`output_shape` or `auto_pad` decides how much is cut from the full result."""
    wanted, mode = node.get("output_shape"), node["auto_pad"]
    if wanted:
        size = fixed(window.input_size, "output_shape on an input")
        total = (size - 1) * window.stride + window.reach + extra - wanted[axis_from_end]
    elif mode in ("SAME_UPPER", "SAME_LOWER"):
        total = window.reach + extra - window.stride
    else:
        return window
    before = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
    return replace(window, before=before, after=total - before)

"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import replace

from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Dim, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.windows import Window, windows_over


def stated_windows(node: OnnxNode, x: Value, kernel: Sequence[Dim]) -> list[Window]:
    """With the node's strides, dilations and explicit pads."""
    pads = node.get("pads") or []
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return windows_over(x, kernel, node.get("strides"), node.get("dilations"), before, after)


def windows_of(node: OnnxNode, x: Value, kernel: Sequence[Dim]) -> list[Window]:
    """The same, but `auto_pad` overrides the pads."""
    windows, mode = stated_windows(node, x, kernel), node["auto_pad"] or "NOTSET"
    if mode == "NOTSET":
        return windows
    if mode == "VALID":
        return [replace(window, before=0, after=0) for window in windows]
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"auto_pad {mode!r}")
    return [window.same_padded(odd_one_last=mode == "SAME_UPPER") for window in windows]

"""Channels first or last, and the attributes that windows share."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.padding import pad_by_table
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose


class Layout:
    """Takes a node's tensors and per-axis attributes to channels-last, and its result back."""

    def __init__(self, b: Builder, node: TfNode) -> None:
        self.b, self.node = b, node
        data_format = node.get("data_format", "NHWC")
        if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
            raise Unsupported(f"the layout {data_format!r}")
        self.channels_first = data_format.startswith("NC")
        self.channel_axis = 1 if self.channels_first else -1

    def enter(self, x: Value) -> Value:
        return compose.to_channels_last(self.b, x) if self.channels_first else x

    def leave(self, y: Value) -> Value:
        return compose.to_channels_first(self.b, y) if self.channels_first else y

    def spatial(self, per_axis: Sequence[int]) -> tuple[int, ...]:
        batch, *rest = per_axis
        channel = rest.pop(0 if self.channels_first else -1)
        if (batch, channel) != (1, 1):
            raise Unsupported("a window or stride over the batch or the channels")
        return tuple(rest)

    def margins(self) -> list[list[int]] | None:
        """Explicit paddings, [before, after] for each channels-last axis."""
        if self.node["padding"] != "EXPLICIT":
            return None
        flat = self.node["explicit_paddings"]
        pairs = [flat[i : i + 2] for i in range(0, len(flat), 2)]
        return [pairs[0], *pairs[2:], pairs[1]] if self.channels_first else pairs

    def padded(self, x: Value) -> Value:
        x, margins = self.enter(x), self.margins()
        return pad_by_table(self.b, x, self.b.ints(margins)) if margins else x

    @property
    def padding(self) -> ops.Padding:
        return ops.Padding.SAME if self.node["padding"] == "SAME" else ops.Padding.VALID

    def convolution(self, kind: type[ops.Convolution]) -> ops.Convolution:
        stride, dilation = self.spatial(self.node["strides"]), self.spatial(self.node["dilations"])
        return kind(padding=self.padding, stride=stride, dilation=dilation)

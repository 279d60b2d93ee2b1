"""Channels first or last, and the attributes that windows share."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, ShapeError, Value, is_static
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose
from compiler_core.ops.rules import require_rank


class Layout:
    """Takes a node's tensors and per-axis attributes to channels-last, and its result back."""

    def __init__(self, b: Builder, node: TfNode) -> None:
        self.b, self.node = b, node
        data_format = node.get("data_format", "NHWC")
        if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
            raise Unsupported(f"the layout {data_format!r}")
        self.channels_first = data_format.startswith("NC")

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
        margins = self.margins()
        return self.b(ops.Pad(), self.enter(x), self.b.ints(margins)) if margins else self.enter(x)

    @property
    def padding(self) -> ops.Padding:
        return ops.Padding.SAME if self.node["padding"] == "SAME" else ops.Padding.VALID

    def convolution(self, kind: type[ops.Convolution]) -> ops.Convolution:
        stride, dilation = self.spatial(self.node["strides"]), self.spatial(self.node["dilations"])
        return kind(padding=self.padding, stride=stride, dilation=dilation)

    def along_channels(self, vector: Value, x: Value) -> Value:
        """A per-channel vector, shaped to broadcast against x."""
        require_rank(vector, 1, "per-channel input")
        channels = x.shape[1 if self.channels_first else -1]
        if (length := vector.shape[0]) != channels and is_static((length, channels)):
            raise ShapeError(f"the bias has {length} elements, but the depth is {channels}")
        if not self.channels_first or x.rank == 2:
            return vector
        return self.b(ops.Reshape(), vector, self.b.ints([-1] + [1] * (x.rank - 2)))

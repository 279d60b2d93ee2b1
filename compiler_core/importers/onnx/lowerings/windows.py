"""How a convolution's or a pool's window slides along each spatial axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler_core import ops
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Dim, ShapeError, Value
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.ops import compose


@dataclass(frozen=True)
class Slide:
    """One axis. The default is an axis of size 1 that was added to make an image."""

    size: Dim = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    # Pads as TFLite's SAME does, by amounts that depend on an open size.
    adapts: bool = False

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    def evenly_padded(self, odd_one_last: bool = True) -> "Slide":
        """Padded so that there are size / stride windows, rounded up."""
        rest = 0 if self.stride == 1 else fixed(self.size, "SAME_LOWER on an input") % self.stride
        total = max(self.reach - (rest or self.stride), 0)
        before = total // 2 if odd_one_last else total - total // 2
        return replace(self, before=before, after=total - before)

    @property
    def is_same(self) -> bool:
        """Whether TFLite's SAME gives these very windows."""
        if self.adapts or (self.reach, self.before, self.after) == (1, 0, 0):
            return True
        if self.stride > 1 and not isinstance(self.size, int):
            return False
        same = self.evenly_padded()
        return (same.before, same.count) == (self.before, self.count)


def slides_of(node: OnnxNode, x: Value, window: Sequence[int]) -> list[Slide]:
    """The node's strides, dilations and explicit pads. x is channels-first."""
    count = x.rank - 2
    pads = node.get("pads") or [0] * 2 * count
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    columns = window, strides, dilations, pads[:count], pads[count:]
    if count < 1 or any(len(column) != count for column in columns):
        raise ShapeError(f"its kernel, strides, dilations and pads do not suit {x.type}")
    if min(*window, *strides, *dilations) < 1 or min(pads) < 0:
        raise ShapeError("its kernel, strides and dilations must be positive, and no pad negative")
    return [Slide(*axis) for axis in zip(x.shape[2:], *columns, strict=True)]


def with_auto_pad(node: OnnxNode, slides: list[Slide]) -> list[Slide]:
    mode = node["auto_pad"] or "NOTSET"
    if mode == "NOTSET":
        return slides
    if mode == "VALID":
        return [replace(slide, before=0, after=0) for slide in slides]
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"auto_pad {mode!r}")
    return [
        replace(slide, adapts=True)
        if mode == "SAME_UPPER" and slide.stride > 1 and not isinstance(slide.size, int)
        else slide.evenly_padded(odd_one_last=mode == "SAME_UPPER")
        for slide in slides
    ]


def to_image(build: Builder, x: Value, slides: list[Slide]) -> tuple[Value, list[Slide]]:
    """Channels last, and a signal as an image of one row."""
    x = compose.to_channels_last(build, x)
    return (build(ops.ExpandDims(1), x), [Slide(), *slides]) if len(slides) == 1 else (x, slides)


def from_image(build: Builder, image: Value, rank: int) -> Value:
    if image.rank > rank:
        image = build(ops.Squeeze((1,)), image)
    return compose.to_channels_first(build, image)


def bordered(build: Builder, image: Value, slides: list[Slide], fill: Value | None = None) -> Value:
    if any(slide.adapts for slide in slides):
        raise Unsupported("these attributes on an input of open size (pin it with `input_shapes`)")
    return padded(build, image, {a: (s.before, s.after) for a, s in enumerate(slides, 1)}, fill)


def own_padding(slides: list[Slide]) -> ops.Padding | None:
    """The kernel's padding mode that gives these windows, if one does."""
    if not any(slide.before or slide.after or slide.adapts for slide in slides):
        return ops.Padding.VALID
    return ops.Padding.SAME if all(slide.is_same for slide in slides) else None

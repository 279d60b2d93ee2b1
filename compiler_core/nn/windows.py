"""How a convolution's or a pool's window slides along each spatial axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler_core import ops
from compiler_core.ir import Builder, Dim, ShapeError, Value
from compiler_core.nn.padding import padded
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.ops import compose


@dataclass(frozen=True)
class Window:
    """Along one axis. The default suits an axis of size 1 that was added to make an image."""

    input_size: Dim = 1
    length: int = 1
    stride: int = 1
    dilation: int = 1
    # The padding.
    before: int = 0
    after: int = 0
    # Pads as TFLite's SAME does, by amounts that depend on an open size.
    pads_at_run_time: bool = False

    @property
    def reach(self) -> int:
        """The length with the gaps of the dilation."""
        return (self.length - 1) * self.dilation + 1

    @property
    def output_size(self) -> Dim:
        return (self.input_size + self.before + self.after - self.reach) // self.stride + 1

    def same_padded(self, odd_one_last: bool = True) -> "Window":
        """Padded so that the output's size is the input's over the stride, rounded up."""
        if self.stride == 1:
            last_step = 1
        elif odd_one_last and not isinstance(self.input_size, int):
            return replace(self, pads_at_run_time=True)
        else:
            size = fixed(self.input_size, "SAME_LOWER on an input")
            last_step = size % self.stride or self.stride
        total = max(self.reach - last_step, 0)
        before = total // 2 if odd_one_last else total - total // 2
        return replace(self, before=before, after=total - before)

    @property
    def is_same(self) -> bool:
        """Whether TFLite's SAME gives these very windows."""
        if self.pads_at_run_time or (self.reach, self.before, self.after) == (1, 0, 0):
            return True
        if self.stride > 1 and not isinstance(self.input_size, int):
            return False
        same = self.same_padded()
        return (same.before, same.output_size) == (self.before, self.output_size)


def windows_over(
    x: Value,
    kernel: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    before: Sequence[int] | None = None,
    after: Sequence[int] | None = None,
) -> list[Window]:
    """One for each spatial axis of the channels-first x. `before` and `after` are the padding."""
    count = x.rank - 2
    lengths = [fixed(dim, "a kernel") for dim in kernel]
    strides, dilations = strides or [1] * count, dilations or [1] * count
    before, after = before or [0] * count, after or [0] * count
    columns = lengths, strides, dilations, before, after
    if count < 1 or any(len(column) != count for column in columns):
        raise ShapeError(f"its kernel, strides, dilations and pads do not suit {x.type}")
    if min(*lengths, *strides, *dilations) < 1 or min(*before, *after) < 0:
        raise ShapeError("its kernel, strides and dilations must be positive, and no pad negative")
    return [Window(*axis) for axis in zip(x.shape[2:], *columns, strict=True)]


def to_image(build: Builder, x: Value, windows: Sequence[Window]) -> tuple[Value, list[Window]]:
    """Channels last, and a signal as an image of one row."""
    x = compose.to_channels_last(build, x)
    if len(windows) == 1:
        return build(ops.ExpandDims(1), x), [Window(), *windows]
    return x, list(windows)


def from_image(build: Builder, image: Value, rank: int) -> Value:
    if image.rank > rank:
        image = build(ops.Squeeze((1,)), image)
    return compose.to_channels_first(build, image)


def with_padding(
    build: Builder, image: Value, windows: Sequence[Window], fill: Value | None = None
) -> Value:
    """The channels-last image with the windows' padding written out."""
    if any(window.pads_at_run_time for window in windows):
        raise Unsupported("these attributes on an input of open size (pin it with `input_shapes`)")
    margins = {axis: (window.before, window.after) for axis, window in enumerate(windows, 1)}
    return padded(build, image, margins, fill)


def kernel_padding(windows: Sequence[Window]) -> ops.Padding | None:
    """The padding mode of TFLite's kernels that gives these windows, if one does."""
    if not any(window.before or window.after or window.pads_at_run_time for window in windows):
        return ops.Padding.VALID
    return ops.Padding.SAME if all(window.is_same for window in windows) else None


def taps(build: Builder, x: Value, axis: int, window: Window) -> list[Value]:
    """For each place in the window, the elements that it meets along one axis, without padding."""
    found = []
    for start in range(0, window.reach, window.dilation):
        left_at_end = window.reach - 1 - start
        cut = slice(start, -left_at_end or None, window.stride)
        found.append(compose.slice_axes(build, x, {axis: cut}))
    return found

"""`Value.source` for a tensor that is a source's tensor rearranged, or a part of it.

Once transposes have been moved away, a channels-first source has no tensor that equals one of
ours, and verification could compare nothing but the outputs.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler_core.ir.graph import Value
from compiler_core.ir.types import Array

_MARK = "\0view="


@dataclass(frozen=True)
class View:
    # The source's own name for the tensor.
    key: str
    # The transpose that makes its tensor ours, and then what we keep of the last axis.
    axes: Sequence[int] = ()
    channels: Sequence[int] = ()

    @staticmethod
    def parse(source: str) -> "View":
        key, mark, steps = source.rpartition(_MARK)
        return View(key, *json.loads(steps)) if mark else View(source)

    def __str__(self) -> str:
        steps = [self.axes, self.channels]
        return f"{self.key}{_MARK}{json.dumps(steps)}" if any(steps) else self.key

    def read(self, theirs: Array) -> Array:
        moved = theirs.transpose(self.axes) if self.axes else theirs
        return moved[..., self.channels] if self.channels else moved

    def write(self, ours: Array, theirs: Array | None) -> Array:
        """The inverse of `read`. `theirs` gives the channels that we lack, if there are any."""
        if theirs is not None:
            whole = np.array(replace(self, channels=()).read(theirs), ours.dtype)
            whole[..., self.channels] = ours
            ours = whole
        return np.ascontiguousarray(ours.transpose(np.argsort(self.axes))) if self.axes else ours


def trace_through_transpose(result: Value) -> None:
    """If `result` is a transpose and the source has it, note that the source has its input too."""
    perm = getattr(result.op, "perm", None)
    if perm is None or result.source is None or result.producer is None:
        return
    (inner,), view = result.producer.inputs, View.parse(result.source)
    if inner.source is None and inner.producer is not None and not view.channels:
        axes = [(view.axes or range(len(perm)))[perm.index(axis)] for axis in range(len(perm))]
        inner.source = str(View(view.key, () if axes == sorted(axes) else axes))


def trace_channels(part: Value, whole: Value, channels: Sequence[int]) -> None:
    """Note that `part` is these positions on the last axis of `whole`."""
    if whole.source is not None:
        view = View.parse(whole.source)
        kept = [view.channels[at] for at in channels] if view.channels else list(channels)
        part.source = str(replace(view, channels=kept))

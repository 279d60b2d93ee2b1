"""The tensor of a reference that one of ours equals."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compiler_core.ir.types import Array


@dataclass(frozen=True)
class SourceTensor:
    """The reference is the source model or, for the quantizer and NNAPI, the verified module."""

    # The reference's own name for the tensor.
    key: str
    # The transpose that makes its tensor ours, and then what we keep of the last axis.
    axes: tuple[int, ...] = ()
    channels: tuple[int, ...] = ()

    @cached_property
    def tap(self) -> str:
        """The name under which an artifact's runner reads our tensor."""
        is_rearranged = self.axes or self.channels
        return f"{self.key}\0{self.axes}{self.channels}" if is_rearranged else self.key

    def read(self, theirs: Array) -> Array:
        moved = theirs.transpose(self.axes) if self.axes else theirs
        return moved[..., list(self.channels)] if self.channels else moved

    def write(self, ours: Array, theirs: Array | None) -> Array:
        """The inverse of `read`. `theirs` gives the channels that we lack, if there are any."""
        if theirs is not None:
            whole = np.array(replace(self, channels=()).read(theirs), ours.dtype)
            whole[..., list(self.channels)] = ours
            ours = whole
        return np.ascontiguousarray(ours.transpose(np.argsort(self.axes))) if self.axes else ours

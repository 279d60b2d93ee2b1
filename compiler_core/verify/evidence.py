"""Whether agreement means anything: two models that both give zeros agree, too."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from compiler_core.ir import Array, Value
from compiler_core.verify.cases import Tensor, read
from compiler_core.verify.probes import Probes
from compiler_core.verify.running import Run

_SAMPLED = 2**16
# A tensor may consist mostly of masked positions.
_MASK_SIZE = 1e3


@dataclass
class _Trace:
    """What one tensor of the source did over the cases."""

    extremes: set[Any] = field(default_factory=set)
    # The most that an element differed between runs of one shape; None if no two had one.
    response: float | None = None
    # The median magnitude in the first run.
    usual_size: float | None = None
    firsts: dict[tuple[int, ...], Array] = field(default_factory=dict)

    def add(self, array: Array) -> None:
        # An odd step walks through all channels.
        sample = np.array(array.ravel()[:: array.size // _SAMPLED | 1])
        if array.dtype.kind not in "biuf":
            sample = (
                np.abs(sample)
                if array.dtype.kind == "c"
                else np.array([hash(x) for x in sample.tolist()])
            )
        sample = sample.astype(np.float64)
        if (numbers := sample[np.isfinite(sample)]).size:
            self.extremes |= {numbers.min(), numbers.max()}
            if self.usual_size is None:
                self.usual_size = float(np.median(np.abs(numbers[:1024])))
        if (first := self.firsts.setdefault(array.shape, sample)) is not sample:
            with np.errstate(all="ignore"):
                moves = np.abs(sample - first)
            if (moves := moves[np.isfinite(moves)]).size:
                self.response = max(self.response or 0, float(moves.max()))
            np.copyto(first, sample, where=~np.isfinite(first))

    @property
    def is_blank(self) -> bool:
        """Empty, not numbers, or zero throughout."""
        return not any(self.extremes)

    @property
    def responds(self) -> bool:
        # With no two runs to compare, a number other than zero is at least no accident.
        return not self.is_blank if self.response is None else self.response > 0


class Evidence:
    def __init__(self, probes: Probes, inner: Sequence[Tensor], outputs: dict[str, Value]) -> None:
        self._probes, self.runs_seen = probes, 0
        self._varying = [name for name, value in outputs.items() if value in probes.varying]
        tensors: list[Tensor] = [*inner, *outputs]
        self._traces = {tensor: _Trace() for tensor in tensors}

    def add(self, runs: Sequence[Run]) -> None:
        self.runs_seen += len(runs)
        for run in runs:
            for tensor, trace in self._traces.items():
                trace.add(read(run, tensor))

    @property
    def responses(self) -> dict[str, float]:
        found = ((name, self._traces[name].response) for name in self._varying)
        return {name: response for name, response in found if response is not None}

    @property
    def usual_sizes(self) -> dict[str, float]:
        sizes = {name: self._traces[name].usual_size or 0.0 for name in self._varying}
        return {name: size for name, size in sizes.items() if size < _MASK_SIZE}

    @property
    def still_outputs(self) -> list[str]:
        return [name for name in self._varying if not self._traces[name].responds]

    @property
    def unproven_outputs(self) -> list[str]:
        """Those that ignored the inputs, with nothing before them to speak in their place."""
        layers = [self._traces[value] for value in self._probes.checkpoints]
        # A signal may fade on its way, as long as every layer still had numbers to work on.
        is_alive = any(t.responds for t in layers) and not any(t.is_blank for t in layers)
        return [
            name
            for name in self.still_outputs
            if not any(self._traces[value].responds for value in self._probes.before_outputs[name])
            and not (is_alive and not self._traces[name].is_blank)
        ]

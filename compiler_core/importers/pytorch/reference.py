"""The reference that verification compares with: the program, run by PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from compiler_core.errors import excerpt
from compiler_core.importers.pytorch.archive import Archive
from compiler_core.importers.pytorch.interpreter import SKIPPED, Schedule, Session
from compiler_core.ir import Array
from compiler_core.verify.running import CannotRun, Kernels, Run, Tensors


@dataclass(frozen=True)
class Wanted:
    """An output of the artifact."""

    # A position among the graph's outputs, or the name of a tensor.
    source: int | str
    # For floats, which the artifact may give in another precision than it computes them in.
    float_type: np.dtype[Any] | None = None


@dataclass(frozen=True)
class Example:
    inputs: Tensors
    # What the live module gave for them, if there was one.
    outputs: Tensors

    def is_call(self, inputs: Tensors) -> bool:
        return all(np.array_equal(x, inputs.get(name, ())) for name, x in self.inputs.items())


@dataclass
class PyTorchRunner:
    """A `Runner`."""

    archive: Archive
    outputs: Mapping[str, Wanted]
    # Raises CannotRun for inputs whose sizes the program was not exported for.
    check_sizes: Callable[[Tensors], None] = lambda inputs: None
    # Whether float16 and bfloat16 are computed in float32, and equal elements keep their order.
    like_artifact: bool = True
    # On its inputs, the module's own results stand for the program's.
    example: Example | None = None

    name = f"torch {torch.__version__}"
    follows_kernels = False

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        for inputs in calls:
            self.check_sizes(inputs)
        inner = [each.source for each in self.outputs.values() if isinstance(each.source, str)]
        session = Session(self.archive, self.like_artifact, {*taps, *inner}, overrides or {})
        try:
            with torch.no_grad():
                runs = [self._call(session, inputs, taps) for inputs in calls]
        except MemoryError:
            raise
        except Exception as error:  # PyTorch has no base class for its errors.
            raise CannotRun(excerpt(error)) from error
        if self.example and not overrides and self.example.is_call(calls[0]):
            recorded = self.example.outputs
            runs[0].outputs = {name: recorded.get(name, y) for name, y in runs[0].outputs.items()}
        return runs

    def _call(self, session: Session, inputs: Tensors, taps: Sequence[str]) -> Run:
        results, outputs = session.call(self._schedule, inputs), {}
        for name, wanted in self.outputs.items():
            at = wanted.source
            result = results[at] if isinstance(at, int) else session.seen[at]
            outputs[name] = _to_array(result, wanted.float_type)
        return Run(outputs, {name: _to_array(session.seen[name], np.float32) for name in taps})

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self.archive.program["graph_module"]["graph"])


def _to_array(result: Any, float_type: Any) -> Array:
    if result is SKIPPED:
        raise ValueError("a result needs an operator that may not run")
    tensor = torch.as_tensor(result)
    array = (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
    with np.errstate(over="ignore"):
        # A copy: the next call may write to the same tensor.
        return np.array(array, float_type if array.dtype.kind == "f" else None, order="C")

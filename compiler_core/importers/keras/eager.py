"""The reference for a Keras model is the model itself, called as its users call it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from compiler_core.errors import excerpt
from compiler_core.ir import Array
from compiler_core.verify.running import CannotRun, Kernels, Run, Runner, Tensors

# Eager calls are slow. Once a job has called this many layers, the trace
# answers for the sizes at which it has agreed with Keras.
_LAYER_CALLS = 100
# As a share of an output's peak. The two mostly run the same kernels.
_ROUNDING = 1e-4


class EagerRunner:
    """A `Runner`. The trace, which the importer reads too, supplies the inner tensors."""

    follows_kernels = False

    def __init__(
        self, model: Any, call: Callable[[Tensors], Mapping[str, Any]], traced: Runner
    ) -> None:
        self.name = traced.name
        self._call, self._traced = call, traced
        self._layer_count, self._layer_calls = len(list(model._flatten_layers())), 0
        self._agreed: set[tuple[tuple[int, ...], ...]] = set()
        self._has_differed = False
        self._first_state = [(state, state.numpy()) for state in _states_of(model)]

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        runs = self._traced.run(signature, calls, kernels, taps, overrides)
        # Layers treat every batch size alike.
        sizes = {tuple(array.shape[1:] for array in call.values()) for call in calls}
        is_settled = sizes <= self._agreed and self._layer_calls >= _LAYER_CALLS
        if overrides and self._has_differed:
            raise CannotRun("Keras cannot be given inner tensors, and its trace differs from it")
        if overrides or (is_settled and not self._has_differed):
            return runs
        try:
            results = self._run_eagerly(calls)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError from error
        except tf.errors.OpError:
            return runs  # A form that TensorFlow's CPU kernels lack: see `cpu_kernels`.
        except ValueError as error:
            raise CannotRun(excerpt(error)) from error
        for run, outputs in zip(runs, results, strict=True):
            if not all(_agree(outputs[name], run.outputs[name]) for name in run.outputs):
                self._has_differed = True
            run.outputs = {name: outputs[name] for name in run.outputs}
        self._agreed |= sizes
        return runs

    def _run_eagerly(self, calls: Sequence[Tensors]) -> list[Tensors]:
        for state, value in self._first_state:
            state.assign(value)
        self._layer_calls += self._layer_count * len(calls)
        return [{name: np.asarray(y) for name, y in self._call(call).items()} for call in calls]


def _states_of(model: Any) -> list[Any]:
    stateful = (layer for layer in model._flatten_layers() if getattr(layer, "stateful", False))
    states = (s for layer in stateful for s in tf.nest.flatten(getattr(layer, "states", None)))
    return [state for state in states if state is not None]


def _agree(eager: Array, traced: Array) -> bool:
    if eager.shape != traced.shape or eager.dtype.kind != "f":
        return np.array_equal(eager, traced)
    peak = np.abs(eager[np.isfinite(eager)]).max(initial=0)
    return np.allclose(eager, traced, rtol=0, atol=_ROUNDING * peak, equal_nan=True)

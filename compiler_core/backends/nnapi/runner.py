"""Runs a program in the evaluator, for verification."""

from collections.abc import Mapping, Sequence

import numpy as np

from compiler_core.backends.nnapi.evaluator import Rejected, compute, validate
from compiler_core.backends.nnapi.evaluator.host import converted, run_on_host
from compiler_core.backends.nnapi.geometry import shape_of, size_of
from compiler_core.backends.nnapi.model import Operand
from compiler_core.backends.nnapi.program import Program, Subnet
from compiler_core.ir import Array, Module, TensorType, Value
from compiler_core.verify.running import CannotRun, Kernels, Run, Tensors


def types_by_source(module: Module) -> dict[str, TensorType]:
    """Of the tensors that are computed and read."""
    results = (y for node in module.nodes() for y in node.outputs)
    return {y.tap: y.type for y in results if y.tap and y.uses}


class NnapiRunner:
    """A `Runner`. Taps and overrides have the types that their tensors had before legalization."""

    name = "Graphkiln's NNAPI evaluator"
    follows_kernels = False

    def __init__(self, program: Program, prepared: Module, legalized: Module) -> None:
        self._program = program
        self._outer, self._inner = types_by_source(prepared), types_by_source(legalized)
        self._is_validated = False

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        try:
            for subnet in [] if self._is_validated else self._program.subnets:
                validate(subnet.model, self._program.api_level)
            self._is_validated = True
            return [self._call(inputs, set(taps), overrides or {}) for inputs in calls]
        except Rejected as error:
            raise CannotRun(str(error)) from error

    def _call(self, inputs: Tensors, taps: set[str], overrides: Mapping[str, Array]) -> Run:
        arrays = {value: inputs[name].ravel() for name, value in self._program.inputs.items()}
        tapped: Tensors = {}

        def intercept(tensor: Operand | Value, array: Array) -> Array:
            if (key := tensor.tap) is None or key not in self._inner or key not in self._outer:
                return array
            inner, outer = self._inner[key], self._outer[key]
            if key in taps:
                tapped[key] = _as(array, inner, outer).reshape(shape_of(inner))
            return (
                _as(overrides[key], outer, inner).reshape(array.shape)
                if key in overrides
                else array
            )

        def read(value: Value) -> Array:
            return intercept(value, arrays[value]) if value.data is None else value.data.ravel()

        for step in self._program.steps:
            given = [read(value) for value in step.reads]
            if isinstance(step, Subnet):
                results = compute(step.model, given, intercept)
                arrays.update(zip(step.writes, (y.ravel() for y in results), strict=True))
                continue
            for value in step.writes:
                arrays.setdefault(value, np.zeros(size_of(value), value.dtype.numpy))
            run_on_host(step, given, [arrays[value] for value in step.writes])
            for value in step.writes:
                read(value)
        outputs = self._program.outputs
        return Run({name: arrays[y].reshape(shape_of(y)) for name, y in outputs.items()}, tapped)


def _as(array: Array, given: TensorType, wanted: TensorType) -> Array:
    return array if given.dtype is wanted.dtype else converted(array, given, wanted)

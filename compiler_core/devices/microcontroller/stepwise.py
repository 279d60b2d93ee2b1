"""The check of a file that computes in integers.

Two runtimes round a few results differently, and later layers magnify that, so their outputs cannot
be held together closely. Each operator can: LiteRT computes it from the very inputs that it had in
TFLite Micro. A loop's body is checked likewise, as a model of its own.
"""

import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.emit import write_legalized
from compiler_core.devices.microcontroller.arena_plan import without_plan
from compiler_core.devices.microcontroller.runner import MicroRunner, TfliteMicro
from compiler_core.ir import Array, DType, Graph, Module, Node, Signature, SourceTensor, Value
from compiler_core.verify.cases import Case, Mismatch, Trial, keys
from compiler_core.verify.compare import compare
from compiler_core.verify.running import CannotRun, Kernels, Tensors

# A tensor's name, and what is wrong with it.
Fault = tuple[str, str]

# How far two kernels may differ. Those for int16 interpolate in tables of different sizes.
_STEPS = {DType.INT8: 2, DType.UINT8: 2, DType.INT16: 32}
# A branch, or an upload's own recurrent operator, cannot be taken apart, and adds up its rounding.
# It may differ by this share of its result's root mean square.
_OF_MANY_STEPS = 0.1


class StepwiseCheck:
    """`module` is a copy in which every computed tensor has a key, and `litert` runs that."""

    def __init__(self, micro: TfliteMicro, original: Module, scratch: Path) -> None:
        self._micro, self._scratch = micro, scratch
        self.module = without_plan(original.clone())
        (self._signature,) = self.module.signatures
        graph = self._signature.graph
        for value in (*graph.inputs, *(value for node in graph for value in node.inputs)):
            value.source = None
        self._nodes = graph.ordered()
        self._tensors = [y for node in self._nodes for y in node.outputs if y.dtype.in_numpy]
        for number, value in enumerate(self._tensors):
            value.source = SourceTensor(str(number))
        self._path = Path(tempfile.mkdtemp(dir=scratch), "stepwise.tflite")
        self.litert = write_legalized(self.module, self._path)
        self._probe = MicroRunner(micro, self.module, self._path, None)
        self._of_subgraph = cache(self._for_subgraph)

    def check(self, case: Case, real: MicroRunner) -> None:
        """Raises Mismatch. `real` runs the very file, whose tensors share the arena."""
        key, trial, inputs = self._signature.key, Trial(case, Kernels.BUILTIN), case.calls[0]
        try:
            seen = self._observe(inputs)
            fault = next(self._faults(inputs, seen), None)
            outputs = real.run(key, [inputs])[0].outputs
        except CannotRun as error:
            raise Mismatch(key, trial, None, str(error)) from error
        if fault:
            raise Mismatch(key, trial, *fault)
        for name, value in self._signature.output_values.items():
            if not np.array_equal(outputs[name], _read(value, seen), equal_nan=True):
                raise Mismatch(key, trial, name, "it changes when tensors share the arena")

    def _observe(self, inputs: Tensors) -> dict[Value, Array]:
        """Every tensor of one call in TFLite Micro."""
        inner = self._probe.inner_tensors(inputs, keys(self._tensors))
        given = {value: inputs[name] for name, value in self._signature.input_values.items()}
        return given | dict(zip(self._tensors, inner.values(), strict=True))

    def _faults(self, inputs: Tensors, seen: dict[Value, Array]) -> Iterator[Fault]:
        taps = keys(self._tensors)
        overrides = {tap: seen[value] for tap, value in zip(taps, self._tensors, strict=True)}
        (run,) = self.litert.run(self._signature.key, [inputs], Kernels.BUILTIN, taps, overrides)
        for node in self._nodes:
            if isinstance(node.op, ops.While) and not node.op.has_effects:
                yield from self._faults_of_loop(node, seen)
                continue
            for value in node.outputs:
                if value.tap and (fault := _fault(node, value, run.taps[value.tap], seen[value])):
                    yield value.name, fault

    def _faults_of_loop(self, loop: Node, seen: dict[Value, Array]) -> Iterator[Fault]:
        """Its results must be those of calling its body round by round."""
        condition, body = map(self._of_subgraph, loop.op.subgraphs)
        rounds = [[_read(x, seen) for x in loop.inputs]]
        while condition._call(rounds[-1])[0].all():
            rounds.append(body._call(rounds[-1]))
        *starts, final = rounds
        for values in starts[:: max(1, len(starts) // 2)]:
            inputs = dict(zip(body._signature.inputs, values, strict=True))
            yield from body._faults(inputs, body._observe(inputs))
        for value, expected in zip(loop.outputs, final, strict=True):
            if not np.array_equal(seen[value], expected, equal_nan=True):
                yield (
                    value.name,
                    "the loop gives other results than its body, called round by round",
                )

    def _for_subgraph(self, graph: Graph) -> "StepwiseCheck":
        return StepwiseCheck(self._micro, Module([Signature.of("call", graph)]), self._scratch)

    def _call(self, inputs: Sequence[Array]) -> list[Array]:
        return self._micro.run(self.module, self._path, [inputs])[0]


def _read(value: Value, seen: dict[Value, Array]) -> Array:
    return seen[value] if value.data is None else value.data


def _fault(node: Node, value: Value, expected: Array, actual: Array) -> str | None:
    scales = value.type.quantization
    if expected.shape != actual.shape or scales is None or value.dtype not in _STEPS:
        return compare(expected, actual).fault
    errors = np.abs(actual.astype(np.int32) - expected)
    if errors.max(initial=0) <= _STEPS[value.dtype]:
        return None
    signal = expected.astype(np.int32) - scales.zero_points[0]
    has_many_steps = isinstance(node.op, ops.Opaque) or node.op.subgraphs
    if has_many_steps and np.linalg.norm(errors) <= _OF_MANY_STEPS * np.linalg.norm(signal):
        return None
    return f"from the same inputs, LiteRT's {node.op.name} differs by up to {errors.max()} steps"

"""Runs files in TFLite Micro, and measures their arenas there."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.devices.microcontroller.arena_plan import ALIGNMENT, aligned, without_plan
from compiler_core.devices.microcontroller.interpreter import Interpreter
from compiler_core.ir import Array, Module
from compiler_core.ir.costs import byte_size
from compiler_core.verify.isolated import Isolated
from compiler_core.verify.running import CannotRun, Kernels, Run, Tensors

_LARGEST_ARENA = 2**31 - ALIGNMENT


@dataclass(frozen=True)
class Allocations:
    """As the interpreter recorded them."""

    # Inputs, computed tensors and the kernels' scratch, which share memory.
    head: int
    # What stays: the interpreter's tables, scales, and state.
    tail: int

    @property
    def total(self) -> int:
        return self.head + self.tail


class TfliteMicro:
    """Raises CannotRun if this machine lacks it."""

    def __init__(self) -> None:
        self._interpreter = Isolated(Interpreter)
        self.name = f"TFLite Micro {self._interpreter.call('version')}"

    def run(
        self, module: Module, path: Path, calls: Sequence[Sequence[Array]], arena: int | None = None
    ) -> list[list[Array]]:
        arena, outputs = arena or _ample_arena(module, path), len(module.graphs[0].outputs)
        results: list[list[Array]] = self._interpreter.call("run", path, arena, calls, outputs)
        return results

    def allocations(self, module: Module, path: Path) -> Allocations:
        self._interpreter.call("print_allocations", path, _ample_arena(module, path))
        sizes = dict(re.findall(r"Arena allocation (\w+) (\d+) bytes", self._interpreter.output))
        return Allocations(int(sizes["head"]), int(sizes["tail"]))

    def smallest_arena(self, path: Path, allocations: Allocations) -> int:
        """While it plans, the interpreter may need more than it keeps."""

        def loads(arena: int) -> bool:
            try:
                self._interpreter.call("print_allocations", path, arena)
            except CannotRun:
                return False
            return True

        too_small, step = aligned(allocations.total) - ALIGNMENT, ALIGNMENT
        while not loads(too_small + step):
            too_small, step = too_small + step, 4 * step
            if too_small + step > _LARGEST_ARENA:
                raise CannotRun("no arena suits it")
        enough = too_small + step
        while enough - too_small > ALIGNMENT:
            middle = aligned((too_small + enough) // 2)
            too_small, enough = (too_small, middle) if loads(middle) else (middle, enough)
        return enough


def _ample_arena(module: Module, path: Path) -> int:
    """Room for every tensor at once, and for scratch and tables. What is not used costs nothing."""
    values = [value for graph in module.graphs for value in graph.inputs]
    values += [value for node in module.nodes() for value in node.outputs]
    values += [value for node in module.nodes() for value in node.inputs if value.is_variable]
    needed = 2**20 + 8 * sum(map(byte_size, values)) + 8 * path.stat().st_size
    return min(needed, _LARGEST_ARENA)


class MicroRunner:
    """A `Runner`. Its outputs come from the very file, in an arena of the size that the report
    gives. Inner tensors are read, and overridden, in a copy."""

    follows_kernels = False

    def __init__(self, micro: TfliteMicro, module: Module, path: Path, arena: int | None) -> None:
        self.micro, self.module, self.path, self._arena = micro, module, path, arena
        self.name = micro.name
        self._probed = cache(self._probed_copy)

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels = Kernels.BUILTIN,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        (ours,), overrides = self.module.signatures, overrides or {}
        feeds = [[*self._in_order(call), *overrides.values()] for call in calls]
        probed: list[list[Array]] = [[] for _ in calls]
        if taps or overrides:
            probed = self.micro.run(*self._probed(tuple(taps), tuple(overrides)), feeds)
        real = probed if overrides else self.micro.run(self.module, self.path, feeds, self._arena)
        return [
            Run(
                {name: outputs[position] for name, position in ours.outputs.items()},
                dict(zip(taps, inner[len(ours.graph.outputs) :], strict=True)),
            )
            for outputs, inner in zip(real, probed, strict=True)
        ]

    def inner_tensors(self, inputs: Tensors, taps: Sequence[str]) -> Tensors:
        """Of one call, which only the copy makes."""
        (results,) = self.micro.run(*self._probed(tuple(taps), ()), [self._in_order(inputs)])
        return dict(zip(taps, results[len(results) - len(taps) :], strict=True))

    def _in_order(self, inputs: Tensors) -> list[Array]:
        positions = self.module.signatures[0].inputs
        return [inputs[name] for name in sorted(positions, key=positions.__getitem__)]

    def _probed_copy(self, taps: Sequence[str], overrides: Sequence[str]) -> tuple[Module, Path]:
        module = without_plan(self.module.clone())
        graph = module.graphs[0]
        tensors = (value for node in graph for value in (*node.inputs, *node.outputs))
        values = {value.tap: value for value in (*graph.inputs, *graph.outputs, *tensors)}
        for number, tap in enumerate(overrides):
            given = graph.add_input(f"override {number}", values[tap].type)
            for user, position in list(values[tap].uses):
                if user is not graph.sink:
                    user.set_input(position, given)
        for number, tap in enumerate(taps):
            graph.add_output(f"tap {number}", values[tap])
        path = Path(tempfile.mkdtemp(dir=self.path.parent), "probed.tflite")
        write_tflite(module, path)
        return module, path

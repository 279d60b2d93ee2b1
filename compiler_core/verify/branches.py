"""Branches and loop bodies: one that never ran was not verified."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node, Signature, Value
from compiler_core.verify.cases import Case, Claim, keys
from compiler_core.verify.inputs.roles import nested_nodes
from compiler_core.verify.running import CannotRun, Kernels, Run, Runner

_CONTROL_FLOW = ("IF", "WHILE", "STABLEHLO_CASE", "STABLEHLO_WHILE")
_SIDES = {True: "then", False: "else"}
_CASES_FOR_LOOPS = 4


@dataclass
class Branching:
    """An If of the signature's own graph."""

    node: Node
    # Its condition, as an input or a tensor that the source has too; None if there is none such.
    condition: Value | None
    taken: set[bool] = field(default_factory=set)
    # The shape of the condition in the source.
    shape: tuple[int, ...] = ()

    @property
    def untaken(self) -> list[bool]:
        return [side for side in _SIDES if side not in self.taken]

    def describe(self, side: bool) -> str:
        return f"the {_SIDES[side]} branch of {self.node.name!r}"


class Branches:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._input_names = {value: name for name, value in signature.input_values.items()}
        ifs = [node for node in signature.graph.ordered() if node.op.name.upper() == "IF"]
        self.branchings = [Branching(node, self._condition(node)) for node in ifs]

    @property
    def computed_conditions(self) -> list[Value]:
        conditions = (branching.condition for branching in self.branchings)
        return [value for value in conditions if value and value not in self._input_names]

    def observe(self, case: Case, runs: Sequence[Run]) -> None:
        """`runs` are the source's, with `computed_conditions` among their taps."""
        for branching in self.branchings:
            if (condition := branching.condition) is None:
                continue
            for call, run in zip(case.calls, runs, strict=True):
                name = self._input_names.get(condition)
                flag = call[name] if name else (run.taps | case.forced)[str(condition.tap)]
                branching.taken.add(bool(flag.all()))
                branching.shape = flag.shape

    def forcing(self, branching: Branching, side: bool, cases: Sequence[Case]) -> Iterator[Case]:
        """These cases, with the source and the artifact both made to take that side."""
        if (condition := branching.condition) is None:
            return
        flag = np.full(branching.shape, side, condition.dtype.numpy)
        for case in cases:
            label = f"{case.label}; {branching.describe(side)}"
            forced = replace(case, label=label, is_generated=True, claim=Claim.MAY_BE_REFUSED)
            if name := self._input_names.get(condition):
                yield replace(forced, calls=[call | {name: flag} for call in case.calls])
            else:
                yield replace(forced, forced={str(condition.tap): flag})

    def forces_several(self, case: Case) -> bool:
        """A pass may have merged equal conditions, of which the source is forced on only one."""
        forced = [value for value in self.computed_conditions if value.tap in case.forced]
        return any(len(value.users) > 1 for value in forced)

    def untaken(self, artifact: Runner, cases: Sequence[Case]) -> list[str]:
        notes = []
        for branching in self.branchings:
            if branching.condition is None:
                notes.append(f"{branching.node}: not observed")
            else:
                sides = (_SIDES[side] for side in branching.untaken)
                notes += [f"{branching.node}: the {side} branch never ran" for side in sides]
        graph = self._signature.graph
        for node in nested_nodes(graph):
            kind = node.op.name.upper()
            if kind in _CONTROL_FLOW and node not in graph:
                notes.append(f"{node}: not observed, as it is inside another graph")
            elif kind == "WHILE" and not self._loop_has_run(node, artifact, cases):
                notes.append(f"{node}: the body never changed a value")
            elif kind in _CONTROL_FLOW[2:]:
                notes.append(f"{node}: not observed")
        return notes

    def _condition(self, node: Node) -> Value | None:
        value = node.inputs[0]
        while value.source is None and isinstance(value.op, ops.Reshaping | ops.Identity):
            assert value.producer
            value = value.producer.inputs[0]
        return value if value in self._input_names or (value.source and value.producer) else None

    def _loop_has_run(self, loop: Node, artifact: Runner, cases: Sequence[Case]) -> bool:
        pairs = [
            pair
            for pair in zip(loop.inputs, loop.outputs, strict=True)
            if all(value.source and value.dtype.in_numpy for value in pair)
        ]
        taps = keys([value for pair in pairs for value in pair])
        for case in cases[:_CASES_FOR_LOOPS]:
            try:
                runs = artifact.run(self._signature.key, case.calls, Kernels.BUILTIN, taps)
            except CannotRun:
                continue
            if not pairs or any(
                not np.array_equal(run.taps[str(before.tap)], run.taps[str(after.tap)])
                for run in runs
                for before, after in pairs
            ):
                return True
        return False

"""What both kinds of cases, generated and sampled, are planned with."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from compiler_core.ir import DType, Module, Node, Signature
from compiler_core.verify.cases import Case
from compiler_core.verify.inputs.fitting import Shapes
from compiler_core.verify.inputs.maker import InputMaker

# What the cases past the first may cost together, in multiply-accumulates: one light model's run
# is far cheaper than loading it, so it gets many.
_FURTHER_EFFORT = 1_000_000_000
# A case costs at least this, which bounds their number.
_CASE_EFFORT = 25_000_000
_STATEFUL_CALLS = 3
# One case goes on until ring buffers have wrapped and counters have passed their limits.
_LONG_RUN_CALLS, _LONG_RUN_EFFORT = range(12, 131), 2_000_000_000


@dataclass
class Plan:
    module: Module
    signature: Signature
    # The signature before any pass.
    imported: Signature
    # Runs the source on a case, and says whether it took it.
    source_takes: Callable[[Case], bool]
    lacks_evidence: Callable[[], bool]
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self.maker = InputMaker(self.signature, self.imported)
        self.calls = _STATEFUL_CALLS if has_state(self.module) else 1
        self._effort_left = _FURTHER_EFFORT

    def first_taken(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            if self.source_takes(case):
                yield case
                return

    def affords(self, shapes: Shapes) -> bool:
        """Whether a further case of these shapes is worth its effort, which is then spent."""
        effort = max(self.calls * self.maker.sizer.fit(shapes).effort, _CASE_EFFORT)
        if effort > self._effort_left:
            return False
        self._effort_left -= effort
        return True

    def long_run_calls(self, shapes: Shapes) -> int:
        affordable = _LONG_RUN_EFFORT // max(self.maker.sizer.fit(shapes).effort, 1)
        return min(max(affordable, _LONG_RUN_CALLS[0]), _LONG_RUN_CALLS[-1])


def has_state(module: Module) -> bool:
    return any(map(_keeps_state, module.nodes()))


def _keeps_state(node: Node) -> bool:
    return any(value.is_variable or value.dtype is DType.RESOURCE for value in node.inputs)


def shapes_of(case: Case) -> Shapes:
    return {name: array.shape for name, array in case.calls[0].items()}

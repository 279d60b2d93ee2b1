from collections.abc import Callable, Sequence
from typing import TypeVar

from compiler_core.importers.onnx.outcomes import Tensor

Lowering = Callable[..., Tensor | Sequence[Tensor | None]]
_Function = TypeVar("_Function", bound=Lowering)

# It is also the list of operators that may run.
LOWERINGS: dict[str, Lowering] = {}


def lowers(*operators: str) -> Callable[[_Function], _Function]:
    def register(lowering: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register

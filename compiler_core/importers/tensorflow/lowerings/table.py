from collections.abc import Callable, Sequence
from typing import TypeVar

from compiler_core.importers.registry import Registry
from compiler_core.importers.tensorflow.items import Item

_Function = TypeVar("_Function", bound=Callable[..., Sequence[Item]])

LOWERINGS = Registry()
lowers = LOWERINGS.lowers

# These take the place of the usual lowering when an input is complex.
ON_COMPLEX = Registry()
lowers_complex = ON_COMPLEX.lowers

# For operators that take or give lists and variables, and not tensors alone.
ON_ITEMS: dict[str, Callable[..., Sequence[Item]]] = {}


def lowers_items(*operators: str) -> Callable[[_Function], _Function]:
    def register(lowering: _Function) -> _Function:
        ON_ITEMS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register

"""A table of lowerings by source operator. It is also the list of operators that may run."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from compiler_core.ir import Array, ShapeError, Value
from compiler_core.nn.refusal import Unsupported

# Called as lowering(builder, source_node, *input_values).
Lowering = Callable[..., Value | Sequence[Value]]
Function = TypeVar("Function", bound=Lowering)


class Registry(dict[str, Lowering]):
    def lowers(self, *operators: str) -> Callable[[Function], Function]:
        def register(lowering: Function) -> Function:
            self.update(dict.fromkeys(operators, lowering))
            return lowering

        return register


def known(value: Value, what: str) -> Array:
    """The elements of an input that TFLite needs at compile time."""
    if value.known is None:
        raise Unsupported(f"{what} computed at run time")
    return value.known


def known_ints(value: Value, what: str) -> tuple[int, ...]:
    return tuple(int(item) for item in known(value, what).flat)


def known_int(value: Value, what: str) -> int:
    items = known_ints(value, what)
    if len(items) != 1:
        raise ShapeError(f"{what} must be one number, but is {value.type}")
    return items[0]

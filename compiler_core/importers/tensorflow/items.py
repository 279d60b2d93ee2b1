"""What a TensorFlow tensor can stand for while its graph is lowered."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from compiler_core import ops
from compiler_core.importers.tensorflow.tensor_lists import TensorList
from compiler_core.ir import Builder, TensorType, Value, unknown
from compiler_core.nn.refusal import Unsupported


@dataclass(frozen=True, eq=False)
class Variable:
    """One that the model writes. Any other variable is a constant."""

    name: str
    type: TensorType

    def read(self, b: Builder) -> Value:
        # An open size may be another on each reading.
        shape = (dim if isinstance(dim, int) else unknown() for dim in self.type.shape)
        return b(ops.ReadVariable(self.type.with_shape(shape)), b(ops.VarHandle(self.name)))

    def write(self, b: Builder, x: Value) -> None:
        b.node(ops.AssignVariable(), [b(ops.VarHandle(self.name)), x])


# None is for what carries no data: a TensorArray's handle, or a loop value that nothing needs.
Item: TypeAlias = Value | TensorList | Variable | None


def tensors_in(item: Item) -> list[Value]:
    if item is None or isinstance(item, Variable):
        return []
    return [item] if isinstance(item, Value) else item.tensors()


def with_tensors(item: Item, tensors: Iterable[Value]) -> Item:
    """An item of the same form, made of other tensors."""
    if item is None or isinstance(item, Variable):
        return item
    made = list(tensors)
    return made[0] if isinstance(item, Value) else item.with_tensors(iter(made))


def tensor_of(b: Builder, item: Item) -> Value:
    if isinstance(item, Variable):
        return item.read(b)
    if not isinstance(item, Value):
        raise Unsupported("a list or a handle in place of a tensor")
    return item

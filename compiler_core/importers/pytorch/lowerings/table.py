"""The lowerings by operator, and how a call's arguments reach one.

A lowering serves an operator's overloads and its in-place form. After the builder and the node, it
names the schema's parameters that it handles, with `x` for `self` or `input`. A call that sets any
other is left to PyTorch's decomposition.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.importers.pytorch.schemas import Schema
from compiler_core.ir import Builder
from compiler_core.nn.refusal import Unsupported

_Function = TypeVar("_Function", bound=Callable[..., Any])

# They say where and how a tensor is stored, or matter to gradients only. The result's type is
# taken from the program.
_NO_MATTER = {
    "copy", "cudnn_enable", "cudnn_enabled", "device", "dtype", "implicit", "layout",
    "memory_format", "momentum", "non_blocking", "out_dtype", "pin_memory", "requires_grad",
    "scale_grad_by_freq", "sparse", "sparse_grad",
}  # fmt: skip


class Lowering:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = list(inspect.signature(function).parameters.values())[2:]
        self._names = {parameter.name for parameter in parameters}
        self._required = {each.name for each in parameters if each.default is each.empty}

    def __call__(
        self, build: Builder, node: TorchNode, schema: Schema, arguments: dict[str, Any]
    ) -> Any:
        bound = {}
        for name, given in (schema.defaults | arguments).items():
            own = "x" if name == schema.parameters[0] and name in ("self", "input", "a") else name
            is_default = name in schema.defaults and given == schema.defaults[name]
            if name not in schema.parameters:
                raise TypeError(f"it has no argument {name!r}")
            if own in self._names:
                bound[own] = given
            elif not (is_default or name in _NO_MATTER or name in schema.written):
                raise Unsupported(f"the argument {name!r}")
        if not self._required <= bound.keys():
            raise Unsupported("these arguments")
        return self.function(build, node, **bound)


# By "name", or by "name:overload" for one overload alone.
LOWERINGS: dict[str, Lowering] = {}
# Control flow and arithmetic on sizes, which take their arguments by position.
WITHOUT_SCHEMA: dict[str, Callable[..., Any]] = {}


def lowers(*operators: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function)))
        return function

    return register


def lowers_by_position(*operators: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        WITHOUT_SCHEMA.update(dict.fromkeys(operators, function))
        return function

    return register

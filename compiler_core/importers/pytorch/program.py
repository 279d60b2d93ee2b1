"""An exported program, as the importer sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from compiler_core.ir import DType

_NARROW_FLOATS = (torch.float16, torch.bfloat16)
# For a size that depends on the inputs' values.
_ANY_SIZE = 2


@dataclass(frozen=True)
class Ref:
    """An argument that an input or an earlier call supplies: a tensor, or a size."""

    name: str


@dataclass(frozen=True)
class Foreign:
    """An argument that we never read, such as a Python object or another operator."""

    kind: str


@dataclass(frozen=True)
class OpenSize:
    expression: str
    # What it was for the example inputs. None if it depends on their values.
    example: int | None


@dataclass(frozen=True)
class Meta:
    """What the program states of a tensor."""

    dtype: torch.dtype
    sizes: tuple[int | OpenSize, ...]
    strides: tuple[int | OpenSize, ...]
    offset: int | OpenSize = 0

    @property
    def is_narrow_float(self) -> bool:
        return self.dtype in _NARROW_FLOATS


@dataclass(eq=False)
class Call:
    # Such as "aten.add.Tensor", "higher_order.cond" or "_operator.mul".
    operator: str
    # By the schema's names. Higher-order operators have none, so theirs are "0", "1", ...
    arguments: dict[str, Any]
    # Lists are flattened. None stands for a result that the operator does not give.
    results: list[str | None]
    # The module's path and the node's name, as in "layer1.0.conv1/conv2d_1".
    label: str
    # The user's own line that led to it, as in "model.py:12".
    line: str = ""

    @property
    def reads(self) -> list[str]:
        return [leaf.name for leaf in leaves(self.arguments) if isinstance(leaf, Ref)]

    @property
    def place(self) -> str:
        return f"{self.label} ({self.line})" if self.line else self.label


@dataclass(eq=False)
class Body:
    """A graph: the program's own, a branch, a loop's, or a decomposition."""

    # None stands for an input that the export has turned into a constant.
    inputs: list[str | None]
    calls: list[Call] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    metas: dict[str, Meta] = field(default_factory=dict)

    def nested_calls(self) -> Iterator[Call]:
        for call in self.calls:
            yield call
            for leaf in leaves(call.arguments):
                if isinstance(leaf, Body):
                    yield from leaf.nested_calls()


@dataclass
class Program:
    body: Body
    # The inputs that the archive holds, each with its name in the module.
    stored: dict[str, str]
    # The caller's inputs. Those without a `Meta` are plain integers.
    inputs: list[str]
    # By the names that we give them, as positions in `body.outputs`.
    outputs: dict[str, int]
    # The least and the greatest value of each symbol. The greatest may be None.
    ranges: dict[str, tuple[int, int | None]]
    # Further conditions on the inputs' sizes, as Python's text.
    guards: list[str]


def examples(sizes: Iterable[int | OpenSize]) -> list[int]:
    return [size if isinstance(size, int) else size.example or _ANY_SIZE for size in sizes]


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, dict | list | tuple):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from leaves(item)
    else:
        yield argument


def mapped(argument: Any, change: Callable[[Any], Any]) -> Any:
    """The same lists and dicts around changed leaves."""
    if isinstance(argument, dict):
        return {name: mapped(item, change) for name, item in argument.items()}
    if isinstance(argument, list | tuple):
        return [mapped(item, change) for item in argument]
    return change(argument)


def computed_as(dtype: torch.dtype) -> DType:
    """LiteRT's kernels take float32. A complex tensor is two real ones."""
    if dtype.is_floating_point or dtype.is_complex:
        return DType.FLOAT32
    return DType(type_name(dtype))


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")

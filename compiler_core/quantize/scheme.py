"""What the search needs to know of a way to quantize."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from compiler_core.ir import Module, Node


@dataclass(frozen=True, eq=False)
class Unit:
    """Tensors that are rounded, or lifted to a higher precision, together."""

    name: str
    keys: frozenset[str]
    # The nodes that compute in the higher precision when the unit is lifted.
    nodes: tuple[Node, ...]
    can_lift: bool = True


@dataclass(frozen=True)
class Placement:
    """The precision of one node, and why if it is not the one that the mode asks for."""

    precision: str
    reason: str | None = None


class Scheme(Protocol):
    # In float. Its tensors have the same keys as those of the modules that are built.
    module: Module
    # In the order of running.
    units: list[Unit]

    def build(self, lifted: Collection[Unit]) -> Module:
        """The quantized module."""
        ...

    def isolate(self, units: Collection[Unit]) -> Module:
        """The float module, with only these units rounded."""
        ...

    def place(self, lifted: Collection[Unit]) -> dict[Node, Placement]:
        """The precision that `build` gives each node of `module` that computes on floats."""
        ...


EXCLUDED = "excluded by the settings"


def lift_reasons(lifted: Collection[Unit]) -> dict[Node, str]:
    return {
        node: f"{unit.name!r} is sensitive to rounding" for unit in lifted for node in unit.nodes
    }

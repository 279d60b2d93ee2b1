"""The device, as far as a rule may ask it."""

from collections.abc import Sequence
from typing import Protocol

from compiler_core.ir import Node


class Objecting(Protocol):
    @property
    def reason(self) -> str: ...


class DeviceModel(Protocol):
    def objection(self, node: Node) -> Objecting | None: ...

    def cost(self, nodes: Sequence[Node]) -> float: ...


class _AnyDevice:
    """All that holds everywhere: fewer operators are better."""

    def objection(self, node: Node) -> None:
        return None

    def cost(self, nodes: Sequence[Node]) -> float:
        return len(nodes)


ANY_DEVICE: DeviceModel = _AnyDevice()

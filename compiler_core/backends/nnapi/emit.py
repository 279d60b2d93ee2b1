"""A prepared module to a program."""

from dataclasses import dataclass
from typing import Any

from compiler_core import ops
from compiler_core.backends.nnapi.legalize import PHASE, legalize
from compiler_core.backends.nnapi.partition import Placement, build_program, place
from compiler_core.backends.nnapi.program import Program
from compiler_core.backends.nnapi.subnet import SIGNED_LEVEL
from compiler_core.ir import DType, Module, Node
from compiler_core.ir.costs import macs
from compiler_core.reporting.passlog import PassLog

_USUAL_LEVEL = 29


@dataclass
class Lowered:
    # The legalized module that the program computes.
    module: Module
    placements: list[Placement]
    program: Program

    def figures(self) -> dict[str, Any]:
        on_host = [placement.node for placement in self.placements if placement.reason]
        total = sum(macs(placement.node) for placement in self.placements)
        return {
            "api_level": self.program.api_level,
            "subnets": len(self.program.subnets),
            "operations": sum(len(subnet.model.operations) for subnet in self.program.subnets),
            "host_operators": [{"op": node.op.name, "name": node.name} for node in on_host],
            "macs_share": 1 - sum(map(macs, on_host)) / total if total else None,
        }


def lower(prepared: Module, level: int | None, log: PassLog) -> Lowered:
    """Leaves `prepared` as it is. Raises CompileError if a node can run on neither side."""
    level = level or _level_needed(prepared)
    module = prepared.clone()
    legalize(module, level, log)
    placements = place(module.signatures[0], level)
    for placement in placements:
        node = placement.node
        if placement.reason:
            log.declined(PHASE, "place", node, f"it is left to the host: {placement.reason}")
        else:
            subnet = placement.stage // 2
            log.summary(PHASE, "place", op=node.op.name, node=node.name, subnet=subnet)
    return Lowered(module, placements, build_program(module.signatures[0], placements, level))


def _level_needed(prepared: Module) -> int:
    """29, unless 30 spares the model a costly detour or keeps more of it off the host."""
    if any(map(_wants_level_30, prepared.nodes())):
        return SIGNED_LEVEL
    on_host = _host_count(prepared, _USUAL_LEVEL)
    gains = on_host and _host_count(prepared, SIGNED_LEVEL) < on_host
    return SIGNED_LEVEL if gains else _USUAL_LEVEL


def _wants_level_30(node: Node) -> bool:
    if isinstance(node.op, ops.Resize) and (node.op.align_corners or node.op.half_pixel_centers):
        return True
    is_int8 = any(y.dtype is DType.INT8 and y.type.quantization for y in node.outputs)
    return is_int8 and not isinstance(node.op, ops.Densify)


def _host_count(prepared: Module, level: int) -> int:
    legalize(module := prepared.clone(), level, PassLog())
    return sum(placement.reason is not None for placement in place(module.signatures[0], level))

"""The GPU as a runtime: its objections steer a `gpu` job, and predict for any other."""

from compiler_core import ops
from compiler_core.decompositions import composites, pools
from compiler_core.decompositions.legalizer import Objection, Runtime
from compiler_core.devices.delegates import fallback
from compiler_core.devices.gpu import workarounds
from compiler_core.devices.gpu.miscomputations import Miscomputation, miscomputation
from compiler_core.devices.gpu.pool_floor import is_likely_to_meet_floor
from compiler_core.devices.gpu.refusals import refusal
from compiler_core.ir import Module, Node
from compiler_core.reporting.deployment import Delegation

# A longer recurrence stays a loop, on the CPU.
_MOST_STEPS = 512


class GpuAccelerator(Runtime):
    workarounds = (
        workarounds.merge_reshapes,
        workarounds.isolate_at_borders,
        workarounds.store_scalars_as_vectors,
    )
    falls_back = True

    def objection(self, node: Node) -> Objection | None:
        if isinstance(node.op, ops.Recurrent):
            steps = node.inputs[0].shape[0]
            is_short = isinstance(steps, int) and steps <= _MOST_STEPS
            return Objection(
                "it has no loops", [composites.unroll_recurrence] if is_short else None
            )
        return refusal(node) or miscomputation(node)


def predict(module: Module, is_for_cpu_only: bool = False) -> Delegation:
    """The report's entry for a file that was not made for the GPU."""
    entry, runtime = Delegation(method="predicted", fallbacks=[], miscomputed=[]), GpuAccelerator()
    for node in (node for graph in module.graphs for node in graph.ordered()):
        if (found := runtime.objection(node)) and not _is_precaution(node, found):
            is_wrong = isinstance(found, Miscomputation)
            (entry.miscomputed if is_wrong else entry.fallbacks).append(
                fallback(node, found.reason)
            )
    if entry.miscomputed:
        remedy = 'To run it on a GPU, compile it with `"device": "gpu"`.'
        entry.warning = "LiteRT's GPU accelerator is known to compute this file wrongly. " + (
            "Run it on the CPU." if is_for_cpu_only else remedy
        )
    return entry


def _is_precaution(node: Node, objection: Objection) -> bool:
    """A `gpu` job writes around a max pool that may meet its floor. Other jobs get a warning only
    if something points to that, such as a mask."""
    is_about_floor = pools.pool_by_reducing in (objection.forms or ())
    return is_about_floor and not is_likely_to_meet_floor(node)

"""Budgets that fail a job, and so the pipeline that submitted it."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, StrictInt

from compiler_core.errors import ErrorCode
from compiler_core.reporting.deployment import Deployment, GateResult, measured
from compiler_core.reporting.model import Figures
from compiler_core.reporting.section import StageFailed
from compiler_core.strict import StrictModel

Budget = Annotated[StrictInt, Field(ge=0)]


class Gates(StrictModel):
    max_bytes: Budget | None = None
    """Fails the job if `model.tflite` is larger."""

    max_peak_memory_bytes: Budget | None = None
    """Fails the job if the report's `after.peak_memory_bytes` is higher."""

    max_arena_bytes: Budget | None = None
    """For a microcontroller. Layers are computed patch by patch until the arena is no larger; if
    that cannot be done, the job fails."""

    max_fallbacks: dict[Literal["xnnpack", "gpu", "nnapi"], Budget] = {}
    """For `xnnpack`, `gpu` or `nnapi`: fails the job if that delegate refuses more operators."""


def check_gates(gates: Gates, after: Figures, deployment: Deployment) -> list[GateResult]:
    """Raises StageFailed if any is missed."""
    results = [
        GateResult(gate=name, limit=limit, actual=actual, passed=actual <= limit)
        for name, limit, actual in _measured(gates, after, deployment)
    ]
    missed = [
        f"`gates.{result.gate}` allows {result.limit:,}, and the result has {result.actual:,}."
        for result in results
        if not result.passed
    ]
    if any(result.gate == "max_arena_bytes" and not result.passed for result in results):
        missed.append(
            "That is the smallest arena that was reached. It also holds the inputs, which "
            "`quantization.io_type` or smaller `input_shapes` can shrink."
        )
    if missed:
        raise StageFailed(
            ErrorCode.GATE_FAILED,
            f"{' '.join(missed)} `report.json` has the details. Change the model or its "
            "settings, or raise the gate.",
            gates=results,
        )
    return results


def _measured(
    gates: Gates, after: Figures, deployment: Deployment
) -> Iterator[tuple[str, int, int]]:
    if gates.max_bytes is not None:
        yield "max_bytes", gates.max_bytes, after.bytes
    if gates.max_peak_memory_bytes is not None:
        yield "max_peak_memory_bytes", gates.max_peak_memory_bytes, after.peak_memory_bytes
    if gates.max_arena_bytes is not None:
        yield "max_arena_bytes", gates.max_arena_bytes, measured(deployment.memory).arena_bytes
    for name, limit in gates.max_fallbacks.items():
        yield f"max_fallbacks.{name}", limit, len(deployment.delegates[name].fallbacks)

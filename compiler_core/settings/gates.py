"""Budgets that fail a job, and so the pipeline that submitted it."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.strict import StrictModel

Budget = Annotated[StrictInt, Field(ge=0)]


class Gates(StrictModel):
    max_bytes: Budget | None = None
    """Fails the job if `model.tflite` is larger."""

    max_peak_memory_bytes: Budget | None = None
    """Fails the job if the report's `after.peak_memory_bytes` is higher."""

    max_fallbacks: dict[Literal["xnnpack", "gpu", "nnapi"], Budget] = {}
    """For `xnnpack`, `gpu` or `nnapi`: fails the job if that delegate refuses more operators."""


def check_gates(gates: Gates, report: dict[str, Any]) -> None:
    """Record every gate under the report's `gates`, and raise if any is missed."""
    report["gates"] = [
        {"gate": name, "limit": limit, "actual": actual, "passed": actual <= limit}
        for name, limit, actual in _measured(gates, report)
    ]
    missed = [
        f"`gates.{gate['gate']}` allows {gate['limit']:,}, and the result has {gate['actual']:,}."
        for gate in report["gates"]
        if not gate["passed"]
    ]
    if missed:
        raise CompileError(
            ErrorCode.GATE_FAILED,
            f"{' '.join(missed)} `report.json` has the details. Change the model or its "
            "settings, or raise the gate.",
        )


def _measured(gates: Gates, report: Mapping[str, Any]) -> Iterator[tuple[str, int, int]]:
    if gates.max_bytes is not None:
        yield "max_bytes", gates.max_bytes, report["after"]["bytes"]
    if (limit := gates.max_peak_memory_bytes) is not None:
        yield "max_peak_memory_bytes", limit, report["after"]["peak_memory_bytes"]
    for name, limit in gates.max_fallbacks.items():
        fallbacks = report["deployment"]["delegates"][name]["fallbacks"]
        yield f"max_fallbacks.{name}", limit, len(fallbacks)

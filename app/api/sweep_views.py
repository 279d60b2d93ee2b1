"""A sweep as the API and the command show it."""

from typing import Any

from compiler_core.errors import ErrorCode, listed
from graphkiln import models
from worker.db.tables import Job, Status
from worker.queue.sweeps import SERVER_FAULTS, SweepState, figures_of

# These say nothing of the file that the job would have made.
_INTERRUPTIONS = (*SERVER_FAULTS, ErrorCode.TIMEOUT, ErrorCode.OUT_OF_MEMORY)
_TOO_POOR = (ErrorCode.ACCURACY_NOT_MET, ErrorCode.GATE_FAILED)


def comparison_view(sweep: SweepState) -> models.Comparison:
    return models.Comparison.model_validate(
        {
            "status": sweep.status,
            "objective": sweep.record.objective,
            "variants": [_variant_view(job, sweep) for job in sweep.jobs],
            "best": sweep.best,
            "error": sweep.error,
        }
    )


def sweep_view(sweep: SweepState) -> models.Sweep:
    record, first = sweep.record, sweep.jobs[0]
    facts = {
        "id": record.id,
        "model": first.model,
        "samples": first.samples,
        "labels": first.labels,
        "webhook": record.webhook,
        "created_at": record.created_at,
        "finished_at": sweep.finished_at,
    }
    return models.Sweep.model_validate(dict(comparison_view(sweep)) | facts)


def _variant_view(job: Job, sweep: SweepState) -> models.Variant:
    measured = {"bytes", "top1_agreement", "snr_db", "kl_divergence"}
    return models.Variant.model_validate(
        {
            "job_id": job.id,
            "name": job.variant,
            "error": _error_among_others(job, sweep),
            "applies": not _has_unsuitable_mode(job, sweep),
            "interrupted": job.status == Status.CANCELLED or job.error_code in _INTERRUPTIONS,
            "latency_ms": sweep.ranking.latencies_ms.get(job.id),
            "same_as": sweep.ranking.same_as.get(job.id),
            "pareto": job.id in sweep.ranking.pareto_front,
            **{key: getattr(job, key) for key in ("settings", "status", "stage", "progress")},
            **figures_of(job).model_dump(include=measured),
            "cached": job.cached,
        }
    )


def _error_among_others(job: Job, sweep: SweepState) -> dict[str, str | None] | None:
    """A job that misses a floor advises other modes, which the sweep may have tried."""
    if job.error_code != ErrorCode.ACCURACY_NOT_MET:
        return job.error
    message = job.error_message or ""
    alike = (other for other in sweep.jobs if _without_mode(other) == _without_mode(job))
    failed = (_mode(other) for other in alike if other.error_code in _TOO_POOR)
    if advised := [mode for mode in failed if mode != _mode(job) and repr(mode) in message]:
        message += f" In this sweep, {listed(advised)} failed too."
    return {"code": job.error_code, "message": message}


def _mode(job: Job) -> str:
    return str(job.settings.get("quantization", {}).get("mode", "none"))


def _has_unsuitable_mode(job: Job, sweep: SweepState) -> bool:
    """Refused settings are the user's mistake, unless they succeed with another mode."""
    succeeded = [other for other in sweep.jobs if other.status == Status.SUCCEEDED]
    if job.error_code == ErrorCode.INVALID_SETTINGS:
        return any(_without_mode(other) == _without_mode(job) for other in succeeded)
    return job.error_code == ErrorCode.ALREADY_QUANTIZED and bool(succeeded)


def _without_mode(job: Job) -> dict[str, Any]:
    return job.settings | {"quantization": job.settings.get("quantization", {}) | {"mode": None}}

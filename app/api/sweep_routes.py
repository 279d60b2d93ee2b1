"""/v1/sweeps: one model under several settings, each an ordinary job."""

import logging
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from fastapi.concurrency import run_in_threadpool
from pydantic import TypeAdapter, ValidationError

from app.api.dependencies import (
    KNOWN_FILTERS,
    PRIVATE,
    CallerDependency,
    JobsDependency,
    WaitSeconds,
    WatcherDependency,
)
from app.api.problems import ApiError, documented
from app.api.submissions import FIELDS, REFUSALS, Exchange, read_submission, refuse_repeats
from app.api.sweep_views import sweep_view
from app.api.uploads import Form, form_body
from app.api.views import Cursor, Limit, next_cursor, position
from graphkiln import models
from worker.db.tables import Kind, Status, Sweep
from worker.queue.intake import SweepSubmission
from worker.queue.variants import plan_sweep

router = APIRouter(prefix="/v1/sweeps", tags=["sweeps"], responses=PRIVATE)

_FIELDS = FIELDS[Kind.COMPILE] | {
    "variants": {
        "type": "string",
        "default": "",
        "description": "A JSON list of settings, each laid over `settings`. By default, the "
        "quantization modes and objectives that those and the samples allow.",
    }
}
_SETTINGS, _VARIANTS = TypeAdapter(dict[str, Any]), TypeAdapter(list[dict[str, Any]])

logger = logging.getLogger(__name__)


@router.post("", status_code=202, responses=REFUSALS, openapi_extra=form_body(_FIELDS))
async def submit_sweep(exchange: Annotated[Exchange, Depends()]) -> models.Sweep:
    """Compile a model in several ways, and compare their size, latency and accuracy."""
    async with exchange.receiving(Sweep, Kind.COMPILE, _FIELDS) as (form, draft):
        asked = await run_in_threadpool(_submission, form, exchange.idempotency_key)
        sweep, is_new = await run_in_threadpool(
            exchange.jobs.submit_sweep, exchange.caller, asked, draft
        )
    exchange.accept(f"/v1/sweeps/{sweep.record.id}", is_new)
    return sweep_view(await exchange.watcher.until_all_final(sweep, exchange.wait_seconds))


@router.get("", dependencies=[KNOWN_FILTERS])
def list_sweeps(
    jobs: JobsDependency, caller: CallerDependency, limit: Limit = 50, cursor: Cursor = None
) -> models.SweepPage:
    """List your sweeps, newest first."""
    found = jobs.catalog.sweeps(caller.owner, limit + 1, position(cursor))
    return models.SweepPage(
        sweeps=[sweep_view(sweep) for sweep in found[:limit]],
        next_cursor=next_cursor([sweep.record for sweep in found], limit),
    )


@router.get("/{sweep_id}", responses=documented(404))
async def get_sweep(
    sweep_id: str,
    jobs: JobsDependency,
    caller: CallerDependency,
    watcher: WatcherDependency,
    wait_seconds: WaitSeconds,
) -> models.Sweep:
    """Each variant's status and figures and, once all have ended, the best."""
    sweep = await run_in_threadpool(jobs.catalog.sweep, caller.owner, sweep_id)
    return sweep_view(await watcher.until_all_final(sweep, wait_seconds))


@router.post("/{sweep_id}/cancel", responses=documented(404, 409))
def cancel_sweep(sweep_id: str, jobs: JobsDependency, caller: CallerDependency) -> models.Sweep:
    """Stop the variants that have not ended. Those that have keep their artifacts."""
    jobs.records.cancel_sweep(jobs.catalog.sweep(caller.owner, sweep_id))
    sweep = jobs.catalog.sweep(caller.owner, sweep_id)
    if sweep.status != Status.CANCELLED:
        detail = f"The sweep has already {sweep.status}. DELETE removes it."
        raise ApiError(409, "sweep_finished", detail)
    logger.info("sweep cancelled", extra={"sweep_id": sweep_id, "owner": caller.owner})
    return sweep_view(sweep)


@router.delete("/{sweep_id}", status_code=204, responses=documented(404))
def delete_sweep(sweep_id: str, jobs: JobsDependency, caller: CallerDependency) -> None:
    """Erase a sweep with all its jobs. Those that are running are stopped."""
    jobs.catalog.delete_sweep(jobs.catalog.sweep(caller.owner, sweep_id).record.id)
    logger.info("sweep deleted", extra={"sweep_id": sweep_id, "owner": caller.owner})


def _submission(form: Form, idempotency_key: str | None) -> SweepSubmission:
    common, texts = read_submission(form, idempotency_key), form.filled_texts()
    # Only with a variant's own laid over them need the shared settings be valid.
    shared = _parsed(_SETTINGS, texts.get("settings", "{}"), "settings", "an object")
    listed = _parsed(_VARIANTS, texts.get("variants", "[]"), "variants", "a list of objects")
    plan = plan_sweep(shared, listed, has_samples=common.samples is not None)
    of_a_job = replace(common, webhook=None, idempotency_key=None)
    jobs = [replace(of_a_job, settings=each.settings, variant=each.name) for each in plan.variants]
    return SweepSubmission(jobs, plan.objective, common.webhook, idempotency_key)


def _parsed(adapter: TypeAdapter[Any], text: str, field: str, shape: str) -> Any:
    try:
        content = adapter.validate_json(text)
    except ValidationError as error:
        detail = f"The field {field!r} must be {shape}, in JSON. {error.errors()[0]['msg']}."
        raise ApiError(422, "invalid_settings", detail) from None
    refuse_repeats(text, field, "invalid_settings")
    return content

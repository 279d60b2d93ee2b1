"""What the service says about itself."""

import logging

from fastapi import APIRouter
from fastapi.responses import RedirectResponse
from sqlalchemy.exc import SQLAlchemyError

from app import models
from app.api.dependencies import JobsDependency
from app.api.problems import ApiError, documented
from compiler_core.passes import PASSES

router = APIRouter(tags=["service"], responses=documented(403))

logger = logging.getLogger(__name__)


@router.get("/v1/knobs")
async def list_knobs() -> models.KnobList:
    """The optimization passes. A job's `knobs` setting turns each on or off."""
    knobs = [
        models.Knob(
            name=name,
            default=rule.default,
            summary=rule.summary,
            description=rule.doc,
            aliases=list(rule.aliases),
        )
        for name, rule in PASSES.items()
    ]
    return models.KnobList(knobs=knobs)


@router.get("/healthz")
async def health() -> models.Health:
    """The API process is up."""
    return models.Health()


@router.get("/readyz", responses=documented(503))
def readiness(jobs: JobsDependency) -> models.Health:
    """The database and the file store answer, so a job would be accepted."""
    try:
        jobs.records.newest(1)
        if jobs.files.is_reachable():
            return models.Health()
    except (SQLAlchemyError, OSError) as error:
        logger.warning("not ready: %s", error)
    raise ApiError(503, "not_ready", "The database or the file store does not answer.")


@router.get("/", include_in_schema=False)
async def index() -> RedirectResponse:
    return RedirectResponse("/docs")

"""Puts the API together."""

from typing import Any

from fastapi import FastAPI

from app.api import job_routes, service_routes
from app.api.guard import LocalOnly
from app.api.problems import install_handlers
from app.models import Problem
from compiler_core import __version__
from compiler_core.settings import Settings
from worker.jobs import Jobs

_DESCRIPTION = """\
Upload a model, poll the job, and download a TFLite file that was verified against the source.

    curl -F model=@model.keras -F 'settings={"knobs": {"fuse_relu": false}}' localhost:8000/v1/jobs
"""
_EXAMPLE_SETTINGS = [{}, {"input_shapes": {"x": [1, 224, 224, 3]}, "knobs": {"fuse_relu": False}}]


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the schemas that routes refer to without declaring."""
        document = super().openapi()
        schemas = document["components"]["schemas"]
        for model in (Settings, Problem):
            schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
            schemas |= schema.pop("$defs", {}) | {model.__name__: schema}
        schemas["Settings"]["examples"] = _EXAMPLE_SETTINGS
        return document


def create_api(jobs: Jobs) -> FastAPI:
    api = _Api(
        title="Graphkiln",
        version=__version__,
        description=_DESCRIPTION,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.jobs = jobs
    api.add_middleware(LocalOnly)
    install_handlers(api)
    api.include_router(job_routes.router)
    api.include_router(service_routes.router)
    return api

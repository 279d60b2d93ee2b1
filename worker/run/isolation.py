"""A server that others use runs their models only where it can confine them."""

from pathlib import Path

from worker.errors import StartupError
from worker.jobs import Jobs
from worker.sandbox.confinement import is_readable_by_jobs, missing_confinement


def why_unconfined(jobs: Jobs) -> str | None:
    """Why this worker must not run jobs that came with an API key."""
    url = jobs.database.engine.url
    database = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
    private = filter(None, (jobs.config.data_dir, jobs.files.local_root, database))
    exposed = (f"every job can read {path}" for path in private if is_readable_by_jobs(path))
    gap = missing_confinement() or next(exposed, None)
    if gap is None or jobs.config.allow_unconfined:
        return None
    return (
        f"This server has API keys, but cannot keep jobs apart: {gap}. Fix that, or set "
        "GRAPHKILN_ALLOW_UNCONFINED=true if all who hold a key trust each other."
    )


def check_confinement(jobs: Jobs) -> None:
    if jobs.keys.are_required() and (reason := why_unconfined(jobs)):
        raise StartupError(reason)

from typing import Annotated

from fastapi import Depends, Request

from worker.jobs import Jobs


async def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


JobsDependency = Annotated[Jobs, Depends(_jobs)]

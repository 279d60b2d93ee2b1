"""What the Python API raises, besides Python's own errors for missing files and wrong types."""

from typing import TYPE_CHECKING

from graphkiln.models import Comparison, Job

if TYPE_CHECKING:
    import httpx


class ServerError(Exception):
    """`code` is stable, for programs. `message` has the cause and the remedy."""

    def __init__(self, code: str, message: str, response: "httpx.Response | None" = None) -> None:
        super().__init__(message)
        self.code, self.message, self.response = code, message, response

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from a process pool."""
        return type(self), (self.code, self.message), {**vars(self), "response": None}


class JobFailed(ServerError):
    """`job` is the server's record, or None for a job that ran on this machine.

    For a sweep, `sweep` has what became of each variant.
    """

    def __init__(
        self, code: str, message: str, job: Job | None = None, sweep: Comparison | None = None
    ) -> None:
        super().__init__(code, message)
        self.job, self.sweep = job, sweep

    @classmethod
    def of(cls, job: Job) -> "JobFailed":
        if job.error:
            return cls(job.error.code, job.error.message, job)
        return cls(job.status, f"The job is {job.status}.", job)

    @classmethod
    def of_sweep(cls, sweep: Comparison) -> "JobFailed":
        if sweep.error:
            return cls(sweep.error.code, sweep.error.message, sweep=sweep)
        return cls(sweep.status, f"The sweep is {sweep.status}.", sweep=sweep)

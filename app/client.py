"""A Python client for the REST API."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import Any, Self

import httpx

from app.models import Artifact, Job

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.05, 1.0


class ServerError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


class Client:
    def __init__(self, url: str) -> None:
        self._http = httpx.Client(base_url=url if "://" in url else f"http://{url}", timeout=120)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def submit(
        self, model: Path, settings: Mapping[str, Any] | None = None, samples: Path | None = None
    ) -> Job:
        """`model` is a file, or a folder, which is sent as a zip."""
        with ExitStack() as stack:
            if model.is_dir():
                packed = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
                model = Path(shutil.make_archive(str(packed), "zip", model))
            paths = {"model": model, "samples": samples}
            files = {k: (p.name, stack.enter_context(p.open("rb"))) for k, p in paths.items() if p}
            data = {"settings": json.dumps(settings or {})}
            return Job.model_validate_json(self._call("POST", "/v1/jobs", files=files, data=data))

    def job(self, job_id: str) -> Job:
        return Job.model_validate_json(self._call("GET", f"/v1/jobs/{job_id}"))

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate_json(self._call("POST", f"/v1/jobs/{job_id}/cancel"))

    def wait(self, job: Job, on_update: Callable[[Job], None] = lambda job: None) -> Job:
        pause = _FIRST_POLL_SECONDS
        while not job.is_final:
            on_update(job)
            time.sleep(pause)
            job, pause = self.job(job.id), min(pause * 1.2, _LAST_POLL_SECONDS)
        return job

    def download(self, artifact: Artifact, folder: Path) -> Path:
        """The file appears only once it is whole and matches its checksum."""
        target, digest = folder / PurePath(artifact.name).name, hashlib.sha256()
        draft = target.with_name(f".{target.name}.part")
        try:
            with self._http.stream("GET", artifact.url) as response, draft.open("wb") as file:
                _raise_for_problem(response)
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    file.write(chunk)
            if digest.hexdigest() != artifact.sha256:
                raise ServerError(
                    "bad_download", f"{target.name} arrived damaged. Download it again."
                )
            return draft.replace(target)
        except httpx.TransportError as error:
            raise self._unreachable(error) from error
        finally:
            draft.unlink(missing_ok=True)

    def _call(self, method: str, path: str, **options: Any) -> bytes:
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise self._unreachable(error) from error
        _raise_for_problem(response)
        return response.content

    def _unreachable(self, error: Exception) -> ServerError:
        where = self._http.base_url.netloc.decode()
        return ServerError(
            "unreachable", f"No answer from {where} ({error}). Is `graphkiln serve` running?"
        )


def _raise_for_problem(response: httpx.Response) -> None:
    if response.is_success:
        return
    response.read()
    if response.headers.get("content-type") == "application/problem+json":
        raise ServerError(response.json()["code"], response.json()["detail"])
    raise ServerError("http_error", f"The server answered {response.status_code}. Check its URL.")

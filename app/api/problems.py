"""Every HTTP error, as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from app.models import Problem
from compiler_core.errors import CompileError

MEDIA_TYPE = "application/problem+json"


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.problem = Problem(
            title=HTTPStatus(status).phrase, status=status, code=code, detail=detail
        )
        self.headers = headers

    def response(self) -> JSONResponse:
        return JSONResponse(
            self.problem.model_dump(), self.problem.status, self.headers, MEDIA_TYPE
        )


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {"description": HTTPStatus(status).phrase, "content": content}
        for status in statuses
    }


def install_handlers(api: FastAPI) -> None:
    for kind in (ApiError, CompileError, RequestValidationError, HTTPException, Exception):
        api.add_exception_handler(kind, _respond)


def _respond(request: Request, error: Exception) -> JSONResponse:
    match error:
        case ApiError():
            return error.response()
        case CompileError():
            return ApiError(422, error.code, error.message).response()
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}." for f in error.errors())
            return ApiError(422, "invalid_request", " ".join(faults)).response()
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            detail = f"{error.detail}. /docs lists the endpoints."
            return ApiError(error.status_code, code, detail, error.headers).response()
    return ApiError(500, "internal_error", "The server failed; its log has the cause.").response()

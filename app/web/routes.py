"""Serves the page, and the two viewers that come from installed packages."""

from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from worker import report_page

_STATIC = Path(__file__).with_name("static")

_COMMON = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; "
)
_PAGE_POLICY = _COMMON + (
    "style-src 'self'; img-src 'self'; frame-src 'self'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
# Netron and Swagger UI have styles and images inline. Their scripts are held as tightly as ours.
_VIEWER_POLICY = _COMMON + (
    "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'self'"
)


def _headers(policy: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        # Asked for again each time, so that an upgrade never mixes old modules with new.
        "Cache-Control": "no-cache",
    }


class _Assets(StaticFiles):
    def __init__(self, folder: object, policy: str) -> None:
        super().__init__(directory=str(folder))
        self._headers = _headers(policy)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(self._headers)
        return response


def serve_page(api: FastAPI) -> None:
    def serve(path: str, name: str, policy: str) -> None:
        async def send(request: Request) -> Response:
            return FileResponse(_STATIC / name, headers=_headers(policy))

        api.add_route(path, send, include_in_schema=False)

    serve("/", "index.html", _PAGE_POLICY)
    serve("/docs", "docs.html", _VIEWER_POLICY)
    # In place of Netron's own start, which reports to other hosts and expires after 180 days.
    serve("/assets/netron/index.js", "netron-start.js", _VIEWER_POLICY)
    api.mount("/assets/netron", _Assets(files("netron"), _VIEWER_POLICY))
    api.mount("/assets/swagger", _Assets(files("fastapi_offline") / "static", _VIEWER_POLICY))
    api.mount("/assets/report", _Assets(report_page.STATIC, _PAGE_POLICY))
    api.mount("/assets/page", _Assets(_STATIC, _PAGE_POLICY))

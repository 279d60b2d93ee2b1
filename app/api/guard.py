"""Keeps a service that has no authentication to the machine that it runs on.

A web page can make a browser post to localhost, or point its own name at 127.0.0.1. The Origin
and Host headers give both away.
"""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.problems import ApiError

_HOST = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:\[\]]+))(?::\d{1,5})?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class LocalOnly:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal.response() if refusal else self._app)(scope, receive, send)


def _refusal(headers: Headers) -> ApiError | None:
    host = headers.get("host", "")
    match = _HOST.fullmatch(host)
    if not match or not is_loopback(match["v6"] or match["name"]):
        return ApiError(
            403, "foreign_host", "This server answers only as localhost, 127.0.0.1 or [::1]."
        )
    if headers.get("origin", f"http://{host}").lower() != f"http://{host}".lower():
        return ApiError(403, "foreign_origin", "Pages from other sites may not call this server.")
    return None

"""Who may call: with keys, whoever has one; without, only this machine.

A web page can make a browser post to localhost, or point its own name at 127.0.0.1. The Origin
and Host headers give both away. It cannot make the browser add a key.
"""

import ipaddress
import re

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.problems import ApiError, as_problem
from worker.db.keys import LOCAL, Caller, Keys

# All else is the same for everyone: the page, the API's description and the health checks.
_PRIVATE = ("/v1/", "/metrics")
_HOST = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:\[\]]+))(?::\d{1,5})?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Decides from the headers alone, so a stranger's body is never read."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            try:
                if scope["path"].startswith(_PRIVATE):
                    # Routes get the owner from here alone: one that is not listed has none.
                    scope["caller"] = await run_in_threadpool(self._identify, headers)
                elif refusal := _refusal(headers):
                    await run_in_threadpool(self._refuse_without_keys, refusal)
            except Exception as error:
                await as_problem(error).response()(scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _identify(self, headers: Headers) -> Caller:
        if not self._keys.are_required():
            if refusal := _refusal(headers):
                raise refusal
            return LOCAL
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            detail = "This server needs an API key. Send `Authorization: Bearer KEY`."
        elif caller := self._keys.caller(secret.strip()):
            return caller
        else:
            detail = "The API key is unknown or revoked. `graphkiln keys create` makes a new one."
        raise ApiError(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})

    def _refuse_without_keys(self, refusal: ApiError) -> None:
        if not self._keys.are_required():
            raise refusal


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

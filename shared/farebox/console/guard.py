"""Who may use the console: a browser that opened this run's link, on the console's own pages.

Browsers send a cookie to every port of a host, so a cookie alone would leak to any other local server. This one is
confined to a random path that only the link reveals, and that path is no use without the cookie.
"""

import hmac
import re
import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

STATIC_PATH = "/static"

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # Any port, so that an SSH tunnel works.
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


class Access:
    """One run's secrets."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        self.root = f"/{secrets.token_urlsafe(12)}"
        self.form_token = secrets.token_urlsafe(24)
        # A name of its own, so that another port cannot shadow the cookie with one for a wider path.
        self.cookie_name = f"farebox-{secrets.token_hex(8)}"
        self.cookie = secrets.token_urlsafe(24)


def matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


class Guard:
    def __init__(self, app: ASGIApp, access: Access, refuse: Callable[[], Response]) -> None:
        self._app = app
        self._access = access
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._answerer(Request(scope))(scope, receive, send_with_headers)

    def _answerer(self, request: Request) -> ASGIApp:
        access, path = self._access, request.scope["path"]
        if not _LOOPBACK_HOST.fullmatch(request.headers.get("host", "")):
            return self._refuse()
        if path.startswith(f"{STATIC_PATH}/"):
            return self._app
        if path == "/" and matches(request.query_params.get("token", ""), access.token):
            entry = RedirectResponse(f"{access.root}/", 303)
            entry.set_cookie(access.cookie_name, access.cookie, path=access.root, httponly=True, samesite="strict")
            return entry
        has_cookie = matches(request.cookies.get(access.cookie_name, ""), access.cookie)
        if has_cookie and path.startswith(f"{access.root}/") and _is_own(request):
            return self._app
        return self._refuse()


def _is_own(request: Request) -> bool:
    """Another port is `same-site`, which SameSite lets through. Under no-referrer, our own forms' Origin is null."""
    is_own_site = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    return is_own_site and request.headers.get("origin", "null") in ("null", f"http://{request.headers['host']}")

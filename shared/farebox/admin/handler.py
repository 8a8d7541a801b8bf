"""The admin function's entry point, behind a function URL with AWS_IAM."""

import logging
from typing import Any

from mangum import Mangum
from starlette.types import Receive, Scope, Send

from farebox.admin.app import app
from farebox.admin.errors import error_response
from farebox.errors import Invalid
from farebox.telemetry import log
from farebox.warm import kept_warm

# Mangum parses some others, and raises on a malformed one.
_HEADERS_READ = ("content-type", "idempotency-key")

logging.getLogger("mangum.http").setLevel(logging.WARNING)  # It logs paths, where a caller may have put a key.


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    caller = _iam_identity(event)
    if caller is None:  # AWS checks the signature. This is in case the URL is ever made public.
        log.warning("an admin request had no IAM identity")
        return _refusal(403, "sign the request with SigV4; the function URL's AuthType must be AWS_IAM")
    headers = {name: value for name, value in (event.get("headers") or {}).items() if name.lower() in _HEADERS_READ}
    seen: dict[str, Any] = {}
    try:
        with kept_warm() as warm:

            async def serve(scope: Scope, receive: Receive, send: Send) -> None:
                # Routes match the path still encoded, since a name may have a slash in it.
                scope.update(path=event["rawPath"], state={"store": warm.store})
                await app(scope, receive, send)
                seen.update(method=scope["method"], route=getattr(scope.get("route"), "path", None))

            response = Mangum(serve, lifespan="off")(event | {"headers": headers}, context)
    except UnicodeError:
        return _refusal(400, "the request is not UTF-8 text")
    except Invalid as error:  # The function's own settings.
        return _refusal(503, str(error))
    log.info("admin request", extra=seen | {"caller": caller, "status": response["statusCode"]})
    return response


def _iam_identity(event: dict[str, Any]) -> str | None:
    try:
        return event["requestContext"]["authorizer"]["iam"]["userArn"] or None
    except (KeyError, TypeError):
        return None


def _refusal(status: int, message: str) -> dict[str, Any]:
    response = error_response(status, message)
    body = bytes(response.body).decode()
    return {"statusCode": status, "headers": dict(response.headers), "body": body, "isBase64Encoded": False}
